import numpy as np
import pytest
import tree
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPO
from scipy import special, stats

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Car, Masked
from tests.rllib.training import built, first_update, small_config
from tf_action_dists._heads import metrics


def test_metrics_against_scipy():
    box = spaces.Box(0, 4, (1,))
    space = spaces.Dict(a=spaces.Discrete(3), angle=box, b=box, c=box)
    head = tfad.ActionHead(space, {"angle": "von_mises", "b": "beta"}, only_if={"c": {"a": [0]}})
    row = np.float32([0, 1, 9, -3, 0, -2, 1, 1, 3.5, np.log(0.5)])
    found = metrics.by_leaf(
        *metrics.measure(head(np.tile(row, (3000, 1)), {"a": [1, 1, 0]}, seed=0))
    )
    a, angle, b, c = ({key: float(np.mean(x)) for key, x in each.items()} for each in found)
    entropy = stats.entropy(special.softmax([0, 1]))
    assert a == pytest.approx({"entropy": entropy, "max_entropy": np.log(2)}, abs=1e-4)
    assert "on_bound" not in angle  # its draws lie at both ends
    assert angle["spread"] == pytest.approx(stats.vonmises(np.exp(4)).std() / np.pi, rel=0.03)
    beta = stats.beta(*[1 + np.logaddexp(0, 1)] * 2, scale=4)
    expected = {"entropy": beta.entropy(), "max_entropy": np.log(4), "spread": beta.std() / 2}
    assert b == pytest.approx(expected | {"on_bound": 2 * beta.cdf(0.02)}, abs=0.01)
    normal = stats.norm(3.5, 0.5)  # over the rows in which it counts
    assert c["on_bound"] == pytest.approx(normal.sf(3.98), abs=0.02)
    assert c["max_entropy"] == pytest.approx(np.log(4), abs=1e-4)


def diagnosis(algo):
    return first_update(algo)["diagnosis"]["default_policy"]


def chances(algo):
    extra = algo.get_policy().compute_actions(np.ones((1, 2)))[2]
    return special.softmax(extra["action_dist_inputs"][0])


def test_it_changes_no_update_and_its_kl_is_that_of_the_update():
    weights = []
    for diagnose in (False, True):
        config = tfad.configure(small_config("PPO", task="Discrete"), diagnose=diagnose)
        with built(config) as algo:
            before, result, after = chances(algo), algo.train(), chances(algo)
            algo.train()
            weights.append(algo.get_weights())
            assert ("diagnosis" in result) == diagnose
    tree.map_structure(np.testing.assert_array_equal, *weights)
    report = result["diagnosis"]["default_policy"]
    assert report["kl"] == pytest.approx(stats.entropy(before, after), rel=1e-3)
    assert report["leaves"]["action"]["entropy"] == pytest.approx(stats.entropy(after), 1e-4)
    assert report["remarks"] == []


def test_a_collapsed_a_saturated_and_a_runaway_leaf_are_named():
    config = small_config("PPO", "tf2", Car).training(lr=0.0, model={"fcnet_hiddens": [4]})
    with built(tfad.configure(config, action_mask="legal", diagnose=True)) as algo:
        policy = algo.get_policy()
        outputs = np.float32([20, 0, 0, 0, 5, -9, -1, 0, 1.5])
        policy.set_weights([outputs if w.shape == (9,) else 0 * w for w in policy.get_weights()])
        with pytest.warns(UserWarning, match="'gear' has collapsed"):
            remarks = diagnosis(algo)["remarks"]
    assert [remark.partition(":")[0] for remark in remarks] == [
        "The leaf 'gear' has collapsed",
        "The leaf 'move' has collapsed",
        "The leaf 'move' is saturated",
        "The leaf 'push' is running away",
    ]
    assert "in 1 of its 2 elements" in remarks[1]


LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}


@pytest.mark.parametrize(
    ("algorithm", "framework", "model"),
    [("APPO", "tf", LSTM), ("DQN", "tf2", {})],
)
def test_with_masks_in_other_algorithms_and_without_an_lstms_padding(algorithm, framework, model):
    config = small_config(algorithm, framework, Masked).training(model=model)
    with built(tfad.configure(config, action_mask="action_mask", diagnose=True)) as algo:
        diagnosis(algo)
        report = diagnosis(algo)
    assert report["leaves"]["action"]["max_entropy"] == pytest.approx(np.log(3))
    assert 0 < report["kl"] < 2


def test_a_users_algorithm_class_reports_too():
    class Own(PPO):
        pass

    config = tfad.configure(small_config("PPO", env=Bandit, task="Discrete"), diagnose=True)
    algo = Own(config)
    report = diagnosis(algo)
    algo.stop()
    assert isinstance(algo, Own) and report["kl"] > 0
