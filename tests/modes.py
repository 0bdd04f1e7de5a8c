"""Run a function of tensors in each of TensorFlow's execution modes, and get NumPy back."""

import numpy as np
import tensorflow as tf
import tree

MODES = ["eager", "function", "graph"]


def run(mode, function, *arrays, autograph=False):
    """Outside eager mode and XLA, the first axis of every argument has an unknown size."""
    arrays = [np.asarray(a) for a in arrays]
    shapes = [[None, *a.shape[1:]][: a.ndim] for a in arrays]
    if mode == "graph":
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            holders = [
                tf.compat.v1.placeholder(a.dtype, s) for a, s in zip(arrays, shapes, strict=True)
            ]
            return session.run(function(*holders), dict(zip(holders, arrays, strict=True)))
    if mode == "function":
        specs = [tf.TensorSpec(s, a.dtype) for a, s in zip(arrays, shapes, strict=True)]
        function = tf.function(function, input_signature=specs, autograph=autograph)
    elif mode == "xla":
        function = tf.function(function, jit_compile=True, autograph=autograph)
    return tree.map_structure(np.asarray, function(*map(tf.constant, arrays)))


def with_gradient(function, x):
    """`function(x)` and the gradient of its sum."""
    if not tf.executing_eagerly() and not tf.inside_function():
        value = function(x)
        return value, tf.convert_to_tensor(tf.gradients(value, x, unconnected_gradients="zero")[0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = function(x)
    return value, tf.convert_to_tensor(tape.gradient(value, x, unconnected_gradients="zero"))


def f32(*rows):
    return np.array(rows, np.float32)
