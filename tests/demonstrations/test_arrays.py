"""Demonstrations from arrays, .npz files and Minari."""

import pathlib
import warnings

import gymnasium as gym
import numpy as np
import pytest
import tree
from gymnasium import spaces
from numpy.testing import assert_array_equal

from tf_action_dists._demonstrations.trajectory import join
from tf_action_dists.demonstrations import load_demonstrations, record_demonstrations


def taxi_episodes():
    """Two episodes of five steps, each with six observations and masks."""
    env, episodes = gym.make("Taxi-v3", max_episode_steps=5), []
    for seed in (0, None):
        obs, info = env.reset(seed=seed)
        episodes.append(e := {"obs": [obs], "masks": [info["action_mask"]], "acts": [], "rews": []})
        for _ in range(5):
            action = int(info["action_mask"].argmax())
            obs, reward, _, _, info = env.step(action)
            for key, x in zip(e, (obs, info["action_mask"], action, reward), strict=True):
                e[key].append(x)
    return env, episodes


@pytest.fixture(scope="module")
def taxi(tmp_path_factory):
    """The env, the episodes, and their steps as the .demo recorder and reader give them."""
    env, episodes = taxi_episodes()
    path = tmp_path_factory.mktemp("taxi") / "a.demo"

    def act(obs):
        return int(env.unwrapped.action_mask(obs).argmax())

    record_demonstrations(env, act, path, episodes=2, seed=0, action_mask="action_mask")
    return env, episodes, load_demonstrations(path).pop_trajectories()


def assert_same(provider, expected, *, finals):
    found = provider.pop_trajectories()
    assert list(map(len, found)) == list(map(len, expected))
    tree.map_structure(assert_array_equal, join(found), join(expected))
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours.final_obs, theirs.final_obs if finals else None)


ENDS = np.arange(10) % 5 == 4


@pytest.mark.parametrize(
    ("names", "ends", "finals"),
    [
        ("observations actions rewards", {"terminations": 0 * ENDS, "truncations": ENDS}, False),
        ("Obs Acts Rews", {"dones": ENDS[:, None], "timeouts": 1.0 * ENDS}, False),
        ("states action reward", {"truncated": ENDS}, True),
        ("obs acts rews", {"indices": [5], "terminal": [False, False]}, True),
    ],
)
def test_the_usual_layouts_read_as_a_recording_does(names, ends, finals, taxi, tmp_path):
    env, episodes, expected = taxi
    obs, masks, *rest = (
        np.concatenate([e[k][: 5 + finals] for e in episodes]) for k in episodes[0]
    )
    arrays = dict(zip(names.split(), [obs, rest[0][:, None] * 1.0, rest[1]], strict=True))
    arrays |= {"action_masks": masks, **ends}
    np.savez_compressed(path := tmp_path / "é.npz", **arrays, infos=np.array([{}], object))
    for source in (arrays, {k: np.asarray(x).tolist() for k, x in arrays.items()}, path, tmp_path):
        assert_same(load_demonstrations(source, env), expected, finals=finals)


def test_minari_by_id_by_folder_and_as_an_object(taxi, tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes, expected = taxi
    buffers = [
        EpisodeBuffer(
            observations=e["obs"],
            actions=e["acts"],
            rewards=e["rews"],
            terminations=[False] * 5,
            truncations=ENDS[:5].tolist(),
            infos={"action_mask": np.array(e["masks"])},
        )
        for e in episodes
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the author and such
        dataset = minari.create_dataset_from_buffers("taxi/test-v0", buffers, env)
    for source in (dataset, "taxi/test-v0", folder := tmp_path / "taxi/test-v0", folder / "data"):
        assert_same(provider := load_demonstrations(source), expected, finals=True)
        assert provider.get_behavior_spec().observation_space == env.observation_space
    with pytest.raises(ValueError, match=r"episode 0: each row of 'observations' has shape \(\)"):
        load_demonstrations(dataset, "CartPole-v1")


class Nested(gym.Env):
    observation_space = spaces.Dict(
        [("x", spaces.Box(0, 9, (1,))), ("legal", spaces.MultiBinary(2))]
    )
    action_space = spaces.Tuple([spaces.Discrete(2, start=3), spaces.Box(0, 1, (1,))])


def test_nests_keep_their_order_and_their_mask(tmp_path):
    arrays = {"obs/x": [7, 8], "obs/legal": [[1, 0], [0, 1]], "acts/0": [3, 4], "acts/1": [0.5, 1]}
    np.savez(tmp_path / "a.npz", **arrays)
    rows = {
        "obs": [{"x": [7], "legal": [1, 0]}, {"x": [8], "legal": [0, 1]}],
        "acts": {0: [3, 4], 1: [0.5, 1]},
    }
    for source in (tmp_path / "a.npz", rows):
        (episode,) = load_demonstrations(source, Nested(), action_mask="legal").pop_trajectories()
        batch = episode.to_sample_batch()
        assert batch["obs"].tolist() == [[7, 1, 0], [8, 0, 1]]
        assert batch["actions"].tolist() == [[3, 0.5], [4, 1]]
        assert_array_equal(batch["action_mask"], np.eye(2))


def test_spaces_are_guessed_from_the_data():
    def guessed(actions, **more):
        arrays = {"obs": np.zeros((2, 3)), "acts": actions, **more}
        return load_demonstrations(arrays).get_behavior_spec().action_space

    assert guessed([0, 2]) == guessed(np.float32([[0], [2]])) == spaces.Discrete(3)
    assert guessed([0, 2], action_mask=np.ones((2, 5))) == spaces.Discrete(5)
    assert guessed([[0, 1], [2, 0]]) == spaces.MultiDiscrete([3, 2])
    assert guessed([-0.5, 2.0]) == spaces.Box(-0.5, 2, (1,))


def pendulum(**changes):
    arrays = {"obs": np.zeros((6, 3)), "acts": np.zeros((6, 1)), "rewards": np.zeros(6)}
    for key, change in changes.items():
        if isinstance(change, float):
            arrays[key][4] = change
        else:
            arrays[key] = change
    return {key: x for key, x in arrays.items() if x is not None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": np.nan}, "row 4 of 'obs' holds nan"),
        ({"acts": np.inf}, "row 4 of 'acts' holds inf"),
        ({"rewards": np.nan}, "row 4 of 'rewards' holds nan"),
        ({"obs": np.zeros((7, 3))}, "'obs' has 7 rows, but 'acts' has 6, so row 6"),
        ({"rewards": np.zeros(5)}, "'rewards' has 5 rows, but 'acts' has 6, so row 5"),
        ({"obs": np.zeros((6, 4))}, r"each row of 'obs' has shape \(4,\)"),
        ({"dones": np.arange(6)}, "row 2 of 'dones' is 2"),
        ({"acts": None}, "it has no actions.* It has: obs, rewards"),
        ({"actions": np.zeros(6)}, "both 'acts' and 'actions'"),
        ({"acts": np.array(list("abcdef"))}, "'acts' must hold rows of numbers"),
        ({"acts": np.zeros((0, 1))}, "'acts' has no rows"),
    ],
)
def test_a_flaw_is_named_with_its_array_and_row(changes, message, tmp_path):
    np.savez(tmp_path / "a.npz", **pendulum(**changes))
    with pytest.raises(ValueError, match=f"a.npz: {message}"):
        load_demonstrations(tmp_path / "a.npz", "Pendulum-v1")


def test_salvage_splits_an_episode_at_a_flaw_and_rounding_is_no_flaw():
    with pytest.warns(UserWarning, match="left out 1 flawed steps of 6"):
        provider = load_demonstrations(pendulum(obs=np.nan), "Pendulum-v1", salvage=True)
    assert list(map(len, provider.pop_trajectories())) == [4, 1]
    provider = load_demonstrations(pendulum(acts=2 + 1e-7), "Pendulum-v1")
    assert join(provider.pop_trajectories()).continuous.max() == 2
    with pytest.raises(ValueError, match=r"row 1 of 'acts' holds 0\.5"):
        load_demonstrations({"obs": np.zeros((2, 4)), "acts": [1, 0.5]}, "CartPole-v1")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    np.savez(path := tmp_path / "a.npz", obs=np.array([Trap(tmp_path / "ran")]), acts=[0])
    with pytest.raises(ValueError, match="'obs' is not a plain array, and is never unpickled"):
        load_demonstrations(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="is damaged"):
        load_demonstrations(path)
    assert not (tmp_path / "ran").exists()
