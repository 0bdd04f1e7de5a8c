import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from ray.rllib.policy.sample_batch import SampleBatch
from ray.util.debug import reset_log_once

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Masked
from tests.rllib.training import built, learn, small_config, stats

LSTM = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 5}


@pytest.mark.parametrize(
    ("algorithm", "framework", "dtype", "model"),
    [
        ("PPO", "tf", np.int8, LSTM),
        ("APPO", "tf2", np.bool_, {}),
        ("DQN", "tf2", np.float32, {}),
        ("SAC", "tf", np.int8, {}),
    ],
)
def test_algorithms_learn_and_never_take_a_masked_action(algorithm, framework, dtype, model):
    config = small_config(algorithm, framework, Masked, dtype=dtype).training(
        model=model, gamma=0.1
    )
    if algorithm == "SAC":
        config.training(initial_alpha=2.0)
    with built(tfad.configure(config, action_mask="action_mask")) as algo:
        result = stats(learn(algo))
        assert all(
            np.isfinite(value).all() for value in result.values() if not isinstance(value, dict)
        )
        if algorithm == "SAC":  # its entropy target is within reach, so alpha has settled
            assert abs(result["alpha_loss"]) < 0.1


SPACE = spaces.Dict(
    bits=spaces.MultiBinary(2),
    items=spaces.MultiDiscrete([4, 4]),
    pair=spaces.MultiDiscrete([2, 3]),
    steer=spaces.Box(-1, 1, (2,)),
)
MASKS = {"bits": [0, 1, 1, 0], "items": [0, 1, 0, 1], "pair": [0, 1, 0, 0, 1]}


class Fixed(Bandit):
    def __init__(self, config):
        super().__init__({"space": SPACE})
        self.mask = config["mask"]
        nest = isinstance(self.mask, dict)
        mask = (
            spaces.Dict({k: spaces.MultiBinary(len(v)) for k, v in self.mask.items()})
            if nest
            else spaces.MultiBinary(len(self.mask))
        )
        self.observation_space = spaces.Dict(legal=mask, x=Bandit.observation_space)

    def observe(self):
        nest = isinstance(self.mask, dict)
        return {
            "legal": {k: np.int8(v) for k, v in self.mask.items()} if nest else np.int8(self.mask),
            "x": super().observe(),
        }


def configured(mask):
    return tfad.configure(
        small_config("PPO", "tf2", Fixed, mask=mask), {"items": "slate"}, action_mask="legal"
    )


def test_a_flat_mask_over_a_nest():
    with built(configured(np.concatenate(list(MASKS.values())).tolist())) as algo:
        batch = algo.env_runner.sample()["default_policy"]
    actions = batch[SampleBatch.ACTIONS]
    assert_array_equal(np.unique(actions[:, :6], axis=0), [[1, 0, 1, 3, 1, 2], [1, 0, 3, 1, 1, 2]])
    assert np.abs(batch[SampleBatch.ACTION_DIST_INPUTS][:, -4:]).max() < 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_leaf_left_out_of_the_mask_is_free_and_no_sum_of_masked_logits_warns():
    reset_log_once("sample_end")  # RLlib describes only the first batch of a process.
    with built(configured({"pair": MASKS["pair"]})) as algo:
        actions = algo.env_runner.sample()["default_policy"][SampleBatch.ACTIONS]
    assert [len(np.unique(column)) for column in actions.T[:6]] == [2, 2, 4, 4, 1, 1]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1] * 5, "5 entries.*needs 13"),
        ({"items": [1] * 8}, "8 entries.*'items' needs 4"),
        ({"item": [1]}, r"keys \['item'\]"),
    ],
)
def test_a_mask_that_does_not_fit(mask, message):
    with pytest.raises(ValueError, match=message):
        configured(mask)
