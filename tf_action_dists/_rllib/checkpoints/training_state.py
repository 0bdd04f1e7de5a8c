"""The variables that an update depends on, beside the model's.

RLlib's checkpoints leave out target networks and every optimizer but the first. In `tf2` it also
drops that one when restoring, because Keras has not made its variables yet.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..hooks import wrap
from ..types import Policy, Stock

tf1 = tf.compat.v1
Values = list[np.ndarray]


class TrainingState:
    """Reads and writes named lists of variables. In `tf` the policy's graph must be current."""

    def __init__(self, policy: Policy) -> None:
        self._session = policy.get_session()
        self._optimizers = {f"optimizer_{i}": o for i, o in enumerate(policy._all_optimizers())}
        self._weights = policy.variables()
        self._others = {
            name: [variable]
            for name in ("global_step", "_moving_average_sqd_adv_norm")
            if isinstance(variable := getattr(policy, name, None), (tf.Variable, tf1.Variable))
        }
        if getattr(policy, "target_model", None) is not None:
            self._others["target"] = policy.target_model.variables()
        self._waiting: dict[str, Values] = {}  # for optimizers that have made no update yet
        self._assignments: dict[Any, tuple[tf.Tensor, Any]] = {}

    def _variables(self, name: str) -> list[tf.Variable]:
        if name in self._others:
            return self._others[name]
        optimizer = self._optimizers[name]
        found = list(optimizer.variables())
        if not isinstance(optimizer, tf1.train.Optimizer):
            return found
        # Its own order is that of the names, which depend on the policy's id and worker.
        slots = [
            optimizer.get_slot(w, s) for w in self._weights for s in optimizer.get_slot_names()
        ]
        slots = [slot for slot in slots if slot is not None]
        known = {slot.ref() for slot in slots}
        return slots + [variable for variable in found if variable.ref() not in known]

    def get(self) -> dict[str, Values]:
        variables = {name: self._variables(name) for name in (*self._optimizers, *self._others)}
        if self._session is not None:
            return self._session.run(variables)
        return {k: [v.numpy() for v in group] for k, group in variables.items()} | self._waiting

    def set(self, saved: dict[str, Values]) -> None:
        self._waiting.clear()
        for name, values in saved.items():
            if name in self._others:
                self._assign(name, values)
            elif name in self._optimizers:
                self._set_optimizer(name, values)

    def _set_optimizer(self, name: str, values: Values) -> None:
        optimizer, variables = self._optimizers[name], self._variables(name)
        if self._session is None and len(values) <= 1:  # saved before its first update
            values = [np.zeros(v.shape, v.dtype.as_numpy_dtype) for v in variables]
        elif self._session is None and len(variables) <= 1:

            def build(original: Stock, *args: object, **kwargs: object) -> None:
                original(*args, **kwargs)
                if name in self._waiting:
                    with tf.init_scope():
                        self._assign(name, self._waiting.pop(name))

            self._waiting[name] = values
            wrap(optimizer, "build", build)
            return
        self._assign(name, values)

    def _assign(self, name: str, values: Sequence[np.ndarray]) -> None:
        variables = self._variables(name)
        if [v.shape.as_list() for v in variables] != [list(np.shape(x)) for x in values]:
            warnings.warn(
                f"The checkpoint's {name} does not fit this config, and starts afresh.",
                stacklevel=2,
            )
        elif self._session is None:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        else:
            pairs = list(map(self._assignment, variables))
            feeds = {feed: value for (feed, _), value in zip(pairs, values, strict=True)}
            self._session.run([op for _, op in pairs], feeds)

    def _assignment(self, variable: tf.Variable) -> tuple[tf.Tensor, Any]:
        if variable.ref() not in self._assignments:
            feed = tf1.placeholder(variable.dtype.base_dtype, variable.shape)
            self._assignments[variable.ref()] = feed, variable.assign(feed, read_value=False)
        return self._assignments[variable.ref()]
