"""The cheaper calls of a policy, and XLA."""

import numpy as np
import pytest
import tensorflow as tf
import tree
from numpy.testing import assert_allclose
from ray.rllib.execution.rollout_ops import standardize_fields
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.policy.sample_batch import SampleBatch, convert_ma_batch_to_sample_batch
from ray.rllib.utils.metrics.learner_info import LearnerInfoBuilder
from scipy import stats as scipy_stats

import tf_action_dists as tfad
from tests.distributions.cases import subsets
from tests.rllib.training import built, learn, small_config
from tf_action_dists._calls import program
from tf_action_dists._calls.session import QuickRun
from tf_action_dists._calls.xla import Compiler
from tf_action_dists._numerics import counts
from tf_action_dists._rllib import epochs

tf1 = tf.compat.v1


@pytest.fixture(autouse=True)
def _compile_at_once(_ray, monkeypatch):
    monkeypatch.setattr(program, "CALLS_BEFORE_COMPILING", 2)


def configured(framework="tf", algorithm="PPO", task="Tuple", dist="auto", **options):
    return tfad.configure(small_config(algorithm, framework, task=task), dist, **options)


def outcomes(algo):
    return algo.get_policy()._compiler.outcomes


def act(policy, rows):
    obs = np.ones((rows, 2), np.float32)
    return policy.compute_actions_from_input_dict(SampleBatch(obs=obs))


def test_compiled_updates_and_epochs_equal_rllibs_own(framework, monkeypatch):
    def config(**settings):
        return configured(framework, **settings).training(train_batch_size=200, num_epochs=2)

    with built(config()) as ours, built(config(fast=False)) as plain:
        batch = convert_ma_batch_to_sample_batch(plain.env_runner.sample())
        plain.set_weights(ours.get_weights())
        fast, stock = ours.get_policy(), plain.get_policy()
        found = [[p.learn_on_batch(batch.copy()) for _ in range(4)] for p in (fast, stock)]

        rows = epochs.minibatch_rows(200, 64, 2, shuffles=True)
        monkeypatch.setattr(epochs, "minibatch_rows", lambda *args, **kwargs: rows)
        monkeypatch.setattr(ours.env_runner, "sample", batch.copy)
        found[0] += [ours.train()["info"]["learner"]["default_policy"], fast.get_weights()]
        batch, builder = standardize_fields(batch, ["advantages"]), LearnerInfoBuilder()
        for index in rows:
            columns = {key: x[index] for key, x in dict.items(batch) if key != "infos"}
            builder.add_learn_on_batch_results(stock.learn_on_batch(SampleBatch(columns)))
        found[1] += [builder.finalize()["default_policy"], stock.get_weights()]
        assert (outcomes(ours).count("compiled"), outcomes(plain)) == (2, [])
        assert fast.num_grad_updates == 10 and ours._counters["num_env_steps_trained"] == 200
    tree.map_structure(lambda x, y: np.testing.assert_allclose(x, y, 2e-3, 2e-4), *found)


def test_a_seeded_run_repeats_and_learns():
    found = []
    for _ in range(2):
        with built(configured()) as algo:
            returns = [algo.train()["env_runners"]["episode_return_mean"] for _ in range(8)]
            assert returns[-1] > returns[0] + 0.5
            assert outcomes(algo).count("compiled") >= 2
            found.append(tree.flatten(algo.get_weights()))
    np.testing.assert_equal(*found)


def test_compiled_draws_follow_the_distribution(framework):
    with built(configured(framework)) as algo:
        calls = [act(algo.get_policy(), 200) for _ in range(13)][3:]
        assert outcomes(algo) == ["compiled"]
    x, index = (np.concatenate([call[0][i] for call in calls]).ravel() for i in range(2))
    inputs = calls[0][2]["action_dist_inputs"][0]
    normal = scipy_stats.norm(inputs[0], np.exp(inputs[1]))
    probs = np.exp(inputs[2:]) / np.exp(inputs[2:]).sum()
    assert len(set(x)) > 1990
    assert scipy_stats.kstest(x, normal.cdf).pvalue > 1e-3
    np.testing.assert_allclose(np.bincount(index - 1) / 2000, probs, atol=0.04)
    logp = np.concatenate([call[2]["action_logp"] for call in calls])
    np.testing.assert_allclose(logp, normal.logpdf(x) + np.log(probs[index - 1]), atol=1e-3)


def test_batches_of_many_sizes_compile_only_a_few_times(framework, monkeypatch):
    monkeypatch.setattr(program, "MOST_SHAPES", 2)
    with built(configured(framework, task="Box")) as algo:
        for rows in [*range(1, 9)] * 4:
            assert len(act(algo.get_policy(), rows)[0]) == rows
        assert outcomes(algo) == ["compiled"] * 2


def test_validation_keeps_its_checks(framework):
    with built(configured(framework, validate=True)) as algo:
        policy = algo.get_policy()
        for _ in range(5):
            act(policy, 3)
        assert outcomes(algo) == ["not compiled: it has the op Assert"]
        with pytest.raises(tf.errors.InvalidArgumentError, match="the inputs hold NaN"):
            policy.compute_actions_from_input_dict(SampleBatch(obs=np.full((3, 2), np.nan, "f")))


@pytest.mark.parametrize(
    ("most_terms", "outcome"), [(16, "compiled"), (1, "not compiled: XLA would slow it down")]
)
def test_a_subset_is_compiled_unless_its_sums_are_long(most_terms, outcome, monkeypatch):
    monkeypatch.setattr(counts, "_MOST_TERMS", most_terms)
    with built(configured("tf2", task="MultiBinary", dist="subset", k=2)) as algo:
        for _ in range(5):
            bits, _, extra = act(algo.get_policy(), 3)
        assert outcomes(algo) == [outcome]
    oracle = subsets(2)(extra["action_dist_inputs"][0].astype(float))
    assert_allclose(extra["action_logp"], list(map(oracle.logp, bits)), atol=1e-5)


class WithStrings(FullyConnectedNetwork):
    def forward(self, input_dict, state, seq_lens):
        text = tf.strings.as_string(input_dict["obs_flat"])
        return super().forward({"obs_flat": tf.strings.to_number(text)}, state, seq_lens)


def test_a_model_that_xla_cannot_compile_still_learns(framework):
    ModelCatalog.register_custom_model("with_strings", WithStrings)
    config = small_config("PPO", framework, task="Discrete")
    config.model["custom_model"] = "with_strings"
    with built(tfad.configure(config)) as algo:
        learn(algo)
        assert outcomes(algo) and "compiled" not in outcomes(algo)


@pytest.mark.parametrize(
    ("algorithm", "framework", "task"),
    [("SAC", "tf", "Box"), ("DQN", "tf2", "Discrete")],
)
def test_other_algorithms_learn_compiled_and_restore(algorithm, framework, task, tmp_path):
    with built(configured(framework, algorithm, task)) as algo:
        learn(algo)
        assert "compiled" in outcomes(algo)
        algo.save(str(tmp_path))
        algo.get_policy().export_model(str(tmp_path / "model"))
        algo.restore(str(tmp_path))
        learn(algo)


def test_the_users_session_settings_are_kept():
    config = configured()
    config.local_tf_session_args["inter_op_parallelism_threads"] = 3
    config.tf_session_args["graph_options"] = {"optimizer_options": {"global_jit_level": -1}}
    with built(config) as algo:
        algo.train()
        session = algo.get_policy().get_session()
        assert session._config.inter_op_parallelism_threads == 3
        assert (session.run.inline, outcomes(algo)) == (False, [])


def test_a_tensorflow_without_the_private_call_uses_the_public_one(monkeypatch):
    monkeypatch.delattr(tf1.Session.__base__, "_make_callable_from_options")
    with built(configured(task="Discrete")) as algo:
        learn(algo)
        assert "run" not in vars(algo.get_policy().get_session())


def many_ops(x):
    for i in range(40):
        x = tf.sin(x) + i
    return x


@pytest.mark.parametrize(
    ("function", "outcome"),
    [
        (lambda x: x, "compiled"),
        (lambda x: tf.boolean_mask(x, x > 2), "not compiled: it has the op Where"),
        (lambda x: tf.ones([tf.cast(x[0], tf.int32)]), "not compiled: a shape in Fill"),
        (lambda x: x * tf.Variable(tf.ones([100, 100]))[0, 0], "not compiled: it is large"),
        (lambda x: tf.nn.conv1d(x[None, :, None], tf.ones([1, 1, 1]), 1, "SAME"), "not compiled"),
    ],
)
def test_a_session_gives_what_run_would(function, outcome, monkeypatch):
    monkeypatch.setattr(program, "_MOST_WORK", 10**4)
    with tf.Graph().as_default(), tf1.Session() as session:
        x, compiler = tf1.placeholder(tf.float32, [None]), Compiler("p", is_allowed=True)
        y = many_ops(function(x))
        session.run(tf1.global_variables_initializer())
        run, fetches = QuickRun(session, compiler, inline=True), {"y": [y, y], "op": (y.op,)}
        for i in range(5):
            feeds = {x: [i, 2, 3]}
            ours, theirs = run(fetches, feeds), session.run(fetches, feeds)
            np.testing.assert_allclose(ours["y"], theirs["y"], 1e-4)
            assert ours["op"] == theirs["op"] == (None,)
        with pytest.raises(ValueError, match="Cannot feed value of shape"):
            run(fetches, {x: [[1.0]]})
    assert [found.startswith(outcome) for found in compiler.outcomes] == [True]
