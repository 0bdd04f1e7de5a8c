"""Recordings as Unity's users make them: flawed, interleaved, early, or huge once decoded."""

import struct

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.demonstrations.files import blob, demo_bytes, floats, image, number, png, record, varint
from tests.demonstrations.test_reader import HYBRID, RECORDER, steps
from tf_action_dists.demonstrations import LocalDemonstrationProvider, record_demonstrations


def walk(third):
    """Five records of one episode, each holding the action that led to it."""
    return [third if t == 2 else record([[t]], [t / 8], [t % 3], reward=t) for t in range(5)]


def test_the_alignment_of_a_cut_file_is_called_a_guess(load):
    moving = [record([[t]], [0.5 + t / 8], [1]) for t in range(4)]  # the first action is not zero
    data = demo_bytes(moving, **HYBRID, trailer=False)[:-3]
    with pytest.warns(UserWarning, match="'recorder' is a guess.*--alignment"):
        assert [step[:2] for step in steps(load(data, salvage=True))[0]] == [(0, 0.625), (1, 0.75)]
    with pytest.warns(UserWarning) as caught:
        load(data, salvage=True, alignment="older")
    assert "guess" not in str(caught[0].message)


def test_the_earliest_layout_is_named(load):
    bare = floats(1, [0.5, 1]) + floats(4, [1]) + varint(7 << 3 | 5) + struct.pack("<f", 1)
    with pytest.raises(ValueError, match="early version of ML-Agents"):
        load(
            demo_bytes(
                [bare + number(8, 1), blob(2, png(np.zeros((2, 2)))) + bare], branches=[3], old=True
            )
        )


@pytest.mark.parametrize(
    ("third", "salvage", "kept"),
    [
        (record([[2]], [0], [-1]), False, [[0], [2, 3]]),
        (record([[2]], [0], [7]), True, [[0], [2, 3]]),
        (record([[2]], [np.inf], [0]), True, [[0], [2, 3]]),
        (record([[2]], [0], [0], reward=np.nan), True, [[0], [2, 3]]),
        (record([[np.inf]], [0], [0]), True, [[0], [3]]),
    ],
)
def test_a_flawed_record_costs_only_its_own_steps(load, third, salvage, kept):
    data = demo_bytes(walk(third), **HYBRID)
    with pytest.warns(UserWarning, match=f"Left out {4 - sum(map(len, kept))} step.*record 2"):
        episodes = steps(load(data, salvage=salvage))
    assert episodes == [
        [(t, (t + 1) / 8, (t + 1) % 3, t + 1, False, False) for t in e] for e in kept
    ]
    if salvage:
        with pytest.raises(ValueError, match=r"record 2.*salvage"):
            load(data)


def test_our_own_recording_keeps_its_infinite_observations(tmp_path):
    env = gym.make("Pendulum-v1")
    env = gym.wrappers.TransformObservation(env, lambda obs: obs + np.inf, env.observation_space)
    path = record_demonstrations(env, lambda obs: [0.0], tmp_path / "a.demo", max_steps=3)
    with pytest.warns(UserWarning, match="infinite"):
        assert len(LocalDemonstrationProvider(path).pop_trajectories()[0]) == 3


def test_salvage_skips_a_folders_useless_files(tmp_path):
    (tmp_path / "a.demo").touch()
    (tmp_path / "b.demo").write_bytes(demo_bytes(RECORDER[:1], **HYBRID))
    with pytest.raises(ValueError, match="empty"):
        LocalDemonstrationProvider(tmp_path, salvage=True)
    (tmp_path / "c.demo").write_bytes(demo_bytes(RECORDER, **HYBRID))
    with pytest.raises(ValueError, match=r"a\.demo.*salvage"):
        LocalDemonstrationProvider(tmp_path)
    with pytest.warns(UserWarning, match="Skipped") as caught:
        provider = LocalDemonstrationProvider(tmp_path, salvage=True)
    assert len(caught) == 2 and len(provider.pop_trajectories()) == 2


def test_interleaved_agents_keep_their_own_actions(load):
    records = [
        record([[10 * agent + t]], [agent], [t], reward=t, done=t == 2, id=agent)
        for t in range(3)
        for agent in (1, 0)
    ]
    assert steps(load(demo_bytes(records, **HYBRID))) == [
        [(10 * agent + t, agent, t + 1, t + 1, t == 1, False) for t in range(2)] for agent in (1, 0)
    ]


@pytest.mark.parametrize("channels", [1, 3, 4, 5])
def test_alpha_is_a_channel_as_in_unitys_loader(load, channels):
    a, b = np.random.default_rng(0).integers(256, size=(2, 6, 7, 4))
    observation = image(png(a) + png(b), [6, 7, channels])
    (episode,) = load(demo_bytes([record([observation], [0])] * 2, continuous=1)).pop_trajectories()
    expected = a.mean(2, keepdims=True) if channels == 1 else np.dstack([a, b])[..., :channels]
    assert_allclose(episode.experiences[0].obs[0], expected / 255, atol=1e-6)


@pytest.mark.parametrize("salvage", [False, True])
def test_images_past_the_budget_are_refused_before_any_is_decoded(load, salvage):
    blank = record([image(png(np.zeros((2048, 2048, 3))), [2048, 2048, 3])], [0])
    with pytest.raises(ValueError, match=r"would take 3\.8 GiB, over the budget of 1\.5 GiB"):
        load(demo_bytes([blank] * 80, continuous=1, count=0, trailer=False), salvage=salvage)
