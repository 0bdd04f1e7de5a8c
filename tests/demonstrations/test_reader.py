import struct
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.demonstrations.files import demo_bytes, image, png, record, varint, vector
from tf_action_dists import ActionSpec, ActionTuple
from tf_action_dists.demonstrations import (
    DemonstrationTrajectory,
    LocalDemonstrationProvider,
    record_demonstrations,
)

# Two episodes: the first is cut short by a time limit after two steps, the second is unfinished.
RECORDER = [
    record([[0], []], [0], [0], mask=[False, False, True]),
    record([[1], []], [0.5], [1], reward=1),
    record([[2], []], [-1], [2], reward=2, done=True, limit=True),
    record([[3], []], [0], [0], reward=9, mask=[False, True, False]),
    record([[4], []], [1], [2], reward=3),
]
HYBRID = {"continuous": 1, "branches": [3]}
OLDER = [
    record([[0]], old=[1, 0]),
    record([[1]], old=[2, 1], reward=1, done=True),
    record([[2]], old=[0, 1], reward=2),
    record([[3]], reward=3),
]
OLD = {"branches": [3, 2], "old": True, "trailer": False}


def steps(provider):
    return [
        [
            (
                e.obs[0].item(),
                *e.action.continuous[0],
                *e.action.discrete[0],
                e.reward,
                e.done,
                e.interrupted,
            )
            for e in t.experiences
        ]
        for t in provider.pop_trajectories()
    ]


def test_recorder_alignment(load):
    provider = load(demo_bytes(RECORDER, **HYBRID))
    spec = provider.get_behavior_spec()
    assert (spec.observation_shapes, spec.action_spec) == ([(1,), (0,)], ActionSpec(1, (3,)))
    assert spec.observation_space == spaces.Box(-np.inf, np.inf, (1,))
    assert list(provider.alignments.values()) == ["recorder"]
    assert steps(provider) == [
        [(0, 0.5, 1, 1, False, False), (1, -1, 2, 2, True, True)],
        [(3, 1, 2, 3, False, False)],
    ]
    assert provider.pop_trajectories() == []


def test_older_alignment_and_old_fields(load):
    expected = [
        [(0, 1, 0, 1, True, False)],
        [(1, 2, 1, 2, False, False), (2, 0, 1, 3, False, False)],
    ]
    assert steps(load(demo_bytes(OLDER, **OLD))) == expected
    by_hand = load(demo_bytes(OLDER, **OLD), alignment="recorder")
    assert steps(by_hand) == [[(0, 2, 1, 1, True, False)]]
    continuous = demo_bytes([record([[0]], old=[0.25]), record([[1]])], continuous=1, old=True)
    assert steps(load(continuous)) == [[(0, 0.25, 0, False, False)]]


def test_masks_previous_actions_and_sample_batch(load):
    first, second = load(demo_bytes(RECORDER, **HYBRID)).pop_trajectories()
    batch = first.to_sample_batch()
    experiences = first.experiences + second.experiences
    assert_array_equal(
        [e.action_mask for e in experiences],
        np.bool_([[1, 1, 0], [1, 1, 1], [1, 0, 1]]),
        strict=True,
    )
    zero = ActionTuple([[0]], [[0]])
    assert [e.prev_action for e in experiences] == [zero, ActionTuple([[0.5]], [[1]]), zero]
    expected = {
        "obs": [[0], [1]], "new_obs": [[1], [2]], "actions": [[0.5, 1], [-1, 2]], "rewards": [1, 2],
        "prev_actions": [[0, 0], [0.5, 1]], "terminateds": [False, False],
        "truncateds": [False, True],
    }  # fmt: skip
    by_hand = DemonstrationTrajectory(first.experiences, first.final_obs).to_sample_batch()
    for key, values in expected.items():
        assert batch[key].tolist() == by_hand[key].tolist() == values


A, B = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3))


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        (image(png(A), [4, 5, 3]), A),
        (image(png(A), [3, 4, 5]), A.transpose(2, 0, 1)),
        (image(png(A), [4, 5, 1]), A.mean(2, keepdims=True)),
        (image(png(A) + png(B), [4, 5, 4]), np.dstack([A, B[..., 0]])),
        (image(png(A) + png(B), [2, 4, 5], [1, 1, 1, -1, 0, -1]), np.stack([B[..., 1], A.mean(2)])),
    ],
    ids=["last", "first", "grey", "stacked", "mapped"],
)
def test_png_observations(load, observation, expected):
    (trajectory,) = load(
        demo_bytes([record([observation], [0])] * 2, continuous=1)
    ).pop_trajectories()
    assert_allclose(trajectory.experiences[0].obs[0], expected / 255, atol=1e-6)


def test_a_folder(tmp_path):
    (folder := tmp_path / "mes démos").mkdir()
    for name in ("b ü.DEMO", "a.demo"):
        (folder / name).write_bytes(demo_bytes(RECORDER, **HYBRID))
    for name in ("a.demo.meta", "._a.demo", "notes.txt"):
        (folder / name).write_text("not a recording")
    assert len(LocalDemonstrationProvider(str(folder)).pop_trajectories()) == 4
    (folder / "c.demo").write_bytes(demo_bytes(OLDER, **OLD))
    with pytest.raises(ValueError, match=r"c\.demo.*differs from.*a\.demo"):
        LocalDemonstrationProvider(folder)
    with pytest.raises(ValueError, match=r"holds no \.demo"):
        LocalDemonstrationProvider(tmp_path)
    with pytest.raises(FileNotFoundError):
        LocalDemonstrationProvider(tmp_path / "missing.demo")


def with_third(body):
    return demo_bytes([*RECORDER[:2], body], **HYBRID)


def alone(observation):
    return demo_bytes([record([observation], [0])] * 2, continuous=1)


HUGE_PNG = png(A)[:16] + struct.pack(">II", 60_000, 60_000) + png(A)[24:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"Some text file, long enough to fill a header.\n" * 3, r"not a \.demo"),
        (png(A), r"not a \.demo"),
        (bytes(100), r"not a \.demo"),
        (demo_bytes(RECORDER, **HYBRID)[:20], "cut off"),
        (demo_bytes(RECORDER, **HYBRID, trailer=False)[:-3], "record 4.*cut off.*salvage"),
        (demo_bytes(RECORDER, **HYBRID, count=0, trailer=False), "interrupted.*salvage"),
        (demo_bytes(RECORDER, **HYBRID, version=7), "unknown version 7"),
        (demo_bytes([], **HYBRID), "no step"),
        (demo_bytes(RECORDER, branches=[2**30]), "over the limit"),
        (
            demo_bytes([], **HYBRID, count=1, trailer=False) + varint(2**34),
            "record 0.*over the limit",
        ),
        (with_third(record([[2], []], [0], [0], mask=[True])), "record 2.*mask has 1.*have 3"),
        (with_third(record([[2], []], [0], [3])), "record 2.*out of range"),
        (with_third(record([[2], []], [0, 0], [0])), "record 2.*do not fit"),
        (with_third(record([[2], []], [np.nan], [0])), "record 2.*not finite"),
        (with_third(record([[2, 2], []], [0], [0])), "record 2.*shapes"),
        (
            demo_bytes([RECORDER[0], record([[2], []]), RECORDER[1]], **HYBRID),
            "record 1.*no action",
        ),
        (alone(vector([1], [2**20, 2**20])), "record 0.*over the limit"),
        (alone(vector([1], [2])), "1 values"),
        (alone(image(HUGE_PNG, [4, 5, 3])), "60000 x 60000"),
        (alone(image(png(A)[:-20], [4, 5, 3])), "PNG is cut off"),
        (alone(image(png(A), [4, 5, 2], [0, 1])), "mapping"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(load, data, message):
    with pytest.raises(ValueError, match=rf"a\.demo: .*{message}"):
        load(data)


def test_salvage(load):
    with pytest.warns(UserWarning, match="Salvaged 4 records"):
        provider = load(demo_bytes(RECORDER, **HYBRID, count=0, trailer=False)[:-3], salvage=True)
    assert steps(provider) == steps(load(demo_bytes(RECORDER, **HYBRID)))[:1]
    with pytest.warns(UserWarning, match="cut off"):
        assert list(load(demo_bytes(OLDER, **OLD)[:-3], salvage=True).alignments.values()) == [
            "older"
        ]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):

    path = record_demonstrations(
        "Pendulum-v1",
        lambda obs: [0.5],
        tmp_path_factory.mktemp("d") / "a.demo",
        max_steps=2,
        seed=0,
    )
    return path, [
        path.read_bytes(),
        demo_bytes(RECORDER, **HYBRID),
        alone(image(png(A), [4, 5, 3])),
    ]


@settings(max_examples=1000)
@given(data=st.data(), salvage=st.booleans())
def test_damage_gives_valid_steps_or_a_value_error(samples, data, salvage):
    path, originals = samples
    damaged = bytearray(data.draw(st.sampled_from(originals)))
    positions = st.integers(0, len(damaged) - 1)
    for position, value in data.draw(
        st.lists(st.tuples(positions, st.integers(0, 255)), max_size=3)
    ):
        damaged[position] = value
    path.write_bytes(damaged[: data.draw(st.none() | positions)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            provider = LocalDemonstrationProvider(path, salvage=salvage)
        except ValueError as error:
            assert str(path) in str(error)
            return
    spec = provider.get_behavior_spec()
    for e in (e for t in provider.pop_trajectories() for e in t.experiences):
        assert [x.shape for x in e.obs] == spec.observation_shapes
        assert (e.action.discrete < spec.action_spec.discrete_branches).all()
