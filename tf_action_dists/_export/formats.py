"""A lowered graph as the bytes of a TFLite or an ONNX file. NotImplementedError names ops."""

from __future__ import annotations

import collections
import copy
import functools
import re
import tempfile
import warnings
from typing import Any

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from .._extras import require
from .frozen import Frozen, save
from .step import Examples
from .trial import NOISE, Arrays, try_out

_OPSET = 17


def _with_own_memory(content: bytes) -> bytes:
    """Copy a tensor that has other readers before it is reshaped.

    LiteRT lets a reshaped tensor share its memory, and the next op may then overwrite that.
    """
    model, kinds = flatbuffer_utils.convert_bytearray_to_object(content), schema.BuiltinOperator
    codes, (graph,) = model.operatorCodes, model.subgraphs
    uses = collections.Counter([*graph.outputs, *(i for op in graph.operators for i in op.inputs)])
    made = {i for op in graph.operators for i in op.outputs}
    ops: list[schema.OperatorT] = []
    cast = schema.OperatorCodeT()
    cast.builtinCode = cast.deprecatedBuiltinCode = kinds.CAST
    for op in graph.operators:
        is_view = codes[op.opcodeIndex].builtinCode in (
            kinds.RESHAPE,
            kinds.EXPAND_DIMS,
            kinds.SQUEEZE,
        )
        if is_view and (source := op.inputs[0]) in made and uses[source] > 1:
            twin, copier = copy.copy(graph.tensors[source]), schema.OperatorT()
            copier.opcodeIndex, copier.inputs = len(codes), [source]
            copier.outputs = [len(graph.tensors)]
            twin.name, op.inputs = b"copy_%d" % len(ops), [*copier.outputs, *op.inputs[1:]]
            graph.tensors.append(twin)
            ops.append(copier)
        ops.append(op)
    graph.operators, model.operatorCodes = ops, [*codes, cast]
    return flatbuffer_utils.convert_object_to_bytearray(model)


def tflite(lowered: Frozen, examples: Examples) -> bytes:
    # Where RLlib has switched eager mode off, the converter would leave the signature out.
    with tempfile.TemporaryDirectory() as folder, tf.__internal__.eager_context.eager_mode():
        save({"serving_default": lowered}, folder)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.canonicalizing_inf_as_min_max_float = False  # a mask is the largest float
        try:
            content = _with_own_memory(converter.convert())
        except Exception as error:  # its class is private
            if not (names := re.findall(r"'tf\.(\w+)' op", str(error))):
                raise
            raise NotImplementedError(", ".join(sorted(set(names)))) from error

    try_out(lowered, examples, "TFLite's interpreter", functools.partial(_run_tflite, content))
    return content


def _run_tflite(content: bytes, feeds: Arrays) -> Arrays:
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    (graph,) = model.subgraphs
    drawn = [
        op.outputs[0]
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode == schema.BuiltinOperator.RANDOM_UNIFORM
    ]
    graph.outputs = [*graph.outputs, *drawn]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the interpreter has moved to LiteRT
        interpreter = tf.lite.Interpreter(
            model_content=flatbuffer_utils.convert_object_to_bytearray(model)
        )
    found = interpreter.get_signature_runner()(**feeds)
    return found | ({NOISE: interpreter.get_tensor(int(drawn[0]))} if drawn else {})


def check_onnx_is_installed() -> None:
    for module in ("tf2onnx", "onnxruntime"):
        require(module, "onnx", "Exporting to ONNX")


def _as_where(graph: object, node: Any, *_: object) -> None:
    """tf2onnx would multiply both branches by the condition, which makes NaN of an infinity."""
    node.type = "Where"


def onnx(lowered: Frozen, examples: Examples) -> bytes:
    import onnxruntime
    from onnx import defs, helper
    from tf2onnx import tfonnx

    # Not `tf2onnx.convert`, whose optimisers take many seconds. A runtime has its own.
    graph = tfonnx.process_tf_graph(
        lowered.graph,
        input_names=[x.name for x in lowered.inputs.values()],
        output_names=[x.name for x in lowered.outputs.values()],
        tensors_to_rename={x.name: name for named in lowered for name, x in named.items()},
        opset=_OPSET,
        custom_op_handlers={"SelectV2": (_as_where, [])},
        continue_on_error=True,  # which leaves an unknown op in the graph
    )
    model = graph.make_model("A policy from tf-action-dists", graph_name="policy")
    if unknown := {node.op_type for node in model.graph.node if not defs.has(node.op_type)}:
        raise NotImplementedError(", ".join(sorted(unknown)))
    for each in (*model.graph.input, *model.graph.output):
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    content = model.SerializeToString()

    drawn = [x.output[0] for x in model.graph.node if x.op_type.startswith("RandomUniform")]
    names = {name: name for name in lowered.outputs} | ({NOISE: drawn[0]} if drawn else {})
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, drawn))

    def run(feeds: Arrays) -> Arrays:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        needed = {each.name: feeds[each.name] for each in session.get_inputs()}
        return dict(zip(names, session.run(list(names.values()), needed), strict=True))

    try_out(lowered, examples, "ONNX Runtime", run)
    return content
