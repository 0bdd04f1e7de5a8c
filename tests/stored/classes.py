"""Classes from `distribution_for`, which a checkpoint holds whole if a user's model refers to one.

Run this file as `write.py` says, to store them and what they compute.
"""

import lzma
import pathlib
import sys

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from ray import cloudpickle

import tf_action_dists as tfad
from tests.own import Laplace

PATH = pathlib.Path(__file__).with_name(f"classes-python-3.{sys.version_info.minor}.pkl.xz")


def results(cls):
    x = np.random.default_rng(0).normal(size=(3, cls.required_model_output_shape(None, {})))
    d = cls(np.float32(x))
    found = [d.deterministic_sample(), d.logp(d.deterministic_sample())]
    return np.hstack([np.ravel(x) for x in tf.nest.flatten(found)])


if __name__ == "__main__":
    box = spaces.Box(2, 5, (2,))
    nest = spaces.Dict(a=spaces.Discrete(3), b=box, c=box, d=box, e=box)
    classes = [
        tfad.distribution_for(box, "beta"),
        tfad.distribution_for(box, "von_mises"),
        tfad.distribution_for(nest, {"c": "logistic", "d": Laplace}, temperature=2.0),
        tfad.distribution_for(nest, given={"b": "a"}),
    ]
    PATH.write_bytes(lzma.compress(cloudpickle.dumps([(cls, results(cls)) for cls in classes])))
