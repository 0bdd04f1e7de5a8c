"""RLlib, converting an env's actions, forgets int Boxes and flat nests, and divides by zero."""

from __future__ import annotations

import numpy as np

from ..._spaces import codec
from ..hooks import PolicyMixin
from ..types import Array, Nest


class InEnvUnits(PolicyMixin):
    def compute_log_likelihoods(
        self,
        actions: Nest,
        obs_batch: Nest,
        state_batches: Nest = None,
        prev_action_batch: Nest = None,
        prev_reward_batch: Nest = None,
        actions_normalized: bool = True,
        *args: object,
        **kwargs: object,
    ) -> Array:
        if self._head and not actions_normalized:
            parts, space = self._head.parts, self.action_space
            actions = codec.map_leaves(
                lambda i, x: codec.convert(np.asarray(x), parts[i].env, parts[i].leaf),
                space,
                actions,
            )
            if self._flattens_actions:
                actions = codec.to_columns(space, codec.by_leaf(space, actions))
            actions_normalized = True
        history = state_batches, prev_action_batch, prev_reward_batch
        return super().compute_log_likelihoods(
            actions, obs_batch, *history, actions_normalized, *args, **kwargs
        )
