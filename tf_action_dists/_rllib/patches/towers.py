"""Learn on several GPUs with the same updates as on one device.

RLlib's tower stack cuts other minibatches than its CPU path, averages where IMPALA sums, clips
each tower's gradient, and applies all of it with one optimizer. So a graph policy keeps its own
minibatches, clipping and optimizers here, and its copies only compute shares of the gradient.
"""

from __future__ import annotations

import contextvars
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tree

from ..private import RunBuilder
from ..types import Policy, SampleBatch, TensorLike

tf1 = tf.compat.v1
Gradients = list[tuple[tf.Tensor, tf.Variable]]

_parent: contextvars.ContextVar[Any] = contextvars.ContextVar("parent_of_towers")
# What a loss reads besides the models, and changes during training.
_SHARED = ("cur_lr", "entropy_coeff", "kl_coeff", "_moving_average_sqd_adv_norm")


class Towers:
    """A copy of the loss on each device, and the op that applies their joint gradient."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._per_step = tree.flatten(policy._loss_input_dict_no_rnn)
        self._per_sequence = policy._state_inputs and [*policy._state_inputs, policy._seq_lens]
        self._shares = tf1.placeholder(tf.float32, [len(policy.devices)])
        self._rows = tf1.placeholder(tf.int32, [])
        self._inputs: list[list[tf.Tensor]] = []
        earlier_updates = tf1.get_collection(tf1.GraphKeys.UPDATE_OPS)
        self.copies = list(map(self._copy, policy.devices))
        updates = [
            op for op in tf1.get_collection(tf1.GraphKeys.UPDATE_OPS) if op not in earlier_updates
        ]
        self._preparation = policy._prepare_towers(self)

        is_plural = policy.config["_tf_policy_handles_more_than_one_loss"]
        by_copy = [c._grads_and_vars if is_plural else [c._grads_and_vars] for c in self.copies]
        joint = [policy._clipped(self._joint(*same)) for same in zip(*by_copy, strict=True)]
        with tf.control_dependencies(updates + [op for c in self.copies for op in c._update_ops]):
            self._apply = policy.build_apply_op(
                *((policy._optimizers, joint) if is_plural else (policy._optimizer, joint[0]))
            )
        self._stats = tree.map_structure_with_path(
            self._statistic, *(c._get_grad_and_stats_fetches() for c in self.copies)
        )

    def _copy(self, device: str) -> Any:
        token = _parent.set(self._policy)
        try:
            with tf.device(device), tf1.variable_scope(None, "tower"):
                sources = self._per_step + self._per_sequence
                self._inputs.append([tf1.placeholder(x.dtype, x.shape) for x in sources])
                return self._policy.copy(self._inputs[-1])
        finally:
            _parent.reset(token)

    def mean(self, values: list[tf.Tensor]) -> tf.Tensor:
        """The mean over the minibatch, given that over each tower's part of it."""
        return tf.add_n([tf.cast(self._shares[i], x.dtype) * x for i, x in enumerate(values)])

    def _joint(self, *towers: Gradients) -> Gradients:
        factors = tf.sign(self._shares) if self._policy._SUMS_LOSS else self._shares
        return [
            (
                tf.add_n([factors[i] * tf.convert_to_tensor(g) for i, (g, _) in enumerate(same)]),
                same[0][1],
            )
            for same in zip(*towers, strict=True)
        ]

    def _statistic(self, path: tuple[Any, ...], *values: TensorLike) -> tf.Tensor:
        tensors, name = list(map(tf.convert_to_tensor, values)), str(path[-1])
        if tensors[0].shape.rank or name == "td_error":
            return tf.concat(tensors, 0)[: self._rows]
        if name.startswith(("min_", "max_")):
            return (tf.reduce_min if name.startswith("min_") else tf.reduce_max)(tensors)
        return self.mean(tensors) if tensors[0].dtype.is_floating else tensors[0]

    def _deal(self, feeds: dict[tf.Tensor, np.ndarray]) -> dict[tf.Tensor, Any]:
        """Share a minibatch out in whole sequences, or whole fragments for V-trace."""
        rows = len(feeds[self._per_step[0]])
        if self._per_sequence:
            lengths = np.asarray(feeds[self._policy._seq_lens])
        else:
            unit = self._policy._batch_divisibility_req
            lengths = np.full(rows // unit, unit)
        parts = np.array_split(np.arange(len(lengths)), len(self.copies))
        dealt = {self._shares: [lengths[p].sum() / lengths.sum() for p in parts], self._rows: rows}
        for part, inputs in zip(parts, self._inputs, strict=True):
            part = part if len(part) else parts[0]  # an idle tower repeats work, with a share of 0
            steps = (
                part[:, None] * (rows // len(lengths)) + np.arange(lengths[part].max())
            ).ravel()
            values = [np.asarray(feeds[x])[steps] for x in self._per_step]
            values += [np.asarray(feeds[x])[part] for x in self._per_sequence]
            dealt.update(zip(inputs, values, strict=True))
        return dealt

    def learn(self, builder: RunBuilder, batch: SampleBatch) -> Any:
        feeds = self._deal(self._policy._get_loss_inputs_dict(batch, shuffle=False))
        for copy in self.copies:
            feeds.update(copy.extra_compute_grad_feed_dict())
        if self._preparation is not None:
            self._policy.get_session().run(self._preparation, feeds)
        builder.add_feed_dict(feeds)
        return builder.add_fetches([self._apply, self._stats])[1]


class OnTowers(Policy):
    _SUMS_LOSS: ClassVar[bool] = False  # over the batch, where others take the mean
    _towers: Towers | None = None
    config: dict[str, Any]
    _optimizer_variables: Any

    @property
    def _clips_each_tensor(self) -> bool:
        """Whether `grad_clip` limits each tensor's norm, and not the global one."""
        return False

    def _tower_settings(self) -> dict[str, Any]:
        """What a tower's config changes. The joint gradient is clipped instead of each part."""
        return {"grad_clip": None}

    def _prepare_towers(self, towers: Towers) -> Any:
        """An op to run before each update, or None."""
        return None

    def _clipped(self, pairs: Gradients) -> Gradients:
        if (limit := self.config.get("grad_clip")) is None:
            return pairs
        if self._clips_each_tensor:
            return [(tf.clip_by_norm(g, limit), v) for g, v in pairs]
        clipped = tf.clip_by_global_norm([g for g, _ in pairs], limit)[0]
        return list(zip(clipped, (v for _, v in pairs), strict=True))

    def _initialize_loss_from_dummy_batch(self, *args: object, **kwargs: object) -> None:
        super()._initialize_loss_from_dummy_batch(*args, **kwargs)
        if self.framework == "tf":
            self._loaded: dict[int, SampleBatch] = {}
            self.config["num_multi_gpu_tower_stacks"] = 0  # RLlib would build its own next
            if len(self.devices) > 1:
                self._towers = Towers(self)
                # Older checkpoints restore through this, which was made before the slots were.
                slots = [v for optimizer in self._optimizers for v in optimizer.variables()]
                self._optimizer_variables = type(self._optimizer_variables)(
                    slots, self.get_session()
                )

    def _do_loss_init(self, train_batch: SampleBatch) -> Any:
        if self._is_tower:
            self.config = {**self.config, **self._tower_settings()}
            self.__dict__.update({k: v for k, v in vars(_parent.get()).items() if k in _SHARED})
        return super()._do_loss_init(train_batch)

    def _build_learn_on_batch(self, builder: RunBuilder, postprocessed_batch: SampleBatch) -> Any:
        if self._towers is None:
            return super()._build_learn_on_batch(builder, postprocessed_batch)
        return self._towers.learn(builder, postprocessed_batch)

    def _is_cpu_path(self, buffer_index: int) -> bool:
        return self.framework != "tf" or (self.devices == ["/cpu:0"] and buffer_index == 0)

    # RLlib counts the next three methods' sizes and offsets in rows per device.

    def load_batch_into_buffer(self, batch: SampleBatch, buffer_index: int = 0) -> int:
        if self._is_cpu_path(buffer_index):
            return super().load_batch_into_buffer(batch, buffer_index)
        self._loaded[buffer_index] = batch
        size, devices = self.config["minibatch_size"], len(self.devices)
        return len(batch) // size * (size // devices) or len(batch) // devices

    def get_num_samples_loaded_into_buffer(self, buffer_index: int = 0) -> int:
        if self._is_cpu_path(buffer_index):
            return super().get_num_samples_loaded_into_buffer(buffer_index)
        return len(self._loaded.get(buffer_index, ()))

    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> Any:
        with self._lock:  # a checkpoint must not fall within an update of a learner thread
            if self._is_cpu_path(buffer_index):
                return super().learn_on_loaded_batch(offset, buffer_index)
            batch, size = self._loaded[buffer_index], self.config["minibatch_size"]
            start = offset // (size // len(self.devices)) * size
            return self.learn_on_batch(
                batch if size >= len(batch) else batch.slice(start, start + size)
            )
