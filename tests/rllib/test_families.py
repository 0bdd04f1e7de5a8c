"""Truncated, mixed, circular, binned, ordered and unordered leaves, and their spreads, in RLlib."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tf_action_dists as tfad
from tests.rllib.envs import Bandit
from tests.rllib.training import built, learn, small_config

BOX = spaces.Box(-2, 2, (1,))
DIST = {
    "angle": "von_mises",
    "bins": ("discretized", {"bins": 5, "ordinal": True}),
    "cut": "truncated_gaussian",
    "items": ("subset", {"k": 2}),
    "order": "ordinal",
    "shares": "dirichlet",
    "ways": ("mixture", {"components": 2}),
}
MASK = {
    "bins": [1, 0, 1, 1, 0],
    "items": [1, 1, 0, 1],
    "order": [1, 0, 1, 0, 1],
    "shares": [1, 0, 1],
}


class Workshop(Bandit):
    observation_space = spaces.Dict(
        legal=spaces.Dict({key: spaces.MultiBinary(len(own)) for key, own in MASK.items()}),
        x=Bandit.observation_space,
    )

    def __init__(self, config=None):
        space = spaces.Dict(
            dict.fromkeys(["angle", "bins", "cut", "ways"], BOX)
            | {"items": spaces.MultiBinary(4), "order": spaces.Discrete(5, start=1)}
            | {"shares": spaces.Box(0, 1, (3,))}
        )
        best = {"angle": [1.2], "bins": [1], "cut": [-1.2], "items": [1, 0, 0, 1], "order": 5}
        super().__init__({"space": space, "best": best | {"shares": [0.9, 0, 0.1], "ways": [1.2]}})

    def observe(self):
        return {"legal": {key: np.int8(own) for key, own in MASK.items()}, "x": super().observe()}

    def reward(self, action):
        assert action["bins"][0] in (-2, 0, 1) and action["order"] % 2
        assert action["items"].sum() == 2 and not action["items"][2]
        assert action["shares"][1] == 0 and np.isclose(action["shares"].sum(), 1)
        return super().reward(action)


def test_ppo_learns_them_under_masks_and_noise_and_they_export(tmp_path):
    config = tfad.configure(
        small_config("PPO", env=Workshop).training(lr=0.02, use_kl_loss=False),
        DIST,
        action_mask="legal",
        exploration=tfad.ColoredNoise(random_steps=64),
        normalize_values=True,
        initial_std=0.4,
        state_independent_std=True,
    )
    env = Workshop()
    obs = env.reset()[0]
    with built(config) as algo:
        learn(algo, goal=0.93)
        policy, greedy = algo.get_policy(), algo.compute_single_action(obs, explore=False)
        tfad.export_policy(policy, tmp_path / "model")
    inputs = {f"legal_{key}": own[None] for key, own in obs["legal"].items()} | {
        "x": obs["x"][None]
    }
    model = tf.saved_model.load(str(tmp_path / "model"))
    for name in ("sample", "greedy"):
        found = model.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
        action = {key: found[f"action_{key}"].numpy()[0] for key in DIST}
        env.step(action)
    tf.nest.map_structure(lambda a, b: assert_allclose(a, b, atol=1e-5), action, dict(greedy))


def test_sac_learns_with_a_truncated_gaussian():
    config = small_config("SAC", task="Box")
    with built(tfad.configure(config, "truncated_gaussian", state_independent_std=True)) as algo:
        learn(algo)


def test_only_the_chosen_spreads_ignore_the_state():
    model = {"use_lstm": True, "lstm_cell_size": 4}
    config = small_config("PPO", space=spaces.Tuple([BOX] * 3), best=([1.0],) * 3)
    free = {"state_independent_std": True}
    dist = [("beta", free), None, ("auto", free)]
    tfad.configure(config.training(model=model), dist, normalize_values=True)
    with built(config) as algo:
        algo.train()
        state = algo.get_policy().get_initial_state()
        a, b = (
            algo.compute_single_action(np.float32(obs), state, full_fetch=True)[2][
                "action_dist_inputs"
            ]
            for obs in ([1, 1], [-1, 0])
        )
    assert (a == b).tolist() == [False, True, False, False, False, True] and a.all()


@pytest.mark.parametrize(
    ("algorithm", "space", "dist", "more", "message"),
    [
        ("SAC", BOX, "discretized", {}, "have no gradient"),
        ("SAC", BOX, "mixture", {}, "have no gradient"),
        ("DQN", spaces.Discrete(2), "ordinal", {}, "ordinal does not take"),
        ("CQL", spaces.Box(0, 1, (2,)), "dirichlet", {}, "does not fill"),
        ("PPO", BOX, "discretized", {"exploration": tfad.GaussianNoise(1.0)}, "suits none"),
        ("PPO", BOX, "discretized", {"bins": 1}, "bins must be"),
        ("APPO", BOX, "auto", {"normalize_values": True}, "needs PPO"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, space, dist, more, message):
    with pytest.raises(ValueError, match=message):
        tfad.configure(small_config(algorithm, space=space), dist, **more)


@pytest.mark.parametrize(
    ("dist", "kind"), [("von_mises", "GaussianNoise"), ("discretized", "Random")]
)
def test_rllibs_explorations_are_refused_where_they_would_leave_the_family(dist, kind):
    config = small_config("PPO", space=BOX).env_runners(exploration_config={"type": kind})
    with pytest.raises(ValueError, match="Use exploration="):
        tfad.configure(config, dist)
