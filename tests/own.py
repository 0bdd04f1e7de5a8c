"""Distributions as a user would write them."""

import dataclasses

import numpy as np
import tensorflow as tf
from ray.rllib.models.tf import tf_action_dist as stock

import tf_action_dists as tfad


@tfad.register_family("logistic")
@dataclasses.dataclass(frozen=True)
class Logistic(tfad.Family):
    """Inputs are [centres, log_scales]. It leaves entropy and KL to be estimated."""

    stretch: float = 1.0

    @property
    def width(self):
        return 2 * self.size

    @property
    def log_stds(self):
        return range(self.size, self.width)

    def check(self):
        if self.stretch <= 0:
            raise ValueError("Its stretch must be positive.")

    def prepare(self, inputs):
        centre, log_scale = tf.split(inputs, 2, 1)
        return centre, self.stretch * tf.exp(log_scale)

    def sample(self, p, seed):
        u = tf.random.stateless_uniform(tf.shape(p[0]), seed, 1e-7, 1, p[0].dtype)
        return p[0] + p[1] * tf.math.log(u / (1 - u))

    def mode(self, p):
        return p[0]

    def logp(self, p, x):
        z = (x - p[0]) / p[1]
        return tf.math.log_sigmoid(z) + tf.math.log_sigmoid(-z) - tf.math.log(p[1])


class Squashed(tfad.Family):
    """tanh of normals, on [-1, 1]."""

    bounded = True

    @property
    def width(self):
        return 2 * self.size

    def prepare(self, inputs):
        mean, log_std = tf.split(inputs, 2, 1)
        return mean, tf.exp(tf.clip_by_value(log_std, -5, 1))

    def sample(self, p, seed):
        return tf.tanh(p[0] + p[1] * tf.random.stateless_normal(tf.shape(p[0]), seed))

    def mode(self, p):
        return tf.tanh(p[0])

    def logp(self, p, x):
        x = tf.clip_by_value(x, -0.99999, 0.99999)
        z = (tf.atanh(x) - p[0]) / p[1]
        return -z * z / 2 - tf.math.log(np.sqrt(2 * np.pi) * p[1] * (1 - x * x))


class Softmax(tfad.Family):
    kinds, has_logits = ("discrete",), True

    @property
    def width(self):
        return int(self.space.n)

    def prepare(self, inputs):
        return tf.nn.log_softmax(inputs)

    def sample(self, p, seed):
        return tf.random.stateless_categorical(p, 1, seed)

    def mode(self, p):
        return tf.argmax(p, 1)[:, None]

    def logp(self, p, x):
        return tf.gather(p, x[:, 0], batch_dims=1)


class Laplace(stock.TFActionDistribution):
    """In RLlib's style. It notes the spaces that it is shown."""

    shown = ()

    def __init__(self, inputs, model):
        self.centre, self.log_scale = tf.split(inputs, 2, 1)
        Laplace.shown += (model.action_space,)
        super().__init__(inputs, model)

    def _build_sample_op(self):
        u = tf.random.uniform(tf.shape(self.centre), 1e-7, 1)
        noise = tf.sign(0.5 - u) * tf.math.log(2 * tf.minimum(u, 1 - u))
        return self.centre + tf.exp(self.log_scale) * noise

    def deterministic_sample(self):
        return self.centre

    def logp(self, x):
        z = tf.abs(x - self.centre) / tf.exp(self.log_scale)
        return tf.reduce_sum(-z - self.log_scale - np.log(2), 1)

    def entropy(self):
        return tf.reduce_sum(1 + np.log(2) + self.log_scale, 1)

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        Laplace.shown += (action_space,)
        return np.prod(action_space.shape, dtype=int) * 2
