"""`load_policy` and each format's own runtime replay what a runner's env received."""

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.connectors.action.lambdas import register_lambda_action_connector
from ray.rllib.connectors.connector import ConnectorContext
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.policy.view_requirement import ViewRequirement

import tf_action_dists as tfad
from tests.own import Logistic
from tests.rllib.envs import Wanderer, check_action
from tests.rllib.test_checkpoints import randomize
from tests.rllib.test_sampler import add_action_connector
from tests.rllib.training import built, sampled_envs, save_without_pickles, small_config
from tests.runtimes import opened

NEST = spaces.Dict(
    gear=spaces.Discrete(3, start=1),
    n=spaces.Box(2, 4, (1,), np.int8),
    steer=spaces.Box(0.1, 0.7, (2,), np.float64),
)
VECTOR = spaces.Box(50, 90, (3,), np.float64)
MASKED = spaces.Dict(x=VECTOR, cell=spaces.Discrete(4, start=2), legal=spaces.MultiBinary(6))
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
PREVIOUS = {**LSTM, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
ATTENTION = {
    "use_attention": True,
    "max_seq_len": 5,
    **{f"attention_{key}": 2 for key in ("use_n_prev_actions", "use_n_prev_rewards", "head_dim")},
    **{f"attention_{key}": 3 for key in ("dim", "memory_inference", "memory_training")},
}
PICTURE = {"conv_filters": [[2, [2, 2], 2], [3, [2, 2], 1]]}
CHOICE = spaces.Discrete(6, start=1)
# The algorithm, the framework, the action and observation spaces, and the model.
CASES = {
    "lstm": ("PPO", "tf", NEST, MASKED, PREVIOUS),
    "lstm-tf2": ("PPO", "tf2", CHOICE, VECTOR, PREVIOUS),
    "attention": ("PPO", "tf", spaces.Discrete(3), spaces.Box(-1, 1, (2,)), ATTENTION),
    "dqn": ("DQN", "tf", CHOICE, MASKED, {}),
    "sac": ("SAC", "tf2", spaces.Box(-2, 2, (2,)), VECTOR, {}),
    "image": ("PPO", "tf", spaces.MultiBinary(2), spaces.Box(0, 9, (4, 4, 1), np.uint8), PICTURE),
}
# All formats start from one frozen graph, and the case "lstm" carries a state through each.
FORMATS = {"lstm-tf2": ["savedmodel"], "attention": ["tflite", "onnx"]}


class Logged(Wanderer):
    """It notes each step's observation, the reward before it, and the action."""

    def observe(self):
        self.obs = super().observe()
        if isinstance(self.obs, dict):
            for mask in tree.flatten(self.obs["legal"]):
                mask[[1, 4]] = 1
        return self.obs

    def reset(self, **kwargs):
        self.__dict__.setdefault("log", []).append([])
        self.last_reward = 0.0
        return super().reset(**kwargs)

    def step(self, action):
        self.log[-1].append((self.obs, self.last_reward, action))
        obs, self.last_reward, *rest = super().step(action)
        return obs, self.last_reward, *rest


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_or_exported_policy_acts_as_in_rollouts(case, tmp_path):
    algorithm, framework, space, sees, model = CASES[case]
    config = small_config(algorithm, framework, Logged, space=space, sees=sees, ends=0.1)
    config.training(model=model).env_runners(num_envs_per_env_runner=1, explore=False)
    config.env_runners(
        observation_filter="MeanStdFilter" if sees in (VECTOR, MASKED) else "NoFilter"
    )
    with built(tfad.configure(config, action_mask="legal" if sees is MASKED else None)) as algo:
        randomize(algo)
        while len(sampled_envs(algo)[0].__dict__.get("log", ())) < 5:
            algo.env_runner.sample()
        algo.get_policy().agent_connectors.in_eval()  # the filter stands still from here on
        log = sampled_envs(algo)[0].log
        del log[:-1]
        while sum(map(len, log[2:-1])) < 30:
            algo.env_runner.sample()
        save_without_pickles(algo, tmp_path / "checkpoint")
    episodes, policy = log[2:-1][:6], tfad.load_policy(tmp_path)
    for episode in episodes:
        policy.reset()
        for obs, reward, action in episode:
            ours = policy(obs, reward=reward)
            check_action(space, ours)
            tree.map_structure(lambda *pair: assert_allclose(*pair, atol=1e-5), ours, action)

    for format in FORMATS.get(case, ("savedmodel", "tflite", "onnx")):
        tfad.export_policy(policy, tmp_path / format, format=format)
        run = opened(format, tmp_path / format)
        for episode in episodes:
            state = {}
            for obs, reward, action in episode:
                feeds = obs if sees is MASKED else {"observation": obs}
                feeds = feeds | ({"prev_reward": reward} if "max_seq_len" in model else {})
                out = run(**{key: [x] for key, x in feeds.items()}, **state)
                state = {k.replace("_out_", "_in_"): x for k, x in out.items() if "state" in k}
                ours = (
                    {k: out[f"action_{k}"][0] for k in NEST} if space is NEST else out["action"][0]
                )
                for pair in zip(tree.flatten(ours), tree.flatten(action), strict=True):
                    assert_allclose(*pair, atol=1e-4, err_msg=format)
        with pytest.raises(FileExistsError):
            tfad.export_policy(policy, tmp_path / format, format=format)

    obs = episodes[0][0][0]
    if case == "lstm":
        with pytest.raises(ValueError, match="Pass it as reward="):
            policy(obs)
        policy.reset()
        with pytest.raises(ValueError, match="trained with the mask 'legal'"):
            policy({key: obs[key] for key in ("x", "cell")})
        mask = [0, 0, 1, 1, 0, 0]
        drawn = [policy(obs, mask, explore=True, reward=0) for _ in range(5)]
        assert {(a["gear"], *a["n"]) for a in drawn} == {(3, 2)} and np.ptp(
            [a["steer"] for a in drawn]
        )
        tfad.export_policy(policy, tmp_path / "draws", format="tflite", explore=True)
        feeds = {key: [x] * 500 for key, x in {**obs, "legal": mask, "prev_reward": 0}.items()}
        out = opened("tflite", tmp_path / "draws")(**feeds)
        assert set(out["action_gear"]) == {3} and out["action_steer"].std() > 0.1
        assert all(map(NEST["steer"].contains, out["action_steer"]))
    if case == "sac":
        for wrong, message in ((obs[:2], r"shape \(2,\) does not fit"), (obs * np.nan, "is NaN")):
            with pytest.raises(ValueError, match=message):
                policy(wrong)
        with pytest.raises(ValueError, match="trained without a mask"):
            policy(obs, [1, 0])


class Exotic(Logistic):
    def mode(self, p):
        return tf.math.zeta(2 + p[1], 1.0)


def test_what_cannot_be_exported_is_named(tmp_path):
    space = spaces.Dict(steer=spaces.Box(-2, 2, (1,)))
    with built(tfad.configure(small_config("PPO", space=space), Exotic)) as algo:
        for format in ("tflite", "onnx"):
            with pytest.raises(ValueError, match=f"{format} has no .* Zeta.*Exotic at 'steer'"):
                tfad.export_policy(algo.get_policy(), tmp_path / "file", format=format)
        with pytest.raises(ValueError, match="Did you mean 'onnx'"):
            tfad.export_policy(algo.get_policy(), tmp_path / "file", format="onx")
        add_action_connector(algo.get_policy())
        with pytest.raises(ValueError, match="connector Zeros runs in Python"):
            tfad.export_policy(algo.get_policy(), tmp_path / "file")
    assert not list(tmp_path.iterdir())


class Differences(FullyConnectedNetwork):
    def __init__(self, obs_space, *args):
        super().__init__(obs_space, *args)
        self.view_requirements["frames"] = ViewRequirement("obs", obs_space, shift="-1:0")

    def forward(self, input_dict, state, seq_lens):
        change = input_dict["frames"][:, 1] - input_dict["frames"][:, 0]
        return super().forward({"obs_flat": change}, state, seq_lens)


def test_a_loaded_policy_keeps_a_users_views_and_connectors(tmp_path):
    config = small_config("PPO", env=Logged).training(model={"custom_model": Differences})
    with built(tfad.configure(config.env_runners(explore=False))) as algo:
        randomize(algo)
        policy = algo.get_policy()
        doubled = register_lambda_action_connector("Halved", lambda a, *rest: (a / 2, *rest))
        policy.action_connectors.prepend(doubled(ConnectorContext.from_policy(policy)))
        algo.env_runner.sample()
        episode = max(sampled_envs(algo)[0].log, key=len)
        save_without_pickles(algo, tmp_path)
    loaded = tfad.load_policy(tmp_path)
    assert_allclose([loaded(obs) for obs, *_ in episode], [x[2] for x in episode], atol=1e-5)
    loaded._policy.action_connectors.remove("Halved")
    with pytest.raises(ValueError, match="reads 'frames'"):
        tfad.export_policy(loaded, tmp_path / "file")
