"""The ops behind one call, and whether XLA should have them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from .._numerics.ops import SLOW_IN_XLA
from . import graphs

# A call is compiled for the shapes that it has had this often, and for only so many shapes.
CALLS_BEFORE_COMPILING = 100
MOST_SHAPES = 4
# Rows times weights. Beyond it, TensorFlow's own matrix kernels and thread pools are the faster.
_MOST_WORK = 2 * 10**8
_FEWEST_OPS = 30

# XLA ignores the seeds of these ops, so each is replaced by its stateless twin.
RANDOM = {
    "RandomUniform": tf.raw_ops.StatelessRandomUniform,
    "RandomUniformInt": tf.raw_ops.StatelessRandomUniformInt,
    "RandomStandardNormal": tf.raw_ops.StatelessRandomNormal,
    "TruncatedNormal": tf.raw_ops.StatelessTruncatedNormal,
    "Multinomial": tf.raw_ops.StatelessMultinomial,
}
# Of the other stateful ops, XLA drops some in silence, such as assertions and prints.
_VARIABLE_OPS = ("VarHandleOp", "ReadVariableOp", "ResourceApply", "Assign")
_IDLE = ("Const", "Placeholder", "Identity", "NoOp", "VarHandleOp", "ReadVariableOp", "Assign")
# These ops take their shapes from values, or are TensorFlow 1's control flow.
_UNFIT = ("Where", "Unique", "Switch", "Merge", "Enter")
_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
# XLA compiles anew for each value of an input by one of these names.
_CONSTANT_INPUTS = {
    *("shape", "dims", "multiples", "paddings", "begin", "end", "size", "strides", "size_splits"),
    *("start", "limit", "delta", "axis", "perm", "depth", "k", "num_samples", "num_segments"),
    *("element_shape", "num_elements", "max_num_elements"),
}


class Program:
    """What must run to get `outputs` and to run `targets`, given the values of `inputs`."""

    def __init__(
        self,
        inputs: Sequence[tf.Tensor],
        outputs: Sequence[tf.Tensor],
        targets: Sequence[tf.Operation],
    ) -> None:
        self.inputs, self.outputs, self.targets = inputs, outputs, targets
        self.ops = graphs.needed([*targets, *outputs], {x.name for x in inputs})
        read = {x.name for op in self.ops for x in op.inputs} | {x.name for x in outputs}
        self.needs = [x.name in read for x in inputs]

    @functools.cached_property
    def _weights(self) -> float:
        if any("Conv" in op.type and "Convert" not in op.type for op in self.ops):
            return float("inf")  # Each weight is used at every pixel.
        reads = {op.inputs[0].name: op.outputs[0] for op in self.ops if op.type == "ReadVariableOp"}
        return sum(x.shape.num_elements() or 0 for x in reads.values())

    def is_small(self, shapes: Iterable[Sequence[int]]) -> bool:
        """Whether the cost of starting each op outweighs the arithmetic, for inputs so shaped."""
        return max((shape[0] for shape in shapes if shape), default=1) * self._weights <= _MOST_WORK

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why compiling it would change what it does, never end, or gain nothing."""
        if sum(not op.type.startswith(_IDLE) for op in self.ops) < _FEWEST_OPS:
            return "it has few ops"
        for op in self.ops:
            is_known = op.type in RANDOM or op.type.startswith(_VARIABLE_OPS)
            if (op.op_def.is_stateful and not is_known) or op.type in _UNFIT:
                return f"it has the op {op.type}"
            if op.type.startswith("Assign") and not op.type.endswith("VariableOp"):
                return f"it has the op {op.type}"
            if op.type == "VarHandleOp" and not _has_one_shape(op):
                return "a variable's shape varies"
        nodes = [op.node_def for op in self.ops]
        has_functions = any(a.HasField("func") for node in nodes for a in node.attr.values())
        library = self.ops[0].graph.as_graph_def().library.function if has_functions else ()
        return _obstacle_among(nodes, {f.signature.name: f for f in library})


def _has_one_shape(handle: tf.Operation) -> bool:
    return bool(tf.TensorShape(handle.get_attr("shape")).is_fully_defined())


@functools.cache
def input_names(op_type: str) -> list[str]:
    function = getattr(tf.raw_ops, op_type, None)
    return list(inspect.signature(function).parameters) if function else []


def _obstacle_among(nodes: Iterable[Any], library: dict[str, Any]) -> str | None:
    """Takes NodeDefs, each after its inputs. Anything that is not among them counts as data."""
    fixed = set()  # It holds the nodes whose values follow from the shapes of the data.
    for node in nodes:
        if SLOW_IN_XLA in node.name:
            return "XLA would slow it down"
        are_fixed = [name.split(":")[0] in fixed for name in node.input if name[0] != "^"]
        is_source = node.op == "VarHandleOp" or node.op in RANDOM
        if node.op in _ONLY_SHAPES or (all(are_fixed) and not is_source):
            fixed.add(node.name)
        pairs = zip(input_names(node.op), are_fixed, strict=False)
        is_list = "N" in node.attr  # The inputs of such a node do not line up with their names.
        if node.op in _UNFIT or any(n in _CONSTANT_INPUTS and not (f or is_list) for n, f in pairs):
            return f"a shape in {node.op} depends on the data"
        for called in (a.func.name for a in node.attr.values() if a.HasField("func")):
            if found := _obstacle_among(library[called].node_def, library):
                return found
    return None
