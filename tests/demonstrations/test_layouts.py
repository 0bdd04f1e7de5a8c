"""Arrays as people really save them: masks by key, the ends of episodes, stray values and size."""

import io
import tracemalloc
import warnings
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tf_action_dists._cli.main import main
from tf_action_dists._demonstrations.trajectory import join
from tf_action_dists.demonstrations import load_demonstrations, record_demonstrations


class Env(gym.Env):
    """One step, with a mask in its info."""

    def __init__(self, acts, sees=None, mask=None):
        self.action_space, self.mask = acts, mask
        self.observation_space = sees or spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {"action_mask": self.mask}

    def step(self, action):
        return np.zeros(1, "f"), 0.0, True, False, {}


def minari_dataset(env, monkeypatch, folder, **columns):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    buffer = EpisodeBuffer(rewards=[0.0], terminations=[True], truncations=[False], **columns)
    spaces_ = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the author and such
        return minari.create_dataset_from_buffers("own/test-v0", [buffer], **spaces_)


@pytest.mark.parametrize(
    "space", [spaces.Tuple([spaces.Discrete(3)] * 12), spaces.MultiDiscrete([3] * 12)], ids=type
)
def test_twelve_masks_go_to_their_own_leaves(space, tmp_path, monkeypatch):
    best = np.random.default_rng(0).integers(3, size=12)
    masks = {str(i): np.eye(3, dtype=np.int8)[choice] for i, choice in enumerate(best)}
    env, is_nest = Env(space, mask=masks), isinstance(space, spaces.Tuple)
    actions = tuple(best[:, None]) if is_nest else best[None]
    arrays = {f"action_mask/{key}": masks[key][None] for key in sorted(masks)}
    arrays |= {"obs": [[0.0]], "acts": dict(enumerate(actions)) if is_nest else actions}
    infos = {"action_mask": {key: np.stack([x, x]) for key, x in masks.items()}}
    dataset = minari_dataset(
        env, monkeypatch, tmp_path, observations=np.zeros((2, 1), "f"), actions=actions, infos=infos
    )
    action = tuple(best) if is_nest else best
    demo = record_demonstrations(
        env, lambda _: action, tmp_path / "a.demo", action_mask="action_mask"
    )
    for source in (arrays, dataset, demo):
        steps = join(load_demonstrations(source, env).pop_trajectories())
        assert_array_equal(steps.mask, [np.eye(3)[best].ravel()])


def test_a_mask_under_a_wrong_key_is_named_and_a_leaf_without_one_is_free(tmp_path):
    space = spaces.Dict(order=spaces.Discrete(2), unit=spaces.Discrete(2))
    arrays = {"obs": [[0.0]], "acts/order": [0], "acts/unit": [1]}
    steps = join(load_demonstrations(arrays | {"action_mask/unit": [[0, 1]]}).pop_trajectories())
    assert steps.mask.tolist() == [[True, True, False, True]]
    with pytest.raises(ValueError, match=r"Unknown action 'Unit'\. Did you mean 'unit'"):
        load_demonstrations(arrays | {"action_mask/Unit": [[0, 1]], "action_mask/order": [[1, 0]]})
    env = Env(space, mask={"Unit": [0, 1], "order": [1, 0]})
    with pytest.raises(ValueError, match="Unknown action 'Unit'"):
        record_demonstrations(
            env, lambda _: {"order": 0, "unit": 1}, tmp_path / "a.demo", action_mask="action_mask"
        )


# Three episodes of four steps. An observation is 10 times its episode, plus its step.
WHOLE = (10.0 * np.arange(3)[:, None] + np.arange(5))[..., None]
OBS, NEXT, ALL = (x.reshape(-1, 1) for x in (WHOLE[:, :4], WHOLE[:, 1:], WHOLE))


def flags(*rows, of=12):
    return np.isin(np.arange(of), rows)


@pytest.mark.parametrize(
    ("arrays", "ends", "has_finals"),
    [
        ({"next_observations": NEXT, "terminals": flags()}, "cut cut cut", True),
        ({"next_obs": np.float32(NEXT), "terminals": flags(7)}, "cut over cut", True),
        ({"indices": [4, 8], "dones": flags(3, 7, 11)}, "over over over", False),
        ({"indices": [0, 4, 8], "terminals": flags(7)}, "cut over cut", False),
        (
            {"indices": [4, 8], "dones": flags(3, 7, 11), "timeouts": flags(3)},
            "cut over over",
            False,
        ),
        ({"obs": ALL, "episode_starts": flags(0, 4, 8)}, "over over open", True),
        ({"obs": ALL, "episode_starts": flags(0, 5, 10, of=15)}, "over over open", True),
        ({"episode_starts": flags(0, 4, 8), "terminals": flags(7)}, "cut over open", False),
        ({"eps_id": np.repeat([7, 3, 9], 4)}, "cut cut cut", False),
        ({"obs": ALL, "dones": flags(3, 7)}, "over over open", True),
    ],
)
def test_episodes_end_where_they_really_did(arrays, ends, has_finals):
    episodes = load_demonstrations({"obs": OBS, "acts": OBS + 0.5, **arrays}).pop_trajectories()
    last = [episode.experiences[-1] for episode in episodes]
    assert ["cut" if e.interrupted else "over" if e.done else "open" for e in last] == ends.split()
    for episode, whole in zip(episodes, WHOLE, strict=True):
        assert_array_equal([e.obs[0] for e in episode.experiences], whole[:4])
        assert_array_equal(episode.final_obs, whole[4:] if has_finals else None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"indices": [4, 8], "dones": flags(3, 6, 11)}, "'dones' ends an episode at row 6, but"),
        ({"indices": [4, 8], "dones": flags(3, 11)}, "'indices' ends an episode at row 7, but"),
        ({"indices": [4], "episode_starts": flags(0, 4, 8)}, "disagree on whether row 8 begins"),
        ({"indices": [4, 4]}, "row 1 of 'indices' begins no episode"),
        ({"next_obs": NEXT[1:]}, "'next_obs' must have the parts and shapes of 'obs'"),
        ({"obs/a": OBS}, "both 'obs' and 'obs/a'"),
        ({"rews/a": OBS, "rews/a/b": OBS}, "both 'rews/a' and 'rews/a/b'"),
    ],
)
def test_arrays_that_contradict_each_other_are_named(arrays, message):
    with pytest.raises(ValueError, match=message):
        load_demonstrations({"obs": OBS, "acts": OBS + 0.5, **arrays})


def test_actions_are_clipped_as_the_env_clips_and_stray_observations_are_kept():
    actions, obs = (
        np.float32([[2.00001], [-7], [1.5], [2]]),
        np.float32([[1, 0, 9]] + [[1, 0, 8]] * 3),
    )
    with pytest.warns(UserWarning) as caught:
        provider = load_demonstrations({"obs": obs, "acts": actions}, "Pendulum-v1")
    said = " ".join(str(warning.message) for warning in caught)
    assert (
        "in 2 rows, 'acts' lies outside Box(-2" in said and "in 1 row, 'obs' lies outside" in said
    )
    steps = join(provider.pop_trajectories())
    assert steps.continuous.ravel().tolist() == [2, -2, 1.5, 2] and (steps.obs[0] == obs).all()


def test_text_is_left_out_and_named(tmp_path, monkeypatch):
    sees = spaces.Dict(mission=spaces.Text(9), x=spaces.Box(0, 9, (1,)))
    env, obs = (
        Env(spaces.Discrete(2), sees),
        {"mission": ["go", "stop"], "x": np.float32([[3], [4]])},
    )
    dataset = minari_dataset(env, monkeypatch, tmp_path, observations=obs, actions=[1])
    for source in (dataset, {"obs": obs, "acts": [1], "dones": [True]}):
        with pytest.warns(UserWarning, match="/mission' is text, which is left out"):
            provider = load_demonstrations(source)
        assert list(provider.get_behavior_spec().observation_space) == ["x"]
        assert provider.pop_trajectories()[0].to_sample_batch()["new_obs"].tolist() == [[4]]


@pytest.mark.parametrize("kind", ["frames", "transitions", "taxi"])
def test_reading_takes_under_three_times_the_datas_size(kind, tmp_path):
    frames = (
        np.zeros((401, 84, 84, 4), np.uint8) + np.uint8(np.arange(401) % 256)[:, None, None, None]
    )
    arrays = {"obs": frames[:-1], "acts": np.arange(400) % 3, "dones": np.arange(400) % 50 == 49}
    if kind == "transitions":
        arrays["next_obs"] = frames[1:]
    if kind == "taxi":
        arrays = {"obs": np.arange(200_000) % 500, "acts": np.arange(200_000) % 6}
    np.savez(path := tmp_path / "a.npz", **arrays)
    env = ["--env", "Taxi-v3"] * (kind == "taxi")
    gym.make("Taxi-v3")
    tracemalloc.start()
    try:
        assert main(["inspect", str(path), *env]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Taxi's rows are so short that the flags, rewards and masks of each step count too.
    assert peak < (5 if kind == "taxi" else 3) * path.stat().st_size
    first = load_demonstrations(path, *env[1:]).pop_trajectories()[0]
    seen = np.asarray(join([first]).obs[0][7], np.float32)
    assert_allclose(seen, np.eye(500)[7] if kind == "taxi" else frames[7])


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**11, 4), "1,490.1 GiB. The limit is half"), ((10**11, 0), "limit"), ((99, 4), "damaged")],
)
def test_a_header_that_claims_too_much_is_refused(shape, message, tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("obs.npy", header.getvalue())
    with pytest.raises(ValueError, match=message):
        load_demonstrations(tmp_path / "a.npz")
