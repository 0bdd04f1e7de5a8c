"""`tf-action-dists evaluate`."""

from __future__ import annotations

import argparse
import contextlib

from .. import _runs
from . import envs
from .arguments import EPISODES, GAMES
from .run import quiet
from .text import shown
from .video import Video

# Training seeds its envs with small numbers, and would have seen those episodes.
FIRST_SEED = 1_000_000


def run(args: argparse.Namespace) -> int:
    checkpoint, video = _runs.find_checkpoint(args.path), args.video and Video(args.video)
    if args.policy is not None:
        _runs.policy_folder(checkpoint, args.policy)
    rival = None if args.against in (None, "random") else _runs.find_checkpoint(args.against)
    with quiet():
        from ray.rllib.env.multi_agent_env import MultiAgentEnv

        from . import games
        from .chance import Chance
        from .episodes import Terms, play
        from .lineup import Lineup
        from .overrides import Overrides

        (overrides := Overrides(args.set, {})).refuse_others("evaluate")
        own = Lineup(checkpoint, args.seed, args.policy)
        if (args.env or own.env_settings["env"]) is None:
            raise ValueError(f"{args.path} was not trained in an env. Name one with --env.")
        terms = Terms(
            args.episodes or (GAMES if args.against else EPISODES),
            FIRST_SEED * (1 + args.seed),
            args.explore,
            args.max_steps,
            watch=video.add if video else lambda env: None,
        )
        wrappers = args.wrappers or own.settings.wrappers
        drawing = {"render_mode": "rgb_array"} if video else {}
        made = envs.of_policy(
            own.env_settings, wrappers, args.env, **overrides.env_config | drawing
        )
        with contextlib.closing(made):
            env = own.fitted(made)
            if not isinstance(env, MultiAgentEnv):
                if args.against:
                    raise ValueError("--against needs an env with several agents.")
                played = play(env, own, terms)
            elif rival:
                (other := Lineup(rival, args.seed + 1)).check(env, "The opponent")
                played = games.against(env, own, other, terms, args.policy)
            elif args.against:
                played = games.against(env, own, Chance(env, own, terms.seed), terms, args.policy)
            else:
                played = games.together(env, own, terms, args.policy)
        print(played, f"Checkpoint: {shown(checkpoint)}", sep="\n")
        if rival:
            print(f"Opponent:   {shown(rival)}")
        elif own.settings.self_play and not args.against:
            print("It played itself. To see how strong it is, add --against random or another run.")
        if video:
            print(f"Video:      {shown(video.save())}")
    return 0
