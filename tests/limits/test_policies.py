"""Limits in RLlib's algorithms, loaded policies, exports and clones. The envs check each action."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tf_action_dists as tfad
from tests.limits.envs import LIMITED, Depots, Moves, Plant, Ramped
from tests.rllib.training import (
    built,
    first_update,
    sampled_envs,
    small_config,
    stats,
    vtrace_log_rhos,
)
from tests.runtimes import opened
from tf_action_dists.demonstrations import record_demonstrations, score_demonstrations

pytestmark = pytest.mark.usefixtures("ray_started", "untraced_kernels")
FLOATS = {**LIMITED, "dist": {"cash": LIMITED["dist"]["cash"]}}


def sample(algo):
    return algo.env_runner.sample()["default_policy"]


def play(env, act, steps=8):
    obs, info = env.reset(seed=5)
    for _ in range(steps):
        obs, _, _, _, info = env.step(act(obs, info))


def test_ppo_acts_learns_loads_and_exports_within_its_limits(tmp_path):
    config = small_config("PPO", env=Plant).env_runners(observation_filter="MeanStdFilter")
    rules = {"given": {"order": "tool"}, "only_if": {"power/1": {"tool": [0, 1]}}}
    with built(tfad.configure(config, **LIMITED, **rules, diagnose=True)) as algo:
        policy, batch = algo.get_policy(), sample(algo)
        logp = policy.compute_log_likelihoods(batch["actions"], batch["obs"])
        assert_allclose(logp, batch["action_logp"], 1e-4, 1e-3)
        assert np.abs(batch["obs"]).max() < 10  # The network sees no raw kilowatts.
        result = algo.train()
        assert 0 < stats(result)["kl"] < 1
        assert np.isfinite(result["diagnosis"]["default_policy"]["leaves"]["power"]["spread"])
        play(Plant({}), lambda obs, info: algo.compute_single_action(obs, info=info))
        algo.save(str(tmp_path / "run"))
    loaded = tfad.load_policy(tmp_path / "run")
    play(Plant({}), lambda obs, x: loaded(obs, x["legal"], bounds=x["limits"], total=x["money"]))
    obs, info = Plant({}).reset(seed=0)
    with pytest.raises(ValueError, match="trained with the bounds 'limits'"):
        loaded(obs, info["legal"], total=1)
    with pytest.raises(ValueError, match=r"at 'power' .* element 1 has low=7 and high=2"):
        loaded(obs, info["legal"], bounds={"power": ([0, 7], 2)}, total=1)

    tfad.export_policy(loaded, tmp_path / "model", format="onnx", explore=True)
    model = opened("onnx", tmp_path / "model")

    def exported(obs, info):
        feeds = {f"limits_{k}": np.broadcast_arrays(*x) for k, x in info["limits"].items()}
        feeds |= {f"legal_{k}": x for k, x in info["legal"].items()}
        feeds |= {"money": [info["money"]], "observation": obs}
        found = model(**{name: [x] for name, x in feeds.items()})
        return {key: found[f"action_{key}"][0] for key in Plant({}).leaves}

    play(Plant({}), exported)


def test_vtrace_sees_the_limits_of_a_recurrent_policy():
    config = small_config("IMPALA", "tf2", Plant, source="observation").framework(
        eager_tracing=False
    )
    config.model |= {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 16}
    with built(tfad.configure(config, **LIMITED)) as algo:
        rhos = vtrace_log_rhos(algo.get_policy(), sample(algo))
        assert_allclose(rhos, 0, atol=2e-3)


def test_appo_with_one_leaf_and_noise():
    class Units(Plant):
        def __init__(self, config):
            super().__init__({"leaves": ["power"], "source": "method"})
            self.action_space = self.action_space["power"]
            self.limits = lambda: self.now["limits"]["power"]

        def check(self, action):
            low, high = self.limits()
            assert ((low <= action["power"]) & (action["power"] <= high)).all()

        def step(self, action):
            return super().step({"power": action})

    config = small_config("APPO", env=Units).training(use_kl_loss=True)
    noise = tfad.ColoredNoise(random_steps=40)
    with built(tfad.configure(config, action_bounds="limits", exploration=noise)) as algo:
        assert np.isfinite(stats(first_update(algo))["policy_loss"])
        assert len(sampled_envs(algo)[0].actions) >= 16


def test_sac_follows_the_limits_of_the_next_state():
    config = small_config("SAC", env=Plant, leaves=["cash", "power"]).training(gamma=0.9)
    settings = {**FLOATS, "action_mask": None, "exploration": {"power": tfad.GaussianNoise(50.0)}}
    with built(tfad.configure(config, **settings)) as algo:
        assert np.isfinite(stats(first_update(algo))["critic_loss"])
        policy, batch = algo.get_policy(), sample(algo)
        limits = policy.agent.limits.columns[1]

        def errors(next_obs):
            given = batch["obs"], batch["actions"], batch["rewards"], next_obs, batch["terminateds"]
            return policy.compute_td_error(*given, np.ones(len(batch)))

        # The mean target of a leaf is the mean log volume of its rows, less a constant each.
        spans = 512 * (batch["obs"][:, limits.high] - batch["obs"][:, limits.low])
        target = np.where(spans > 0, np.log(np.maximum(spans, 1e-9) / 2) - 1, 0).sum(1).mean()
        found = policy.learn_on_batch(batch)["learner_stats"]["target_entropy_parts/power"]
        assert_allclose(found, target, atol=1e-2)
        # The target is random through the next action alone, and not once that is forced.
        forced = batch["new_obs"].copy()
        forced[:, limits.high] = forced[:, limits.low]
        forced[:, policy.agent.limits.columns[0].total] = 0
        assert_allclose(errors(forced), errors(forced))
        assert (errors(batch["new_obs"]) != errors(batch["new_obs"])).any()


def test_a_clone_learns_only_from_feasible_steps(tmp_path):
    class Lenient(Plant):
        def check(self, action):
            pass

    env, names = Lenient({}), {"action_bounds": "limits", "total": "money"}

    def expert(obs):
        assert obs.shape == (2,)
        action = env.expert(obs)
        return action | {"power": np.float32([500, -300])} if env.t == 3 else action

    demo = record_demonstrations(env, expert, tmp_path / "a.demo", episodes=4, seed=0, **names)
    rows = []
    for env.t in [*range(8)] * 4:
        obs, info = env.observe()
        row = {f"limits/{k}": np.broadcast_arrays(*x) for k, x in info["limits"].items()}
        row |= {f"actions/{k}": x for k, x in expert(obs).items()}
        rows.append(row | {"obs": obs, "money": info["money"]})
    arrays = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    config = small_config("BC", "tf2", Plant).framework(eager_tracing=False)
    config.reporting(min_train_timesteps_per_iteration=64)
    tfad.configure(config, **LIMITED | {"action_mask": False}, demonstrations=arrays)
    with built(config) as algo:
        with pytest.warns(UserWarning, match="Of 32 steps, 4 break their bounds"):
            assert stats(algo.train())["policy_loss"] < 100
        logp = score_demonstrations(algo, demo).logp
        assert ((logp < -1e29) == (np.arange(32) % 8 == 3)).all()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("has_env", [True, False])
def test_minari_holds_bounds_in_its_infos(has_env, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, rng = Ramped(), np.random.default_rng(0)
    steps, actions = [env.reset(seed=0)], []
    for _ in range(8):
        actions.append(np.float32(rng.uniform(*steps[-1][-1]["limits"])))
        steps.append(env.step(actions[-1]))
    obs, limits = np.array([x[0] for x in steps]), np.array([x[-1]["limits"] for x in steps])
    ends = {"terminations": [False] * 8, "truncations": [False] * 7 + [True]}
    episode = minari.data_collector.EpisodeBuffer(
        observations=obs, actions=actions, rewards=[0.0] * 8, infos={"limits": limits}, **ends
    )
    dataset = minari.create_dataset_from_buffers("ramped-v0", [episode], gym.make("Pendulum-v1"))
    config = small_config("BC", "tf2", Ramped).framework(eager_tracing=False)
    config.env = Ramped if has_env else None
    tfad.configure(config, action_bounds="limits", demonstrations=dataset)
    found = config.input_config["demonstrations"].recording().steps.obs
    assert_allclose(found[0], limits[:8], rtol=1e-6)
    assert_allclose(found[1], obs[:8])


def test_rows_have_bounds_and_share_a_total_at_any_size(tmp_path):
    rows = dict.fromkeys(["price", "units"], "depots")
    dist = {"units": ("allocation", {"total": "stock", "max_total": 9})}
    config = (
        small_config("PPO", "tf2", Depots).framework(eager_tracing=False).training(num_epochs=1)
    )
    config.env_runners(observation_filter="MeanStdFilter").training(train_batch_size=64)
    config.reporting(min_sample_timesteps_per_iteration=0)
    with built(tfad.configure(config, dist, for_each=rows, action_bounds="limits")) as algo:
        assert np.isfinite(stats(algo.train())["total_loss"])
        algo.save(str(tmp_path / "run"))
    loaded = tfad.load_policy(tmp_path / "run")
    for n in (3, 4, 7):
        play(
            Depots({"n": n}),
            lambda obs, x: loaded(obs, None, True, bounds=x["limits"], total=x["stock"]),
            3,
        )
    tfad.export_policy(loaded, tmp_path / "model", format="tflite", max_rows=8)
    model, env = opened("tflite", tmp_path / "model"), Depots({"n": 7})

    def exported(obs, info):
        depots = np.pad(obs["depots"], [(0, 7 - env.count), (0, 0)])
        feeds = {f"limits_{k}": [np.broadcast_arrays(*x)] for k, x in info["limits"].items()}
        feeds |= {"observation_depots": [depots], "observation_depots_count": [env.count]}
        found = model(**feeds, stock=[[info["stock"]]])
        return {key: found[f"action_{key}"][0] for key in rows}

    play(env, exported)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_moves_with_elements_and_an_empty_box(algorithm, tmp_path):
    config = small_config(algorithm, env=Moves)
    only_if = {"1/0": {"0": 0}, "1/1": {"0": 1}, "2": {"0": 1}}
    with built(tfad.configure(config, only_if=only_if)) as algo:
        assert np.isfinite(
            stats(first_update(algo))["policy_loss" if algorithm == "PPO" else "actor_loss"]
        )
        algo.save(str(tmp_path))
    loaded = tfad.load_policy(tmp_path)
    play(Moves({}), lambda obs, _: loaded(obs, explore=True))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("SAC", LIMITED, "dist='allocation', for .* at 'units', cannot work with SAC"),
        ("DQN", {"action_bounds": "limits"}, "action_bounds, for .* cannot work with DQN"),
        ("CQL", {"action_bounds": "limits"}, "cannot work with CQL"),
        ("MARWIL", {"action_bounds": "limits"}, "cannot work with MARWIL"),
        ("PPO", {"action_bounds": "limit"}, "action_bounds='limit' needs a Dict observation"),
        ("PPO", {"dist": {"cash": ("allocation", {"total": "cash"})}}, "total='cash' needs"),
        ("PPO", {**FLOATS, "dist": {"power": "diag_gaussian"}}, "diag_gaussian cannot keep"),
    ],
)
def test_configure_refuses_by_name(algorithm, settings, message):
    with pytest.raises(ValueError, match=message):
        tfad.configure(small_config(algorithm, env=Plant), **settings)


def test_rllibs_own_noise_is_refused():
    config = small_config("PPO", env=Plant)
    config.exploration_config = {"type": "Random"}
    with pytest.raises(ValueError, match="Random exploration ignores action_bounds"):
        tfad.configure(config, action_bounds="limits")
