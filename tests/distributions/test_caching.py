import gc
import weakref
from unittest import mock

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tf_action_dists as tfad


def test_new_sizes_temperatures_and_equal_spaces_trace_nothing(monkeypatch):
    def use(rows):
        x = tf.zeros([rows, 4])
        for d in (
            tfad.Categorical(x, None, 1 + 1 / rows, seed=rows),
            tfad.Beta(x, None, np.zeros(2), np.ones(2)),
            tfad.MultiCategorical(x, action_space=spaces.MultiDiscrete([2, 2])),
        ):
            d.logp(d.sample()), d.entropy(), d.kl(d)

    use(1)
    monkeypatch.setattr(tf, "function", mock.Mock(wraps=tf.function))
    for rows in range(2, 30):
        use(rows)
    tf.function.assert_not_called()


def test_nothing_keeps_a_distribution_or_its_inputs_alive():
    x = tf.zeros([3, 4])
    d = tfad.DiagGaussian(x)
    d.logp(d.sample())
    references = [weakref.ref(d), weakref.ref(x)]
    del d, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_hundreds_of_leaves_with_their_own_bounds_are_traced_once(monkeypatch):
    space = spaces.Tuple([spaces.Box(0, n, (1,)) for n in range(1, 271)])
    cls, x = tfad.distribution_for(space, "deterministic"), tf.zeros([1, 270])
    cls(x).deterministic_sample()
    monkeypatch.setattr(tf, "function", None)  # so tracing again would raise
    assert len(cls(x).deterministic_sample()) == 270
