"""`tf-action-dists clone`."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TextIO

import numpy as np

from .._demonstrations.recording import Recording
from .._demonstrations.spec import provenance
from .._demonstrations.trajectory import Columns, learnable, trajectory_of
from ..demonstrations import BehaviorSpec, DemonstrationProvider, DemonstrationTrajectory, Scores
from . import envs, picture
from .arguments import EPISODES
from .evaluate import FIRST_SEED
from .inspect import load
from .outputs import Outputs
from .recipes import build
from .report import baseline, report
from .run import Ruined, quiet, running, warnings_shown
from .selection import Average, merit
from .text import figure
from .values import Value

if TYPE_CHECKING:
    from .._agent.offers import Offer

_BATCH, _STEPS_PER_CHECK, _FEWEST_STEPS = 128, 25, 10
_SECONDS_BETWEEN_SAVES = 30


class _Part(DemonstrationProvider):
    def __init__(self, spec: BehaviorSpec, columns: Columns) -> None:
        self._spec, self._held = spec, [trajectory_of(columns, None, spec)]

    def get_behavior_spec(self) -> BehaviorSpec:
        return self._spec

    def pop_trajectories(self) -> list[DemonstrationTrajectory]:
        held, self._held = self._held, []
        return held


def run(args: argparse.Namespace) -> int:
    env_config, settings = _settings(args)
    provider = load(args, env_config, _offers(args, settings))
    spec, steps = provider.get_behavior_spec(), (recording := Recording.of(provider)).steps
    usable, note = learnable(steps, spec.action_spec)
    if note:
        print(f"warning: {note}", file=sys.stderr)
    if (n := len(usable)) < _FEWEST_STEPS:
        raise ValueError(
            f"{args.path} holds {n} steps; cloning with held-out ones needs {_FEWEST_STEPS}."
        )
    # Unbroken stretches, because neighbouring steps are near copies of each other.
    cuts = [0, n * 7 // 10, n * 8 // 10, n]
    train, validation, held_out = (steps.rows(usable[cuts[i] : cuts[i + 1]]) for i in range(3))
    outputs = Outputs(args.out, f"{args.path.absolute().stem}-clone")
    with running(outputs) as (terminal, stop):
        from ray.rllib.algorithms.bc import BCConfig

        from .._rllib.config.settings import KEY
        from .._rllib.configure import configure
        from .._rllib.networks import standardizing
        from .._rllib.recipe import MODEL, free_spread, model_for, names_rows, sees_images
        from .._rllib.recordings import Translator
        from .._rllib.scoring import Scorer

        # With layers of its own, the critic of a later run cannot spoil the clone.
        model = model_for(spec.observation_space) | {"vf_share_layers": False}
        model.pop("fcnet_activation", None)  # A clone keeps RLlib's tanh.
        rate = 1e-3 if sees_images(spec.observation_space) else 3e-3
        if names_rows(settings):
            model = MODEL | {"vf_share_layers": False}
        config = BCConfig().training(lr=rate, grad_clip=10.0, train_batch_size=_BATCH, model=model)
        config.environment(args.env, env_config=env_config).debugging(seed=args.seed or 0)
        every = min(_STEPS_PER_CHECK, args.steps)
        config.reporting(min_train_timesteps_per_iteration=_BATCH * every)
        dist, mask = args.dist or "auto", _mask(args, env_config, spec, steps, terminal.file)
        # A spread that follows the state shrinks to nothing where an expert holds still or sits on
        # a bound. Those steps then take all of the gradient, and the rest pass for noise.
        source, options = _Part(spec, train), free_spread([spec.action_space], dist, 0.3, settings)
        with warnings_shown(terminal.file):
            configure(
                config,
                dist,
                action_mask=mask,
                demonstrations=source,
                wrappers=args.wrappers,
                **options | settings,
            )
            config[KEY]["standardizes"] = True
            algo = build(config)
        policy, curve, stop.is_patient = algo.get_policy(), [], True
        translator = Translator(policy, spec)
        standardizing.fit(policy, lambda: translator.observation_chunks(train))
        validation, held_out = (
            c.rows(translator.feasible(c, np.arange(len(c.reward)))[0])
            for c in (validation, held_out)
        )
        score, best, state = Scorer(policy, spec), -math.inf, policy.get_state()
        average = Average()

        def save_best() -> None:
            policy.set_state(state)
            outputs.save(algo)

        try:
            with contextlib.suppress(KeyboardInterrupt), terminal.bar(args.steps) as bar:
                saved_at = -math.inf
                while True:
                    policy.set_weights(average(weights := policy.get_weights()))
                    each = score(validation)[0]
                    curve.append((bar.n, logp := float(each.mean())))
                    if math.isnan(logp):
                        raise Ruined("cloning stopped, because the policy's scores are NaN.")
                    if (worth := merit(each)) > best:
                        best, state = worth, policy.get_state()
                    policy.set_weights(weights)
                    bar.set_postfix_str(f"validation log-likelihood {logp:.3f}")
                    if bar.n >= args.steps or stop.signal:
                        break
                    if time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                        latest, saved_at = policy.get_state(), time.monotonic()
                        save_best()
                        policy.set_state(latest)
                    algo.train()
                    bar.update(min(every, args.steps - bar.n))
        finally:
            save_best()
            level = float(baseline(spec.action_spec, train, validation).logp.mean())
            curves = {"policy": curve, "baseline": [(x, level) for x, _ in curve]}
            panel = picture.Panel("validation log-likelihood", curves)
            picture.draw(outputs.plot, f"Cloning {args.path.name}", "gradient steps", [panel])
            scores = Scores(*score(held_out))
            algo.stop()
        played = _played(args, outputs) if args.env and not stop.signal else None
    if played:
        print(played)
        if mean := recording.mean_return():
            print(f"The demonstrations' mean return is {figure(mean, 2)}.")
    print(
        f"Trained on {cuts[1]} steps, kept the weights that did best on {cuts[2] - cuts[1]}, "
        f"held out {n - cuts[2]}."
    )
    print(report(spec.action_spec, train, held_out, scores))
    print(outputs)
    return stop.exit_code


def _settings(args: argparse.Namespace) -> tuple[dict[str, Value], dict[str, Value]]:
    """Give those of the env, and those for `configure`."""
    if not args.set:
        return {}, {}
    with quiet():
        from .overrides import Overrides

    keywords = "picks", "for_each", "fixed_actions", "max_rows", "row_attention", "given"
    (overrides := Overrides(args.set, {})).refuse_others(
        "clone", *keywords, "only_if", "action_bounds"
    )
    if overrides.env_config and not args.env:
        raise ValueError("--set env_config needs --env.")
    return overrides.env_config, overrides.settings


def _offers(args: argparse.Namespace, settings: dict[str, Value]) -> Sequence[Offer]:
    if not settings:
        return ()
    from .._rllib.config.settings import Settings

    return Settings(args.dist, settings, args.mask, settings.get("action_bounds")).offers


def _mask(
    args: argparse.Namespace,
    env_config: dict[str, Value],
    spec: BehaviorSpec,
    steps: Columns,
    terminal: TextIO,
) -> str | Literal[False]:
    """The name under which the clone reads its mask, which an env must offer."""
    from .._rllib.env_offers import offered

    if name := args.mask or provenance(spec).mask_key:
        return name
    if not args.env:
        return False if steps.mask.all() else "action_mask"
    with envs.make(args.env, args.wrappers, **env_config) as env:
        name = (offered(env) or [""])[0]
    if not (name or steps.mask.all()):
        raise ValueError(f"The demonstrations have masks. Name that of {args.env} with --mask.")
    if name and steps.mask.all():
        message = f"{args.env} offers the mask {name!r}, but the demonstrations hold none"
        print(f"warning: {message}, so the clone will not obey it.", file=terminal)
    return False if steps.mask.all() else name


def _played(args: argparse.Namespace, outputs: Outputs) -> object:
    from .episodes import Terms, play
    from .lineup import Lineup

    clone = Lineup(outputs.checkpoint)
    with contextlib.closing(envs.of_policy(clone.env_settings, args.wrappers)) as env:
        return play(clone.fitted(env), clone, Terms(EPISODES, FIRST_SEED))
