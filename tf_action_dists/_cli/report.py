"""A clone's held-out scores, beside those of a baseline that ignores the observation."""

from __future__ import annotations

import math

import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec, ActionTuple, LogProbsTuple
from .._demonstrations.trajectory import Columns, active_columns
from .._spaces import one_of
from ..demonstrations import Scores
from .text import figure

_USUAL, _NEAR = (
    0.9,
    0.01,
)  # so much of a nearly constant column is so near its median, in half ranges


def baseline(spec: ActionSpec, train: Columns, test: Columns) -> Scores:
    """Ignores the observation: a normal per continuous column, and frequencies under the mask."""
    n, seen, scored = len(test.reward), active_columns(train, spec), active_columns(test, spec)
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


def _half_ranges(spec: ActionSpec) -> np.ndarray:
    """Of each continuous column; 1 where it is fixed or has no bounds."""
    leaves = _spaces.leaves(one_of.as_tuples(spec.to_space()))
    half = np.concatenate([[], *(x.high / 2 - x.low / 2 for x in leaves if not x.is_discrete)])
    return np.where(np.isfinite(half) & (half > 0), half, 1.0)


def _mean(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.ma.masked_array(x, ~counts, float).mean(0).filled(np.nan)


def nearly_constant(spec: ActionSpec, c: Columns) -> np.ndarray:
    """A narrow peak on such a column gains many nats, whatever the policy has learned."""
    counts = active_columns(c, spec)[0]
    usual = np.ma.median(np.ma.masked_array(c.continuous, ~counts), 0).filled(0)
    return _mean(np.abs(c.continuous - usual) <= _NEAR * _half_ranges(spec), counts) >= _USUAL


def report(spec: ActionSpec, train: Columns, c: Columns, scores: Scores) -> str:
    """`scores` are the policy's, of the held-out steps `c`."""
    both, (floats, branches) = (scores, baseline(spec, train, c)), active_columns(c, spec)
    is_idle = nearly_constant(spec, train) | nearly_constant(spec, c)
    logps = [s.logp - s.parts.continuous[:, is_idle].sum(1) for s in both]
    errors = np.sqrt([_mean((s.greedy.continuous - c.continuous) ** 2, floats) for s in both])
    hits = np.array([_mean(s.greedy.discrete == c.discrete, branches) for s in both])
    has_logp = not is_idle.all() or len(spec.discrete_branches)
    rows = [("log-likelihood per step", logps[0].mean(), logps[1].mean())] if has_logp else []
    rows += [(f"continuous {i}: RMS error", a, b) for i, (a, b) in enumerate(errors.T)]
    rows += [(f"branch {i}: accuracy", a, b) for i, (a, b) in enumerate(hits.T)]
    lines = [f"{'Held-out steps':28}{'policy':>10}{'baseline':>10}"]
    lines += [f"{label:28} {figure(a, 3):>9} {figure(b, 3):>9}" for label, a, b in rows]
    if is_idle.any():
        names = ", ".join(map(str, np.flatnonzero(is_idle)))
        lines.append(f"Nearly constant, and so left out of the log-likelihood: continuous {names}.")
    ours, theirs = np.sqrt(np.nansum((errors / _half_ranges(spec)) ** 2, 1))
    is_further, misses_more = ours > theirs, np.nansum(hits[0]) < np.nansum(hits[1])
    if is_further:
        lines.append(
            "The clone's greedy actions are worse than the baseline's: its RMS error is "
            f"{f'{ours / theirs:.2f} times as large' if theirs else 'larger'}."
        )
    if misses_more:
        lines.append("The clone's greedy choices are worse than the baseline's: it misses more.")
    if has_logp and not (is_further or misses_more):
        gain = logps[0] - logps[1]
        error = gain.std() / math.sqrt(len(gain))
        lines.append(
            f"Gain: {figure(gain.mean(), 3)} ± {figure(error, 3)} nats per step (standard error)"
        )
    return "\n".join(lines)
