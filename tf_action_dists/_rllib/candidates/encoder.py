"""Encode the rows of an observation with shared weights. Checkpoints depend on these layers.

A row's code depends on its features, on the rest of the observation, and in a graph on its
neighbours. Nothing depends on its place, or on how many rows there is room for.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from ray.rllib.models.tf.misc import normc_initializer
from ray.rllib.models.utils import get_activation_fn

from ..._agent import Candidates
from ..._agent.rows import Rows, Table
from ..._numerics import shapes
from ..._numerics.shapes import dims
from ..networks import image_network
from ..types import Config

MOST_ATTENDED = 1024
_HEADS, _HEAD_SIZE = 4, 16
# With room for this many rows, only those of a batch's longest observation are computed. That rules
# out XLA, which needs fixed shapes, so smaller tables are computed whole.
_TRIMMED = 64
Activation = Callable[[tf.Tensor], tf.Tensor]


def activation_of(name: str | None) -> Activation:
    return get_activation_fn(name, "tf") or tf.identity


class Dense(tf.Module):
    """It takes `[batch, inputs]` or `[batch, rows, inputs]`, and a vector for all rows."""

    def __init__(
        self, name: str, inputs: int, size: int, shared: int = 0, gain: float | np.ndarray = 1.0
    ) -> None:
        super().__init__()
        start = normc_initializer(1.0)((inputs + shared, size)) * gain
        self.kernel = tf.Variable(start, name=f"{name}/kernel")
        self.bias = tf.Variable(np.zeros(size, np.float32), name=f"{name}/bias")

    def __call__(self, x: tf.Tensor, shared: tf.Tensor | None = None) -> tf.Tensor:
        if x.shape.rank == 2:
            return x @ self.kernel + self.bias
        kernel, bias, width = self.kernel, self.bias, dims(x)[2]
        if shared is not None:
            kernel, rest = tf.split(kernel, [width, dims(shared)[1]])
            bias = (shared @ rest + bias)[:, None]
        y = tf.reshape(x, [-1, width]) @ kernel
        return tf.reshape(y, [*shapes.sizes(x)[:2], dims(y)[1]]) + bias


class Layers(tf.Module):
    """Dense layers, of which the first also takes a vector for all rows."""

    def __init__(
        self, name: str, sizes: Sequence[int], activation: Activation, shared: int = 0
    ) -> None:
        super().__init__()
        self._activation = activation
        self.each = [
            Dense(f"{name}_{i}", inputs, size, 0 if i else shared)
            for i, (inputs, size) in enumerate(itertools.pairwise(sizes))
        ]

    def __call__(self, x: tf.Tensor, shared: tf.Tensor | None = None) -> tf.Tensor:
        for i, layer in enumerate(self.each):
            x = self._activation(layer(x, None if i else shared))
        return x


class Read(NamedTuple):
    """A table's `[batch, rows, features]`, with zeros in the rows where `present` is 0."""

    features: tf.Tensor
    present: tf.Tensor | None  # It is `[batch, rows, 1]`, or None if all are.
    count: tf.Tensor  # It is `[batch, 1]`.

    def only_present(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.present is None else x * self.present


def _read(x: tf.Tensor, table: Table, columns: np.ndarray) -> Read:
    if table.count is None:
        return Read(tf.gather(x, columns, axis=1), None, tf.ones_like(x[:, :1]) * len(table))
    count, present = x[:, table.count : table.count + 1], tf.cast(table.present(x), tf.float32)
    if len(table) >= _TRIMMED:
        most = tf.cast(tf.maximum(tf.reduce_max(count), 1.0), tf.int32)
        columns, present = tf.constant(columns)[:most], present[:, :most]
    return Read(tf.gather(x, columns, axis=1) * present[..., None], present[..., None], count)


def _with_standing(read: Read) -> Read:
    """Add each feature in standard deviations from its mean over this observation's rows.

    Which row is best seldom depends on a level that they all share, and that changes with their
    number.
    """
    x, count = read.features, tf.maximum(read.count, 1.0)[:, None]
    apart = read.only_present(x - tf.reduce_sum(x, 1, keepdims=True) / count)
    variance = tf.reduce_sum(apart * apart, 1, keepdims=True) / count
    features = tf.concat([x, apart * tf.math.rsqrt(variance + 1e-4)], 2)
    return Read(features, read.present, read.count)


class Seen(NamedTuple):
    context: tf.Tensor  # It ends with 1 / (1 + count) for each key, which is bounded at any size.
    images: list[tf.Tensor]
    rows: dict[str, Read]
    edges: dict[str, Read]  # An edge's first two features are the numbers of its nodes.


def see(candidates: Candidates, x: tf.Tensor) -> Seen:
    """Take encoded observations apart."""
    rows, edges = {}, {}
    for key, each in candidates.rows.items():
        rows[key] = _with_standing(_read(x, each.nodes, candidates.features(key)))
        if each.links:
            edges[key] = _read(x, each.links, np.hstack([t.columns for t in each.tables[1:]]))
    columns = candidates.features(None)[0]
    context = [tf.gather(x, columns, axis=1)] if columns.size else []
    images = [image_network.scaled(box, x[:, at[0] : at[-1] + 1]) for box, at in candidates.images]
    counts = [1 / (1 + each.count) for each in rows.values()]
    return Seen(tf.concat(context + counts, 1), images, rows, edges)


class _Messages(tf.Module):
    """Each node gets the mean message along its edges and that against them, and both degrees."""

    def __init__(self, name: str, size: int, features: int, activation: Activation) -> None:
        super().__init__()
        self._activation = activation
        self.senders = [Dense(f"{name}_node_{i}", size, size) for i in range(2)]
        self.edges = [Dense(f"{name}_edge_{i}", features, size) for i in range(2) if features]
        self.update = Dense(f"{name}_update", 3 * size + 2, size)

    def __call__(self, nodes: tf.Tensor, edges: Read) -> tf.Tensor:
        (batch, rows, size), found = shapes.sizes(nodes), [nodes]
        ends = tf.clip_by_value(tf.cast(edges.features[..., :2], tf.int32), 0, rows - 1)
        ends += rows * tf.range(batch)[:, None, None]
        for i, sender in enumerate(self.senders):
            x = tf.gather(tf.reshape(sender(nodes), [-1, size]), ends[..., i])
            x = self._activation(x + self.edges[i](edges.features[..., 2:]) if self.edges else x)
            x = tf.reshape(tf.concat([edges.only_present(x), edges.present], 2), [-1, size + 1])
            sums = tf.math.unsorted_segment_sum(x, tf.reshape(ends[..., 1 - i], [-1]), batch * rows)
            total, degree = tf.split(tf.reshape(sums, [batch, rows, size + 1]), [size, 1], 2)
            found += [total / tf.maximum(degree, 1.0), tf.math.log(1 + degree)]
        return self._activation(self.update(tf.concat(found, 2)))


class _Attention(tf.Module):
    """Each row attends to the present rows of every key, and adds what it finds to its code."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.inputs = Dense(f"{name}_inputs", size, 3 * _HEADS * _HEAD_SIZE)
        self.output = Dense(f"{name}_output", _HEADS * _HEAD_SIZE, size)

    def __call__(self, codes: list[tf.Tensor], reads: Sequence[Read]) -> list[tf.Tensor]:
        lead = shapes.sizes(x := tf.concat(codes, 1))[:2]
        query, key, value = (
            tf.transpose(tf.reshape(part, [*lead, _HEADS, _HEAD_SIZE]), [0, 2, 1, 3])
            for part in tf.split(self.inputs(x), 3, 2)
        )
        present = tf.concat([r.only_present(tf.ones_like(r.features[..., :1])) for r in reads], 1)
        scores = tf.matmul(query / math.sqrt(_HEAD_SIZE), key, transpose_b=True)
        scores += (tf.reshape(present, [lead[0], 1, 1, lead[1]]) - 1) * 1e9
        found = tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3])
        x += self.output(tf.reshape(found, [*lead, _HEADS * _HEAD_SIZE]))
        ends = itertools.accumulate((shapes.sizes(code)[1] for code in codes), initial=0)
        return [x[:, start:end] for start, end in itertools.pairwise(ends)]


def _pooled(codes: tf.Tensor, read: Read) -> list[tf.Tensor]:
    """Give the mean and the maximum over the present rows, or zeros if there are none."""
    if read.present is None:
        return [tf.reduce_mean(codes, 1), tf.reduce_max(codes, 1)]
    highest = tf.reduce_max(codes + (read.present - 1) * 1e9, 1) * tf.minimum(read.count, 1.0)
    return [tf.reduce_sum(codes * read.present, 1) / tf.maximum(read.count, 1.0), highest]


def check_attended(key: str, rows: int) -> None:
    if rows > MOST_ATTENDED:
        raise ValueError(
            f"{key!r} has {rows:,} rows, and row_attention takes at most {MOST_ATTENDED:,}, since "
            "its cost is their square."
        )


class Encoder(tf.Module):
    """It gives a code for each row of each key, and a summary of the whole observation."""

    def __init__(self, name: str, candidates: Candidates, config: Config, *, attends: bool) -> None:
        super().__init__()
        sizes, activation = config["fcnet_hiddens"], activation_of(config["fcnet_activation"])
        self.images = [
            image_network.feature_model(box, config, f"{name}_image_{i}")
            for i, (box, _) in enumerate(candidates.images)
        ]
        width = candidates.features(None).shape[1] + len(candidates.rows)
        width += sum(model.output_shape[1] for model in self.images)
        self.rows, self.messages = [], []
        for i, (key, each) in enumerate(candidates.rows.items()):
            inputs = [2 * candidates.features(key).shape[1], *sizes]
            self.rows.append(Layers(f"{name}/rows_{i}", inputs, activation, width))
            self.messages.append(_rounds(f"{name}/graph_{i}", each, sizes, activation))
        self.attention = _Attention(f"{name}/attention", sizes[-1]) if attends else None
        self.context = Layers(f"{name}/context", [width, sizes[-1]], activation)
        pooled = (1 + 2 * len(candidates.rows)) * sizes[-1]
        self.summary = Layers(f"{name}/summary", [pooled, sizes[-1]], activation)

    def __call__(self, seen: Seen) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        images = [model(x) for model, x in zip(self.images, seen.images, strict=True)]
        context, codes = tf.concat([seen.context, *images], 1), []
        for key, layers, rounds in zip(seen.rows, self.rows, self.messages, strict=True):
            codes.append(layers(seen.rows[key].features, context))
            for messages in rounds:
                codes[-1] = messages(codes[-1], seen.edges[key])
        reads = list(seen.rows.values())
        codes = self.attention(codes, reads) if self.attention else codes
        pooled = itertools.chain(*map(_pooled, codes, reads))
        summary = self.summary(tf.concat([self.context(context), *pooled], 1))
        return dict(zip(seen.rows, codes, strict=True)), summary


def _rounds(name: str, rows: Rows, sizes: Sequence[int], activation: Activation) -> list[_Messages]:
    """A graph passes messages once for each hidden layer."""
    features = rows.edges.columns.shape[1] if rows.edges else 0
    count = len(sizes) if rows.links else 0
    return [_Messages(f"{name}_{i}", sizes[-1], features, activation) for i in range(count)]
