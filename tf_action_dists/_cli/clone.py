"""`tf-action-dists clone`."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys
import time

import numpy as np

from .._action_tuple import ActionSpec, ActionTuple, LogProbsTuple
from ..demonstrations import BehaviorSpec, DemonstrationProvider, DemonstrationTrajectory, Scores
from ..demonstrations._spec import provenance
from ..demonstrations._trajectory import Columns, counted_columns, join, learnable, trajectory_of
from .inspect import load
from .outputs import Outputs
from .run import Ruined, running
from .selection import Average, merit
from .train import build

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
    provider = load(args)
    spec, steps = provider.get_behavior_spec(), join(provider.pop_trajectories())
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
    with running(outputs) as (progress, stop):
        from ray.rllib.algorithms.bc import BCConfig

        from .._rllib.configure import configure
        from .._rllib.recipe import free_spread
        from .._rllib.scoring import Scorer

        config = BCConfig().training(
            lr=3e-3, grad_clip=10.0, train_batch_size=_BATCH, model={"fcnet_hiddens": [64, 64]}
        )
        every = min(_STEPS_PER_CHECK, args.steps)
        config.debugging(seed=args.seed).reporting(min_train_timesteps_per_iteration=_BATCH * every)
        mask = None if steps.mask.all() else provenance(spec).mask_key or "action_mask"
        # A spread that follows the state shrinks to nothing where an expert holds still or sits on
        # a bound. Those steps then take all of the gradient, and the rest pass for noise.
        source, options = _Part(spec, train), free_spread(spec.action_space, args.dist, 0.3, {})
        algo = build(
            configure(config, args.dist, action_mask=mask, demonstrations=source, **options)
        )
        policy, curve, stop.is_patient = algo.get_policy(), [], True
        score, best, state = Scorer(policy, spec), -math.inf, policy.get_state()
        average = Average()

        def save_best() -> None:
            policy.set_state(state)
            outputs.save(algo)

        try:
            with contextlib.suppress(KeyboardInterrupt), progress(args.steps) as bar:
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
            title = f"Cloning {args.path.name}"
            outputs.draw(title, "gradient steps", "validation log-likelihood", curves)
            scores = Scores(*score(held_out))
            algo.stop()
    print(
        f"Trained on {cuts[1]} steps, kept the weights that did best on {cuts[2] - cuts[1]}, "
        f"held out {n - cuts[2]}."
    )
    print(_report(spec.action_spec, held_out, scores, baseline(spec.action_spec, train, held_out)))
    print(outputs)
    return stop.exit_code


def baseline(spec: ActionSpec, train: Columns, test: Columns) -> Scores:
    """Ignores the observation: a normal per continuous column, and frequencies under the mask."""
    n, seen, scored = len(test.reward), counted_columns(train, spec), counted_columns(test, spec)
    floats = np.ma.masked_array(train.continuous, ~seen[0])
    mean, std = floats.mean(0).filled(0), np.maximum(floats.std(0).filled(1), 1e-3)
    continuous = -0.5 * ((test.continuous - mean) / std) ** 2 - np.log(std * math.sqrt(2 * math.pi))
    continuous = np.where(scored[0], continuous, 0)
    discrete, greedy = np.zeros(test.discrete.shape), np.zeros_like(test.discrete)
    masks = np.split(test.mask, np.cumsum(spec.discrete_branches, dtype=int), 1)
    for i, size in enumerate(spec.discrete_branches):
        weights = masks[i] * (np.bincount(train.discrete[seen[1][:, i], i], minlength=size) + 1)
        rows = np.flatnonzero(scored[1][:, i])
        discrete[rows, i] = np.log(weights[rows, test.discrete[rows, i]] / weights[rows].sum(1))
        greedy[:, i] = weights.argmax(1)
    parts = LogProbsTuple(continuous, discrete)
    return Scores(
        continuous.sum(1) + discrete.sum(1), parts, ActionTuple(np.tile(mean, (n, 1)), greedy)
    )


def _report(spec: ActionSpec, c: Columns, *both: Scores) -> str:
    def mean(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.ma.masked_array(x, ~counts, float).mean(0).filled(np.nan)

    floats, branches = counted_columns(c, spec)
    errors = [np.sqrt(mean((s.greedy.continuous - c.continuous) ** 2, floats)) for s in both]
    accuracies = [mean(s.greedy.discrete == c.discrete, branches) for s in both]
    rows = [("log-likelihood per step", *(s.logp.mean() for s in both))]
    rows += [
        (f"continuous {i}: RMS error", *pair) for i, pair in enumerate(zip(*errors, strict=True))
    ]
    rows += [
        (f"branch {i}: accuracy", *pair) for i, pair in enumerate(zip(*accuracies, strict=True))
    ]
    lines = [f"{label:28}{ours:10.3f}{theirs:10.3f}" for label, ours, theirs in rows]
    gain = both[0].logp - both[1].logp
    error = gain.std() / math.sqrt(len(gain))
    header = f"{'Held-out steps':28}{'policy':>10}{'baseline':>10}"
    return "\n".join(
        [header, *lines, f"Gain: {gain.mean():.3f} ± {error:.3f} nats per step (standard error)"]
    )
