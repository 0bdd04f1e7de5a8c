"""Copy a graph into one that has no float64, no narrow integers, and one random op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from .._calls import graphs
from . import formulas
from .frozen import Frozen, tf1
from .step import Examples

_NARROW_INTEGERS = (tf.int8, tf.uint8, tf.int16, tf.uint16)
_TYPES = {
    **dict.fromkeys((tf.float16, tf.float64), tf.float32),
    **dict.fromkeys(_NARROW_INTEGERS, tf.int32),
    **dict.fromkeys((tf.uint32, tf.uint64), tf.int64),
}
_PASSING = ("Identity", "IdentityN", "StopGradient", "EnsureShape", "CheckNumerics")
_WITH_FEW_TYPES = ("Pack", "Pad", "PadV2", "Split", "SplitV", "Unpack")  # in TFLite
_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_NORMAL = ("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
_CHOICE = ("Multinomial", "StatelessMultinomial")
_RANDOM = (*_UNIFORM, *_NORMAL, *_CHOICE)  # the first input gives the size; the rest are seeds
_GAP = 2.0**-23  # between TensorFlow's uniform floats


def portable_type(dtype: tf.DType) -> tf.DType:
    return _TYPES.get(dtype, dtype)


def _sources(op: tf.Operation) -> Sequence[tf.Tensor]:
    """Seeds are left out, and so are control inputs, since neither format has assertions."""
    return op.inputs[:1] if op.type in _RANDOM else op.inputs


def _draw_of(op: tf.Operation) -> tuple[object, ...]:
    """Stateless ops with one seed must still give one draw."""
    is_stateless = op.type.startswith("Stateless")
    return (op.type, *(x.name for x in op.inputs[1:]), str(op.outputs[0].shape), is_stateless or op)


class _Noise:
    """Shares the draws of one op out. ONNX Runtime seeds several ops with neighbouring numbers,
    from which its generator makes streams that depend on each other.
    """

    def __init__(
        self, frozen: Frozen, examples: Examples, ops: list[tf.Operation], rows: tf.Tensor
    ) -> None:
        draws = {_draw_of(op): op for op in ops if op.type in _RANDOM}
        feeds = {
            x: np.zeros([1, *examples[name].shape], x.dtype.as_numpy_dtype)
            for name, x in frozen.inputs.items()
        }
        with tf1.Session(graph=frozen.graph) as session:
            sized = session.run([op.inputs[0] for op in draws.values()], feeds)
        counts = [
            x.size if op.type in _CHOICE else int(x.prod()) * (1 + (op.type in _NORMAL))
            for op, x in zip(draws.values(), sized, strict=True)
        ]
        u = tf.minimum(tf.random.uniform([sum(counts), rows]), 1 - _GAP)
        ends = np.cumsum([0, *counts]).tolist()
        self._blocks = {key: u[ends[i] : ends[i + 1]] for i, key in enumerate(draws)}

    def __call__(self, op: tf.Operation, first: tf.Tensor) -> tf.Tensor:
        u = self._blocks[_draw_of(op)]
        if op.type in _CHOICE:
            gumbel = -tf.math.log(-tf.math.log(tf.reshape(u, tf.shape(first)) + _GAP / 2))
            return tf.cast(tf.argmax(first + gumbel, 1), op.outputs[0].dtype)[:, None]
        if op.type in _NORMAL:  # Box and Muller's
            radius, angle = tf.split(u, 2)
            u = tf.sqrt(-2 * tf.math.log(1 - radius)) * tf.cos(2 * math.pi * angle)
        return tf.reshape(tf.reshape(u, [-1])[: tf.reduce_prod(first)], first)


def _constant(x: tf.Tensor) -> tf.Tensor:
    value = tf.make_ndarray(x.op.get_attr("value"))
    if x.dtype == tf.float64:  # a limit or a floor must stay one
        limits = np.finfo(np.float32)
        kept = np.sign(value) * np.clip(np.abs(value), limits.tiny, limits.max)
        value = np.where(np.isfinite(value), kept, value)
    return tf.constant(value.astype(portable_type(x.dtype).as_numpy_dtype))


def _select(op: tf.Operation, condition: tf.Tensor, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    if op.type == "Select" and condition.shape.rank == 1:  # which picks whole rows
        condition = tf.reshape(condition, [-1, *[1] * (a.shape.rank - 1)])
    if a.dtype == tf.bool:  # for which ONNX Runtime has no kernel
        return (condition & a) | (~condition & b)
    return tf.where(condition, a, b)


def _cast(op: tf.Operation, x: tf.Tensor) -> tf.Tensor | None:
    """To a narrow integer, which wraps around."""
    if (dtype := op.outputs[0].dtype) not in _NARROW_INTEGERS:
        return None
    period = 2 ** (8 * dtype.size)  # added too, since ONNX rounds a negative quotient up
    return (tf.cast(x, tf.int32) + (period - dtype.min)) % period + dtype.min


def _einsum(op: tf.Operation, x: tf.Tensor, *_: tf.Tensor) -> tf.Tensor | None:
    return tf.transpose(x) if op.get_attr("equation") == b"ij->ji" else None


def _one_hot(
    op: tf.Operation, index: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor
) -> tf.Tensor:
    """ONNX's counts a negative index from the end, where TensorFlow's matches nothing."""
    axis = op.get_attr("axis") % (index.shape.rank + 1)
    places = tf.reshape(tf.range(depth), [-1, *[1] * (index.shape.rank - axis)])
    return _select(op, tf.equal(tf.expand_dims(tf.cast(index, tf.int32), axis), places), on, off)


def _by_segments(op: tf.Operation, x: tf.Tensor, ids: tf.Tensor, _: tf.Tensor) -> tf.Tensor | None:
    """For segments that are known, and lie in order."""
    known = tf.get_static_value(ids)
    if known is None or known.ndim != 1 or set(np.diff(known, prepend=-1)) - {0, 1}:
        return None
    reduce = tf.reduce_max if op.type.endswith("Max") else tf.reduce_sum
    return tf.stack([reduce(part, 0) for part in tf.split(x, np.bincount(known).tolist())])


def _new_axes(op: tf.Operation, x: tf.Tensor, *_: tf.Tensor) -> tf.Tensor | None:
    """TFLite's converter takes `x[None, :, :]` only if at most one size is unknown."""
    new, dots, *whole = (op.get_attr(f"{k}_mask") for k in ("new_axis", "ellipsis", "begin", "end"))
    strides = tf.get_static_value(op.inputs[3])
    if not new or strides is None or (strides != 1).any():
        return None
    if any(new | dots | mask != 2 ** len(strides) - 1 for mask in whole):
        return None
    shift = op.outputs[0].shape.rank - len(strides)  # The dots stand for so many further axes.
    axes = (i + shift * (0 < dots < 1 << i) for i in range(len(strides)) if new >> i & 1)
    return functools.reduce(tf.expand_dims, axes, x)


def _times_zero(op: tf.Operation, *factors: tf.Tensor) -> tf.Tensor | None:
    """TFLite's converter folds such a product into a constant with no rows."""
    for a, b in (factors, factors[::-1]):
        if a.op.type == "Const" and not tf.get_static_value(a).any():
            return tf.zeros_like(b) + a
    return None


def _common_shape(op: tf.Operation, *shapes: tf.Tensor) -> tf.Tensor:
    """ONNX has no op that broadcasts two shapes."""
    rank = op.outputs[0].shape.as_list()[0]
    each = [x for x in shapes if x.shape.as_list()[0]]
    padded = (tf.concat([tf.ones([rank - x.shape.as_list()[0]], x.dtype), x], 0) for x in each)
    return functools.reduce(tf.maximum, padded)


_CORRECTED: dict[str, Callable[..., tf.Tensor | None]] = {
    "BroadcastArgs": _common_shape,
    "Cast": _cast,
    "Einsum": _einsum,
    "Mul": _times_zero,
    "OneHot": _one_hot,
    "Select": _select,
    "SelectV2": _select,
    "StridedSlice": _new_axes,
    "UnsortedSegmentMax": _by_segments,
    "UnsortedSegmentSum": _by_segments,
}


def _copy(op: tf.Operation, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
    if op.type == "Const":
        return [_constant(op.outputs[0])]
    if op.type in _PASSING or op.type == "PlaceholderWithDefault":
        return inputs
    if op.type in formulas.BY_OP:
        return [formulas.BY_OP[op.type](*inputs)]
    if op.type in _CORRECTED and (made := _CORRECTED[op.type](op, *inputs)) is not None:
        return [made]
    if op.type in _WITH_FEW_TYPES and (dtype := op.outputs[0].dtype) in (tf.bool, tf.int64):
        types = {**_TYPES, dtype: tf.int32}
        numbers = [tf.cast(x, types.get(x.dtype, x.dtype)) for x in inputs]
        return [tf.cast(x, dtype) for x in _retyped(op, numbers, types)]
    return _retyped(op, inputs, _TYPES)


def _retyped(
    op: tf.Operation, inputs: list[tf.Tensor], types: Mapping[tf.DType, tf.DType]
) -> Sequence[tf.Tensor]:
    if op.op_def.is_stateful or any(a.HasField("func") for a in op.node_def.attr.values()):
        raise NotImplementedError(op.type)
    return graphs.clone(op, inputs, types).outputs


def lower(frozen: Frozen, examples: Examples) -> Frozen:
    """Its inputs and outputs are ops of their own names. NotImplementedError names an op."""
    ops = graphs.needed(frozen.outputs.values(), {x.name for x in frozen.inputs.values()}, _sources)
    with tf.Graph().as_default():
        inputs = {
            name: tf1.placeholder(portable_type(x.dtype), x.shape, name)
            for name, x in frozen.inputs.items()
        }
        copies = {x.name: inputs[name] for name, x in frozen.inputs.items()}
        first = next(iter(inputs.values()))
        noise = functools.cache(lambda: _Noise(frozen, examples, ops, tf.shape(first)[0]))

        def rewrite(op: tf.Operation, given: list[tf.Tensor]) -> Sequence[tf.Tensor]:
            return [noise()(op, *given)] if op.type in _RANDOM else _copy(op, given)

        with tf.name_scope("policy."):  # No input or output has such a name.
            graphs.copy(ops, copies, rewrite, _sources)
        outputs = {name: tf.identity(copies[x.name], name) for name, x in frozen.outputs.items()}
    return Frozen(inputs, outputs)
