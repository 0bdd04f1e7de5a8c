"""An exported file as a function of NumPy arrays, in the runtime that its users have."""

import numpy as np
import tensorflow as tf


def tflite(content):
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=content).get_signature_runner()
    return run, {name: (x["dtype"], x["shape"][1:]) for name, x in run.get_input_details().items()}


def onnx(content):
    import onnxruntime

    session = onnxruntime.InferenceSession(content)
    names = [x.name for x in session.get_outputs()]
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    inputs = {x.name: (types[x.type], x.shape[1:]) for x in session.get_inputs()}
    return lambda **feeds: dict(zip(names, session.run(None, feeds), strict=True)), inputs


def savedmodel(path):
    model = tf.saved_model.load(str(path))
    signature = model.signatures["serving_default"]

    def run(keep=model, **feeds):
        return {
            k: v.numpy()
            for k, v in signature(**{k: tf.constant(v) for k, v in feeds.items()}).items()
        }

    specs = signature.structured_input_signature[1]
    return run, {k: (v.dtype.as_numpy_dtype, v.shape[1:]) for k, v in specs.items()}


def opened(format, source):
    """It casts its inputs to the file's types. A state that is left out is zero."""
    content = source if format == "savedmodel" or isinstance(source, bytes) else source.read_bytes()
    run, inputs = globals()[format](content)

    def call(**feeds):
        rows = len(next(iter(feeds.values())))
        zeros = {k: np.zeros([rows, *shape]) for k, (_, shape) in inputs.items() if "state" in k}
        return run(**{k: np.asarray(v, inputs[k][0]) for k, v in (zeros | feeds).items()})

    return call
