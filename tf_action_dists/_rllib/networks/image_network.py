"""A network for observations that hold images of any size. Checkpoints depend on its layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import gymnasium as gym
import tensorflow as tf
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.models.utils import get_activation_fn

from ... import _spaces
from ..._agent import images
from ..observation_spaces import original
from ..patches.dense_network import as_columns, width_of
from ..types import Config, Nest, SampleBatch, Space, Tree

_FEATURES = 256  # This many sum up an image, or join several parts.
_LONGEST_SIDE = 8  # Convolutions shrink an image until no side is longer.


def _image_flags(model_config: Config, space: Space) -> list[bool]:
    return images.among(space, any_grid=bool(model_config.get("conv_filters")))


def suits(model_config: Config, obs_space: Space | None) -> bool:
    is_free = obs_space is not None and model_config.get("custom_model") in (None, ImageNetwork)
    return is_free and any(_image_flags(model_config, original(obs_space)))


def _channels_last(shape: tuple[int, ...]) -> tuple[list[int], tuple[int, int, int]]:
    """The axes with height and width first, and the shape once all channels are joined."""
    height, width = images.spatial_axes(shape)
    rest = [axis for axis in range(len(shape)) if axis not in (height, width)]
    return [height, width, *rest], (shape[height], shape[width], math.prod(shape[a] for a in rest))


def _convolutions(sides: Sequence[int]) -> Iterator[tuple[int, Sequence[int], Sequence[int]]]:
    """The filters, kernel and strides of each layer. There are at least two."""
    depth = 0
    while depth < 2 or max(sides) > _LONGEST_SIDE:
        strides = [4 if n >= 36 and not depth else 2 if n > _LONGEST_SIDE else 1 for n in sides]
        yield 32 if depth else 16, [max(2 * stride, 3) for stride in strides], strides
        sides, depth = (
            [-(-n // stride) for n, stride in zip(sides, strides, strict=True)],
            depth + 1,
        )


def _dense(
    x: tf.Tensor, size: int, activation: str | None, name: str, gain: float = 2**0.5
) -> tf.Tensor:
    initializer = tf.keras.initializers.Orthogonal(gain)
    function = get_activation_fn(activation)
    return tf.keras.layers.Dense(size, function, kernel_initializer=initializer, name=name)(x)


def _image_features(x: tf.Tensor, config: Config, name: str) -> tf.Tensor:
    """A user's `conv_filters` mean what they mean in RLlib, but may end at any size."""
    given, activation = config.get("conv_filters"), config.get("conv_activation", "relu")
    layers = given or list(_convolutions(x.shape.as_list()[1:3]))
    for i, (filters, kernel, strides) in enumerate(layers, 1):
        x = tf.keras.layers.Conv2D(
            filters,
            kernel,
            strides,
            "valid" if given and i == len(layers) else "same",
            activation=get_activation_fn(activation),
            kernel_initializer=tf.keras.initializers.Orthogonal(2**0.5),
            name=f"{name}_conv_{i}",
        )(x)
    x = tf.keras.layers.Flatten()(x)
    return x if given else _dense(x, _FEATURES, activation, f"{name}_features")


def feature_model(image: gym.spaces.Box, config: Config, name: str) -> tf.keras.Model:
    """It takes what `scaled` gives."""
    inputs = tf.keras.Input(_channels_last(image.shape)[1])
    return tf.keras.Model(inputs, _image_features(inputs, config, name))


def _features(inputs: Sequence[tf.Tensor], config: Config, name: str) -> tf.Tensor:
    found = []
    for i, x in enumerate(inputs):
        if x.shape.rank == 4:
            x = _image_features(x, config, f"{name}_image_{i}")
        else:
            for depth, size in enumerate(config["fcnet_hiddens"], 1):
                x = _dense(x, size, config["fcnet_activation"], f"{name}_fc_{depth}", 1.0)
        found.append(x)
    x = tf.keras.layers.Concatenate()(found) if len(found) > 1 else found[0]
    # Without a layer that joins them, no part could change what another part means.
    sizes = config.get("post_fcnet_hiddens") or [_FEATURES] * (len(found) > 1)
    for depth, size in enumerate(sizes, 1):
        x = _dense(x, size, config.get("post_fcnet_activation") or "relu", f"{name}_post_{depth}")
    return x


class ImageNetwork(TFModelV2):
    """It scales each image by its bounds and convolves it. The other parts share dense layers."""

    def __init__(
        self,
        obs_space: Space,
        action_space: Space,
        num_outputs: int | None,
        config: Config,
        name: str,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, config, name)
        self.obs_space = space = original(obs_space)  # Given a Box, SAC would join a nest's parts.
        self._are_images = _image_flags(config, space)
        pairs = list(zip((part for _, part in _spaces.walk(space)), self._are_images, strict=True))
        shapes: list[tuple[int, ...]] = [
            _channels_last(part.shape or ())[1] for part, is_image in pairs if is_image
        ]
        if width := sum(width_of(part) for part, is_image in pairs if not is_image):
            shapes.append((width,))
        inputs = [tf.keras.Input(shape) for shape in shapes]
        outputs = features = _features(inputs, config, "policy")
        if not num_outputs:
            self.num_outputs = features.shape.as_list()[1]
        elif config.get("no_final_linear"):
            outputs = _dense(features, num_outputs, "relu", "fc_out")
        else:
            outputs = _dense(features, num_outputs, None, "fc_out", 0.01)
        if num_outputs and not config.get("vf_share_layers", True):
            features = _features(inputs, config, "value")
        self.base_model = tf.keras.Model(
            inputs, [outputs, _dense(features, 1, None, "value_out", 0.01)]
        )

    def forward(self, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Tree:
        parts = (part for _, part in _spaces.walk(self.obs_space))
        values = _spaces.unpack(self.obs_space, input_dict[SampleBatch.OBS], "observation")
        pictures, columns = [], []
        for part, x, is_image in zip(parts, values, self._are_images, strict=True):
            if is_image and isinstance(part, gym.spaces.Box):
                pictures.append(scaled(part, x))
            else:
                columns.append(as_columns(part, x))
        vector = [tf.concat(columns, 1)] if columns else []
        outputs, self._value_out = self.base_model(pictures + vector)
        return outputs, state

    def value_function(self) -> tf.Tensor:
        return tf.reshape(self._value_out, [-1])


def scaled(image: gym.spaces.Box, x: tf.Tensor) -> tf.Tensor:
    order, shape = _channels_last(image.shape)
    x = tf.reshape(x, [-1, *image.shape])
    if order != sorted(order):
        x = tf.transpose(x, [0, *(axis + 1 for axis in order)])
    x = tf.cast(tf.reshape(x, [-1, *shape]), tf.float32)
    if images.may_hold_codes(image):  # A logarithm keeps small codes apart, and bytes within 1.
        return tf.math.log(tf.maximum(x, 0.0) + 1.0) * (1 / math.log(256))
    return x * (1 / images.brightest(image))
