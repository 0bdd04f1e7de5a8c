"""What the PPO recipe rests on: shuffled minibatches, and a critic for returns of any scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tf_action_dists as tfad
from tests.rllib.envs import Bandit
from tests.rllib.training import built, small_config, stats
from tf_action_dists._rllib.hooks import wrap


@pytest.mark.parametrize("shuffles", [True, False])
def test_each_epoch_shuffles_the_rows_unless_told_not_to(shuffles):
    config = small_config("PPO", task="Box").training(shuffle_batch_per_epoch=shuffles)
    seen = []

    def note(learn, batch):
        seen.append(frozenset(batch["actions"][:, 0].tolist()))
        return learn(batch)

    with built(tfad.configure(config)) as algo:
        wrap(algo.get_policy(), "learn_on_batch", note)
        algo.train()
    assert {len(seen[i] | seen[i + 1]) for i in (0, 2, 4)} == {128}
    assert len(set(seen)) == (6 if shuffles else 2)


class Rich(Bandit):
    def reward(self, action):
        return 5e4 + 1e3 * super().reward(action)


@pytest.mark.parametrize("framework", ["tf", "tf2"])
def test_a_critic_with_normalised_values_reaches_large_returns_at_once(framework):
    config = small_config("PPO", framework, env=Rich, task="Box")
    with built(tfad.configure(config, normalize_values=True)) as algo:
        result, policy = algo.train(), algo.get_policy()
        state, value = policy.get_state(), predicted(policy)
        assert_allclose(value, result["env_runners"]["episode_return_mean"] / 8, atol=300)
        assert value > 4.9e4 and 0.5 < stats(result)["vf_loss"] < 2
        algo.train()
        assert predicted(policy) != value
        policy.set_state(state)
        assert predicted(policy) == value


def predicted(policy):
    return policy.compute_single_action(np.ones(2, "f"))[2]["vf_preds"]
