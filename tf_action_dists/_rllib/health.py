"""Notice a run that is being ruined: by NaN in its data or weights, or by a runaway spread."""

from __future__ import annotations

import functools
import time
import warnings
from typing import Any

import numpy as np
import tree

from .hooks import PolicyMixin
from .types import Array, Leaf, SampleBatch

_COLUMNS = {
    SampleBatch.OBS: "an observation",
    SampleBatch.NEXT_OBS: "an observation",
    SampleBatch.REWARDS: "a reward",
    SampleBatch.ACTIONS: "an action",
}
_SECONDS_BETWEEN_CHECKS = 1.0  # of the weights, within an iteration
_WIDEST = 10  # a Gaussian's std, in half ranges of its Box: over 90% of its draws are clipped
_WIDEST_LOG_STD = 20  # for a Box without bounds


def non_finite(nest: object) -> str | None:
    """The word "NaN" or "infinite", if some float in the nest is so."""
    for x in [nest] if type(nest) is np.ndarray else map(np.asarray, tree.flatten(nest)):
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            return "NaN" if np.isnan(x).any() else "infinite"
    return None


def bad_data(policy: Watched) -> str | None:
    return policy._bad_data


def runaway(policy: Watched) -> str | None:
    return policy._runaway


class Watched(PolicyMixin):
    _is_built = False  # until then, batches are RLlib's dummies
    _bad_data: str | None = None
    _runaway: str | None = None
    _checked_at = -np.inf

    def postprocess_trajectory(
        self, sample_batch: SampleBatch, *args: object, **kwargs: object
    ) -> Any:
        self._inspect_data(sample_batch)
        return super().postprocess_trajectory(sample_batch, *args, **kwargs)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        if self.framework == "tf2":
            self._inspect_data(postprocessed_batch)
            self._inspect_spread(postprocessed_batch)
        return super().learn_on_batch(postprocessed_batch)

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Any:
        # Every batch that a graph learns from passes here, and not all pass `learn_on_batch`.
        self._inspect_data(train_batch)
        self._inspect_spread(train_batch)
        return super()._get_loss_inputs_dict(train_batch, shuffle)

    def _inspect_data(self, batch: SampleBatch) -> None:
        if self._bad_data or not self._is_built:
            return
        for column, what in _COLUMNS.items():
            if found := non_finite(dict.get(batch, column)):  # as stored, not made a tensor
                self._bad_data = f"{what} is {found}"
                warnings.warn(f"In the policy's data, {self._bad_data}.", stacklevel=2)
                return

    def _inspect_spread(self, batch: SampleBatch) -> None:
        inputs = dict.get(batch, SampleBatch.ACTION_DIST_INPUTS)
        if self._runaway or inputs is None or self._head is None:
            return
        limits, leaves = self._spread_limits
        if not leaves or np.shape(inputs)[-1] != len(limits):
            return
        # Only these columns, since the sum of a masked logit would overflow.
        means = dict(zip(leaves, np.mean(np.asarray(inputs)[:, list(leaves)], 0), strict=True))
        if wide := [i for i, mean in means.items() if mean > limits[i]]:
            leaf = leaves[wide[0]]
            log_std = max(means[i] for i in wide if leaves[i] is leaf)
            self._runaway = (
                f"the spread of the Gaussian for {leaf} is running away: its log-std has "
                f"reached {log_std:.3g}"
            )
            warnings.warn(
                f"In training, {self._runaway}. Actions are clipped, so widening it costs "
                "nothing. Set entropy_coeff=0 and the model's free_log_std=True, or use "
                "dist='beta' or 'squashed_gaussian'.",
                stacklevel=2,
            )

    @functools.cached_property
    def _spread_limits(self) -> tuple[Array, dict[int, Leaf]]:
        """The most that each of the model's outputs should be, and the leaf of each log-std."""
        limits = np.full(self._input_width, np.inf)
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

    def _ruin(self) -> str | None:
        """Why the weights hold NaN, if they do."""
        if not any(np.isnan(w).any() for w in tree.flatten(self.get_weights())):
            return None
        cause = self._bad_data or "training diverged; try a lower learning rate, or grad_clip"
        return f"The policy's weights are NaN, because {cause}."

    def _check_weights(self, *, now: bool = False) -> None:
        if now or self._bad_data or time.monotonic() > self._checked_at + _SECONDS_BETWEEN_CHECKS:
            self._checked_at = time.monotonic()
            if ruin := self._ruin():
                raise FloatingPointError(ruin)

    def on_global_var_update(self, global_vars: dict[str, Any]) -> None:
        # The one call that follows training steps even in RLlib's own algorithm classes.
        super().on_global_var_update(global_vars)
        if self._is_primary:
            self._check_weights()

    def get_state(self) -> dict[str, Any]:
        if ruin := self._ruin():
            warnings.warn(f"Saving a ruined policy. {ruin}", stacklevel=2)
        return super().get_state()
