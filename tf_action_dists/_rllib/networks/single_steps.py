"""Run a model's recurrent layers without a loop, which neither TFLite nor ONNX files take."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from ..hooks import wrapped
from ..types import ModelV2, Nest, Stock, Tree


def _recurrent_layers(model: ModelV2) -> Iterator[tf.keras.layers.RNN]:
    for part in vars(model).values():
        for layer in (part, *part.submodules) if isinstance(part, tf.Module) else ():
            if isinstance(layer, tf.keras.layers.RNN):
                yield layer


@contextlib.contextmanager
def single_steps(model: ModelV2, states: Sequence[tf.Tensor]) -> Iterator[None]:
    """A Keras layer that starts from the policy's state runs over time, and so for one step."""

    def step_of(layer: tf.keras.layers.RNN) -> Stock:
        def call(loop: Stock, inputs: Nest, *args: object, **kwargs: Tree) -> Tree:
            x, *first = tf.nest.flatten([inputs, kwargs.get("initial_state") or []])
            is_over_time = first and all(any(s is own for own in states) for s in first)
            if not (is_over_time and layer.return_state) or layer.time_major:
                return loop(inputs, *args, **kwargs)
            out, after = layer.cell(x[:, 0], first, training=False)
            return [out[:, None] if layer.return_sequences else out, *tf.nest.flatten(after)]

        return call

    with contextlib.ExitStack() as stack:
        for layer in set(_recurrent_layers(model)):
            stack.enter_context(wrapped(layer, "call", step_of(layer)))
        yield
