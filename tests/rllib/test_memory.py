"""What has been stopped is freed."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tf_action_dists as tfad
from tests.rllib.envs import Masked
from tests.rllib.training import built, first_update, small_config

HEAD = tfad.ActionHead(spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]), ("beta", None))


def survivors(references):
    for _ in range(3):  # A graph frees its functions only once it has been collected itself.
        gc.collect()
    return [each() for each in references if each() is not None]


def test_a_heads_graphs_are_freed_and_keep_their_gradients_until_then(tmp_path):
    def score(x):
        d = HEAD(x, seed=0)
        return d.logp(d.sample()) + d.entropy()

    def slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return tape.gradient(value, x)

    with tf.Graph().as_default() as graph:
        score(tf.zeros([1, HEAD.width]))
    module, x = tf.Module(), tf.constant(np.float32([np.linspace(-1, 1, HEAD.width)]))
    module.score = tf.function(score, [tf.TensorSpec([1, HEAD.width])], autograph=False)
    references = [weakref.ref(graph), weakref.ref(module.score.get_concrete_function().graph)]
    del graph
    assert len(survivors(references)) == 1
    assert_allclose(slope(module.score, x), slope(score, x), atol=1e-5)
    tf.saved_model.save(module, str(tmp_path))
    assert_allclose(slope(tf.saved_model.load(str(tmp_path)).score, x), slope(score, x), atol=1e-5)
    del module
    assert not survivors(references)


@pytest.mark.parametrize(
    ("algorithm", "framework"), [("PPO", "tf"), ("PPO", "tf2"), ("SAC", "tf"), ("APPO", "tf")]
)
def test_a_stopped_algorithm_and_a_loaded_policy_are_freed(algorithm, framework, tmp_path):
    def references_to(policy):
        owned = [policy, policy.model, *[policy.get_session() and policy.get_session().graph]]
        return [weakref.ref(each) for each in owned if each is not None]

    config = tfad.configure(
        small_config(algorithm, framework, Masked), action_mask="action_mask", diagnose=True
    )
    with built(config) as algo:
        first_update(algo)
        algo.save(str(tmp_path))
        references = references_to(algo.get_policy())
    del algo
    references += references_to(tfad.load_policy(tmp_path)._policy)
    assert not survivors(references)
