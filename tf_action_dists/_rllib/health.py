"""Notice a run that is being ruined: by NaN in its data or weights, or by a runaway spread."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable

import numpy as np
import tree

from .._agent import non_finite
from .types import ActionHead, Array, Leaf, SampleBatch, Tree

_COLUMNS = {
    SampleBatch.OBS: "an observation",
    SampleBatch.NEXT_OBS: "an observation",
    SampleBatch.REWARDS: "a reward",
    SampleBatch.ACTIONS: "an action",
}
_SECONDS_BETWEEN_CHECKS = 1.0  # of the weights, within an iteration
_WIDEST = 10  # a Gaussian's std, in half ranges of its Box: over 90% of its draws are clipped
_WIDEST_LOG_STD = 20  # for a Box without bounds


class Health:
    """Its `bad_data` and `runaway` say what it has found, if anything. `width` is the model's."""

    def __init__(self, head: ActionHead | None, width: int, weights: Callable[[], Tree]) -> None:
        self._head, self._width, self._weights, self._checked_at = head, width, weights, -np.inf
        self.bad_data: str | None = None
        self.runaway: str | None = None

    def inspect(self, batch: SampleBatch) -> None:
        self.inspect_data(batch)
        self._inspect_spread(batch)

    def inspect_data(self, batch: SampleBatch) -> None:
        if self.bad_data:
            return
        for column, what in _COLUMNS.items():
            if found := non_finite(dict.get(batch, column)):  # as stored, not made a tensor
                self.bad_data = f"{what} is {found}"
                warnings.warn(f"In the policy's data, {self.bad_data}.", stacklevel=2)
                return

    def _inspect_spread(self, batch: SampleBatch) -> None:
        inputs = dict.get(batch, SampleBatch.ACTION_DIST_INPUTS)
        if self.runaway or inputs is None or self._head is None:
            return
        limits, leaves = self._spread_limits
        if not leaves or np.shape(inputs)[-1] != len(limits):
            return
        # Only these columns, since the sum of a masked logit would overflow.
        means = dict(zip(leaves, np.mean(np.asarray(inputs)[:, list(leaves)], 0), strict=True))
        if wide := [i for i, mean in means.items() if mean > limits[i]]:
            leaf = leaves[wide[0]]
            log_std = max(means[i] for i in wide if leaves[i] is leaf)
            self.runaway = (
                f"the spread of the Gaussian for {leaf} is running away: its log-std has "
                f"reached {log_std:.3g}"
            )
            warnings.warn(
                f"In training, {self.runaway}. Actions are clipped, so widening it costs "
                "nothing. Set entropy_coeff=0 and the model's free_log_std=True, or use "
                "dist='beta' or 'squashed_gaussian'.",
                stacklevel=2,
            )

    @functools.cached_property
    def _spread_limits(self) -> tuple[Array, dict[int, Leaf]]:
        """The most that each of the model's outputs should be, and the leaf of each log-std."""
        limits = np.full(self._width, np.inf)
        assert self._head
        leaves: dict[int, Leaf] = {}
        for place, part in enumerate(self._head.parts):
            family, leaf = part.family, part.leaf
            if family.max_entropy < np.inf or len(family.log_stds) != leaf.size:
                continue
            half = np.where(leaf.fixed, np.inf, leaf.high / 2 - leaf.low / 2)
            limit = np.where(np.isfinite(half), np.log(_WIDEST * half), _WIDEST_LOG_STD)
            places = self._head.columns_for(place, family.log_stds)
            # A narrow Box that is not normalised is past its limit from the start, at 0.
            limits[places] = np.maximum(limit - family.log_std_offset, np.log(_WIDEST))
            leaves |= dict.fromkeys(places.ravel().tolist(), leaf)
        return limits, leaves

    def ruin(self) -> str | None:
        """Why the weights hold NaN, if they do."""
        if not any(np.isnan(w).any() for w in tree.flatten(self._weights())):
            return None
        cause = self.bad_data or "training diverged; try a lower learning rate, or grad_clip"
        return f"The policy's weights are NaN, because {cause}."

    def check_weights(self, *, now: bool = False) -> None:
        if now or self.bad_data or time.monotonic() > self._checked_at + _SECONDS_BETWEEN_CHECKS:
            self._checked_at = time.monotonic()
            if ruin := self.ruin():
                raise FloatingPointError(ruin)
