"""A lowered graph as the bytes of a TFLite or an ONNX file. NotImplementedError names ops."""

from __future__ import annotations

import collections
import copy
import re
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from .._extras import require
from .frozen import Frozen, save, tf1

Arrays = dict[str, np.ndarray]
_OPSET = 17


def _try_out(lowered: Frozen, runtime: str, run: Callable[[Arrays], Arrays]) -> None:
    """A file that converts may still lack a kernel for some type or shape, or compute wrongly."""
    rng, feeds = np.random.default_rng(0), {}
    for name, x in lowered.inputs.items():
        values = rng.normal(size=[8, *x.shape[1:]]) * x.dtype.is_floating
        feeds[name] = values.astype(x.dtype.as_numpy_dtype)
    try:
        found = run(feeds)
    except Exception as error:  # the runtimes' classes have no common base
        raise NotImplementedError(f"what {runtime} refuses ({error})") from error
    if any(op.type == "RandomUniform" for op in lowered.graph.get_operations()):
        return
    with tf1.Session(graph=lowered.graph) as session:
        expected = session.run(lowered.outputs, {lowered.inputs[k]: x for k, x in feeds.items()})
    for name, value in expected.items():
        agree = np.isclose(found[name], value, 0.01, 0.01, equal_nan=True).reshape(8, -1).all(1)
        # A few rows may be ties, and a narrow density magnifies rounding.
        if agree.sum() < 6 and name != "logp":
            raise ValueError(f"{runtime} computes another {name} than TensorFlow. Use savedmodel.")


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


def tflite(lowered: Frozen) -> bytes:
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

    def run(feeds: Arrays) -> Arrays:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the interpreter has moved to LiteRT
            return tf.lite.Interpreter(model_content=content).get_signature_runner()(**feeds)

    _try_out(lowered, "TFLite's interpreter", run)
    return content


def check_onnx_is_installed() -> None:
    for module in ("tf2onnx", "onnxruntime"):
        require(module, "onnx", "Exporting to ONNX")


def _as_where(graph: object, node: Any, *_: object) -> None:
    """tf2onnx would multiply both branches by the condition, which makes NaN of an infinity."""
    node.type = "Where"


def onnx(lowered: Frozen) -> bytes:
    import onnxruntime
    from onnx import defs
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

    def run(feeds: Arrays) -> Arrays:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        needed = {each.name: feeds[each.name] for each in session.get_inputs()}
        return dict(zip(lowered.outputs, session.run(list(lowered.outputs), needed), strict=True))

    _try_out(lowered, "ONNX Runtime", run)
    return content
