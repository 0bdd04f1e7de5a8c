"""The batched sampler, against RLlib's own."""

import logging

import numpy as np
import pytest
import tree
from gymnasium import spaces
from ray.rllib.connectors.action.lambdas import register_lambda_action_connector
from ray.rllib.connectors.agent.lambdas import register_lambda_agent_connector
from ray.rllib.connectors.connector import ConnectorContext

import tf_action_dists as tfad
from tests.rllib.envs import Car, Masked, Wanderer
from tests.rllib.training import built, sampled_envs, small_config

NESTED = spaces.Dict(
    z=spaces.Discrete(3),
    a=spaces.Tuple([spaces.Box(-5, 5, (2,), np.float64), spaces.MultiDiscrete([2, 3])]),
)
FILTER = {"observation_filter": "MeanStdFilter"}
WHOLE = {"batch_mode": "complete_episodes"}
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
PREVIOUS = {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}


def case(algorithm="PPO", framework="tf", env=Wanderer, ours=(), model=(), fields=(), **env_config):
    def make(fast):
        config = small_config(algorithm, framework, env, **env_config).training(gamma=0.9)
        config.update_from_dict({"rollout_fragment_length": 16, **dict(fields)})
        config.model.update(model)
        return tfad.configure(config, fast=fast, **dict(ours))

    return make


def noise():
    return {"exploration": {"move": tfad.OrnsteinUhlenbeck()}, "action_mask": "legal"}


CASES = {
    # A lone leaf takes another way than a nest's, and these have the most to convert.
    **{task: case(task=task) for task in ("uint8 Box", "Box, scalar", "Box, 2-D float64")},
    "tf2": case(framework="tf2", task="Dict, nested", fields=FILTER),
    "whole episodes": case(task="Box, half-bounded", fields=WHOLE | FILTER, sees=NESTED),
    "long episodes": case(
        task="MultiDiscrete, 2-D", ends=0.01, fields=WHOLE, sees=spaces.Discrete(4)
    ),
    "one env": case(task="Discrete, start", fields={"num_envs_per_env_runner": 1, **FILTER}),
    "clipped": case(fields={"normalize_actions": False, "clip_actions": True, "clip_rewards": 0.5}),
    "nests kept": case(
        task="Tuple",
        sees=spaces.Dict(z=spaces.Box(0, 1, (3,)), a=NESTED["a"][0]),
        fields={"_disable_preprocessor_api": True, "_disable_action_flattening": True} | FILTER,
    ),
    "untrained episodes": case(untrained=True),
    "mask": case(env=Masked, stagger=1, ours={"action_mask": "action_mask", "record_parts": True}),
    "noise with a state": case(env=Car, ours=noise()),
    "LSTM": case(task="Tuple", model=LSTM | PREVIOUS),
    "IMPALA": case("IMPALA", task="Discrete", model=LSTM),
    "SAC": case("SAC", "tf2", fields={"n_step": 3, "clip_rewards": True}),
    "DQN": case("DQN", "tf2", task="Discrete", fields={"compress_observations": True}),
    "an env that raises": case(
        raises_at=(11,), fields={"restart_failed_sub_environments": True, **FILTER}
    ),
}


def obstacle(algo):
    return algo.env_runner.input_reader.obstacle


def record(algo, samples=3):
    """All that a user could see of some samples."""
    runner, found = algo.env_runner, {}
    batches = {
        f"{i} {name}": batch
        for i in range(samples)
        for name, batch in runner.sample().as_multi_agent().policy_batches.items()
    }
    for i, batch in batches.items():
        found[i] = dict(batch.decompress_if_needed().items())
        for name in {"eps_id", "unroll_id"} & set(batch):  # only which rows share one matters
            ids = list(dict.fromkeys(x for each in batches.values() for x in each[name]))
            found[i][name] = np.array([ids.index(x) for x in batch[name]], batch[name].dtype)
        found[i]["infos"] = str(list(batch.get("infos", ())))
        found[i]["counts"] = batch.count, batch.num_grad_updates, batch.max_seq_len
    found["received"] = [env.episodes for env in sampled_envs(algo)]
    found["episodes"] = [
        (
            m.episode_length,
            m.episode_reward,
            sorted((m.agent_rewards or {}).items()),
            m.episode_faulty,
        )
        for m in runner.get_metrics()
    ]
    for name, filter_ in runner.get_filters().items():
        stats = getattr(filter_, "moments", [])
        found[name] = [(stat.n, stat.mean, stat.var) for stat in stats]
    return found


def assert_same(ours, theirs):
    ours, theirs = (dict(tree.flatten_with_path(x)) for x in (ours, theirs))
    assert set(ours) == set(theirs)
    for path, x in ours.items():
        y = theirs[path]
        if path[0] == "received" and np.__version__ < "2" and type(y) is np.float64:
            y = np.float32(y)  # RLlib's rescaling widens a scalar, and ours keeps the Box's dtype
        if path[0] == "received" or isinstance(y, np.ndarray):
            assert (type(x), x.dtype, x.shape) == (type(y), y.dtype, y.shape), path
        if np.asarray(y).dtype.kind == "f":
            np.testing.assert_allclose(x, y, 1e-4, 1e-5, err_msg=str(path))
        else:
            np.testing.assert_array_equal(x, y, str(path))


@pytest.mark.parametrize("name", CASES)
def test_batches_actions_metrics_and_filters_equal_rllibs(name):
    with built(CASES[name](True)) as algo:
        ours = record(algo)
        assert obstacle(algo) is None
    with built(CASES[name](False)) as algo:
        assert algo.env_runner.input_reader is algo.env_runner.sampler
        theirs = record(algo)
    assert ours["episodes"]
    assert_same(ours, theirs)


def test_a_restore_in_mid_run_samples_with_the_restored_filter(tmp_path):
    found = []
    for fast in (True, False):
        with built(case(fields=FILTER)(fast)) as algo:
            algo.env_runner.sample()
            algo.save(str(tmp_path / str(fast)))
            saved = algo.env_runner.get_filters()["default_policy"].running_stats.n
            algo.env_runner.sample()
            algo.restore(str(tmp_path / str(fast)))
            assert algo.env_runner.get_filters()["default_policy"].running_stats.n == saved
            envs = sampled_envs(algo)
            sent, first = envs[0].episodes[-1][-1], algo.env_runner.sample()["default_policy"]
            assert np.allclose(np.clip(2 * first["actions"][0], -2, 2), sent, atol=1e-6)
            found.append(record(algo))
    assert_same(*found)


def test_an_env_that_raises_stops_the_sample_and_not_the_runner():
    with built(case(raises_at=(5,))(True)) as algo:
        with pytest.raises(ValueError, match="fell over"):
            algo.env_runner.sample()
        assert algo.env_runner.sample().count == 64


def add_agent_connector(policy):
    doubled = register_lambda_agent_connector("Same", lambda x: x)
    policy.agent_connectors.prepend(doubled(ConnectorContext.from_policy(policy)))


def add_action_connector(policy):
    zeros = register_lambda_action_connector("Zeros", lambda a, *rest: (0 * a, *rest))
    policy.action_connectors.append(zeros(ConnectorContext.from_policy(policy)))


def test_what_the_batched_sampler_cannot_do_gets_rllibs_and_one_line_in_the_log(caplog):
    model = {"use_attention": True, "attention_dim": 4, "max_seq_len": 5}
    with built(case(model=model)(True)) as algo, caplog.at_level(logging.INFO):
        assert [algo.env_runner.sample().count for _ in range(2)] == [64, 64]
    (line,) = [r.getMessage() for r in caplog.records if r.name.startswith("tf_action_dists")]
    assert "view requirement" in line


@pytest.mark.parametrize("add", [add_agent_connector, add_action_connector])
def test_a_connector_added_in_mid_run_is_used(add):
    with built(case()(True)) as algo:
        algo.env_runner.sample()
        add(algo.get_policy())
        assert algo.env_runner.sample().count == 64
        assert "custom connectors" in obstacle(algo)
        last = next(filter(None, reversed(sampled_envs(algo)[0].episodes)))[-1]
        assert last.any() == (add is add_agent_connector)


def test_memory_does_not_grow_with_the_steps():
    with built(case()(True)) as algo:
        sizes = []
        for _ in range(30):
            algo.env_runner.sample()
            sizes.append(algo.env_runner.input_reader.rollout.table.capacity)
    assert max(sizes) <= 64
