"""Puts the cheaper calls into a policy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..hooks import PolicyMixin
from ..types import AlgorithmConfig, Config, SampleBatch, Tree
from . import nests
from .functions import QuickFunction
from .session import QuickRun
from .xla import Compiler

_POOL = "inter_op_parallelism_threads"


def _has_default_pool(config: Config) -> bool:
    stock, given = AlgorithmConfig(), config["tf_session_args"]
    default = stock.tf_session_args if config.get("worker_index") else stock.local_tf_session_args
    has_own_pools = {"session_inter_op_thread_pool", "use_per_session_threads"} & set(given)
    return given.get(_POOL) == default[_POOL] and not has_own_pools


class Quickened(PolicyMixin):
    _is_fast = False
    _compiler: Compiler | None = None

    def _quicken(self) -> None:
        """Call it once the policy is built."""
        config, session = self.config, self.get_session()
        is_on_cpu = not (config["num_gpus"] and tf.config.get_visible_devices("GPU"))
        is_on_cpu &= session is not None or not tf.config.get_visible_devices("GPU")
        has_options = session is not None and "graph_options" in config["tf_session_args"]
        compiler = Compiler(
            str(config.get("__policy_id", "default_policy")),
            is_allowed=is_on_cpu and not has_options,
        )
        if session is not None:
            if QuickRun.is_possible(session) and "run" not in vars(session):
                inline = is_on_cpu and _has_default_pool(config)
                session.run = QuickRun(session, compiler, inline=inline)
                self._compiler = compiler
        elif config["eager_tracing"]:
            self._compiler = compiler
            if value := vars(self).get("_value"):
                self._value = QuickFunction(value, value, compiler, is_traced=False)
            if update := vars(self).get("_do_update"):
                self._do_update = QuickFunction(
                    update, _without_result(update), compiler, is_traced=False
                )

    def _quicken_helper(self, name: str) -> None:
        """RLlib puts a traced helper on the policy just before the first call that needs it."""
        stock = vars(self).get(name)
        if stock is None or isinstance(stock, QuickFunction) or self._compiler is None:
            return

        def source(*args: Tree, **kwargs: Tree) -> Tree:
            count = self._re_trace_counter  # which is there to catch tracing without end
            try:
                return getattr(type(self), name)(self, *args, **kwargs)
            finally:
                self._re_trace_counter: int = count

        setattr(self, name, QuickFunction(stock, source, self._compiler, is_traced=True))

    def compute_actions_from_input_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._quicken_helper("_compute_actions_helper")
        return super().compute_actions_from_input_dict(*args, **kwargs)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        self._quicken_helper("_learn_on_batch_helper")
        return super().learn_on_batch(postprocessed_batch)

    # The next two spare a graph policy dm-tree's checks, which take as long as a small update.

    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> Any:
        batch = self._is_cpu_path(buffer_index) and getattr(self, "_loaded_single_cpu_batch", None)
        size = self.config["minibatch_size"]
        if not (self._compiler and batch and size < len(batch)) or SampleBatch.SEQ_LENS in batch:
            return super().learn_on_loaded_batch(offset, buffer_index)
        columns, rows = dict(batch.items()), slice(offset, offset + size)
        minibatch = SampleBatch(
            nests.rebuild(columns, (x[rows] for x in nests.flatten(columns, []))),
            _is_training=batch.is_training,
            _time_major=batch.time_major,
            _num_grad_updates=batch.num_grad_updates,
        )
        with self._lock:
            return self.learn_on_batch(minibatch)

    @functools.cached_property
    def _has_flat_loss_inputs(self) -> bool:
        return all(map(tf.is_tensor, self._loss_input_dict.values()))

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Any:
        is_padded = self._state_inputs or self._batch_divisibility_req > 1
        if self._compiler and not (is_padded or shuffle) and isinstance(train_batch, SampleBatch):
            feeds = {key: train_batch[key] for key in self._loss_input_dict}
            if all(type(x) is np.ndarray for x in feeds.values()) and self._has_flat_loss_inputs:
                train_batch.set_training(True)
                return dict(zip(self._loss_input_dict.values(), feeds.values(), strict=True))
        return super()._get_loss_inputs_dict(train_batch, shuffle)


def _without_result(function: Callable[..., object]) -> Callable[..., None]:
    def call(*args: object) -> None:
        function(*args)

    return call
