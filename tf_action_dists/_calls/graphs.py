"""Find the ops that some results need, and copy them into another graph.

Compiling for XLA and lowering for an export both copy a graph, and rewrite some ops on the way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import tensorflow as tf

Sources = Callable[[tf.Operation], Iterable[tf.Tensor | tf.Operation]]
# It gets an op and the copies of its inputs, and gives the copies of its outputs or a whole op.
Rewrite = Callable[[tf.Operation, list[tf.Tensor]], Sequence[tf.Tensor] | tf.Operation]


def all_sources(op: tf.Operation) -> list[tf.Tensor | tf.Operation]:
    return [*op.inputs, *op.control_inputs]


def needed(
    wanted: Iterable[tf.Tensor | tf.Operation],
    given: Collection[str],
    sources: Sources = all_sources,
) -> list[tf.Operation]:
    """List the ops that must run, in their graph's order. `given` names the fed tensors."""
    found, pending = set(), list(wanted)
    while pending:
        x = pending.pop()
        op, name = (x, f"{x.name}:0") if isinstance(x, tf.Operation) else (x.op, x.name)
        if name not in given and op not in found:
            found.add(op)
            pending += sources(op)
    return [op for op in next(iter(found)).graph.get_operations() if op in found] if found else []


def copy(
    ops: Iterable[tf.Operation],
    copies: dict[str, tf.Tensor],
    rewrite: Rewrite,
    sources: Sources = all_sources,
) -> dict[tf.Operation, tf.Operation]:
    """Build the ops in the default graph, and add their outputs to `copies` under their old names.

    The result holds the copy of each op, for control dependencies.
    """
    made: dict[tf.Operation, tf.Operation] = {}
    for op in ops:
        inputs = [copies[x.name] for x in sources(op) if isinstance(x, tf.Tensor)]
        earlier = [made[x] for x in sources(op) if isinstance(x, tf.Operation) and x in made]
        with tf.control_dependencies(earlier):
            twin = rewrite(op, inputs)
        outputs = twin.outputs if isinstance(twin, tf.Operation) else twin
        if isinstance(twin, tf.Operation):
            made[op] = twin
        for ours, theirs in zip(outputs, op.outputs, strict=True):
            ours.set_shape(theirs.shape)
            copies.setdefault(theirs.name, ours)
    return made


def clone(
    op: tf.Operation, inputs: list[tf.Tensor], types: Mapping[tf.DType, tf.DType]
) -> tf.Operation:
    """Make the same op on other inputs, with `types` replacing its own."""
    attrs = {key: value for key, value in op.node_def.attr.items() if key[0] != "_"}
    for key, value in attrs.items():
        if value.HasField("type") and (dtype := tf.as_dtype(value.type)) in types:
            attrs[key] = tf.compat.v1.AttrValue(type=types[dtype].as_datatype_enum)
    dtypes = [types.get(x.dtype, x.dtype) for x in op.outputs]
    return tf.compat.v1.get_default_graph().create_op(op.type, inputs, dtypes, attrs=attrs)
