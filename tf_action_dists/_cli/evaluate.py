"""`tf-action-dists evaluate`."""

from __future__ import annotations

import argparse
import contextlib

from .. import _runs
from . import envs
from .run import quiet
from .text import shown
from .video import Video

# Training seeds its envs with small numbers, and would have seen those episodes.
FIRST_SEED = 1_000_000


def run(args: argparse.Namespace) -> int:
    checkpoint, video = _runs.find_checkpoint(args.path), args.video and Video(args.video)
    _runs.policy_folder(checkpoint, args.policy)
    with quiet():
        from .._rllib import reading
        from .._rllib.config.settings import Settings
        from .._rllib.loading import LoadedPolicy
        from .episodes import fitted, play

        state = reading.policy_state(checkpoint, args.policy)
        config = reading.env_settings(checkpoint, args.policy)
        wrappers = args.wrappers or Settings.of(state["policy_spec"]["config"]).wrappers
        drawing = {"render_mode": "rgb_array"} if video else {}
        if (args.env or config["env"]) is None:
            raise ValueError(f"{args.path} was not trained in an env. Name one with --env.")
        with contextlib.closing(envs.of_policy(config, wrappers, args.env, **drawing)) as env:
            policy = LoadedPolicy(reading.policy_from(state, args.seed))
            played = play(
                fitted(env, policy),
                policy,
                args.episodes,
                FIRST_SEED * (1 + args.seed),
                explore=args.explore,
                most_steps=args.max_steps,
                watch=video.add if video else lambda env: None,
            )
        print(played, f"Checkpoint: {shown(checkpoint)}", sep="\n")
        if video:
            print(f"Video:      {shown(video.save())}")
    return 0
