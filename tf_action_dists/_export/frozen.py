"""A function as a graph with its weights as constants, and that graph as a SavedModel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

tf1 = tf.compat.v1
Tensors = dict[str, tf.Tensor]
Function = Callable[..., Tensors]  # it takes a tensor for each spec, in their order
Specs = Mapping[str, tf.TensorSpec]


class Frozen(NamedTuple):
    """The tensors are those of one graph, which has no variables."""

    inputs: Tensors
    outputs: Tensors

    @property
    def graph(self) -> tf.Graph:
        return next(iter(self.inputs.values())).graph


def _imported(
    definition: tf.compat.v1.GraphDef, found: list[tuple[Tensors, Tensors]]
) -> list[Frozen]:
    for node in definition.node:  # hand-written gradients live in this process alone
        node.attr.pop("_gradient_op_type", None)
    with tf.Graph().as_default() as graph:
        tf1.import_graph_def(definition, name="")
    found = tf.nest.map_structure(lambda x: graph.get_tensor_by_name(x.name), found)
    return [Frozen(*pair) for pair in found]


def from_session(session: tf.compat.v1.Session, specs: Specs, *functions: Function) -> list[Frozen]:
    """Build beside the session's own ops, then copy what is needed."""
    with session.graph.as_default(), tf1.name_scope("export"):
        inputs = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()}
        found = [(inputs, function(*inputs.values())) for function in functions]
        names = list({x.op.name: None for x in tf.nest.flatten(found)})
        definition = tf1.graph_util.convert_variables_to_constants(
            session, session.graph.as_graph_def(), names
        )
    return _imported(definition, found)


def traced(specs: Specs, function: Function) -> tf.types.experimental.ConcreteFunction:
    call = tf.function(lambda *inputs: function(*inputs), autograph=False)
    return call.get_concrete_function(*specs.values())


def from_eager(specs: Specs, function: Function) -> Frozen:
    concrete = traced(specs, function)
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    inputs = dict(zip(specs, frozen.inputs, strict=True))
    outputs = tf.nest.pack_sequence_as(concrete.structured_outputs, frozen.outputs)
    return _imported(frozen.graph.as_graph_def(), [(inputs, outputs)])[0]


def save(signatures: Mapping[str, Frozen], path: str) -> None:
    """They must share their graph."""
    graph = next(iter(signatures.values())).graph
    with graph.as_default(), tf1.Session() as session:
        described = {
            key: tf1.saved_model.predict_signature_def(*each) for key, each in signatures.items()
        }
        builder = tf1.saved_model.Builder(path)
        builder.add_meta_graph_and_variables(session, [tf1.saved_model.SERVING], described)
        builder.save()
