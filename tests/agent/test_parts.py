"""The encoding, the filter and the decoding, each against another implementation."""

import collections

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.filter import MeanStdFilter
from ray.rllib.utils.spaces import space_utils
from ray.rllib.utils.spaces.repeated import Repeated

from tests.agent.spaces import random_space
from tf_action_dists import migrate
from tf_action_dists._agent import Decoding, Filter, images
from tf_action_dists._agent.agent import scalars
from tf_action_dists._rllib.config.settings import ParsedConfig
from tf_action_dists._rllib.observations import encoding_for

DEFAULTS = PPOConfig().to_dict()


def encoding(space, format=migrate.FORMAT, mask=None, **fields):
    config = ParsedConfig(DEFAULTS | fields | {"tfad": {"format": format, "action_mask": mask}})
    shown = spaces.Box(-1, 1, (1,))
    shown.original_space = space
    return encoding_for(config, shown)


def reordered(obs):
    if isinstance(obs, dict):
        return collections.OrderedDict((k, reordered(obs[k])) for k in reversed(list(obs)))
    return tuple(map(reordered, obs)) if isinstance(obs, tuple) else obs


def part_of(obs, path):
    return part_of(obs[path[0]], path[1:]) if path else obs


def test_any_observation_is_flattened_as_gymnasium_does_in_numpy_and_in_tensorflow():
    rng = np.random.default_rng(0)
    for seed in range(40):
        (space := random_space(rng)).seed(seed)
        encode, rows = encoding(space), [space.sample() for _ in range(3)]
        found = encode(list(map(reordered, rows)))
        assert_allclose(found.reshape(3, -1), [spaces.flatten(space, x) for x in rows], 1e-6)
        leaves = [tf.constant(np.array([part_of(x, p.path) for x in rows])) for p in encode.parts]
        assert_array_equal(encode.of_leaves(leaves), found)
        assert_allclose(encode.of_columns(np.float32(found)), found, 1e-6)


def test_a_repeated_space_has_rllibs_layout():
    item = spaces.Dict(a=spaces.Discrete(2), b=Repeated(spaces.Box(-1, 1, (2,)), 2))
    space = spaces.Tuple([Repeated(item, 3), spaces.Discrete(2)])
    rows = [([], 1), ([{"a": 1, "b": [np.float32([0.5, 1])]}, {"a": 0, "b": []}], 0)]
    assert_array_equal(
        encoding(space)(rows), list(map(get_preprocessor(space)(space).transform, rows))
    )


def test_only_128_bytes_that_are_no_mask_are_taken_for_ataris_ram():
    ram, x = spaces.Box(0, 255, (128,), np.uint8), np.full(128, 192, np.uint8)
    space = spaces.Dict(legal=ram, ram=ram)
    assert encoding(space, mask="legal")([{"legal": x, "ram": x}])[0, ::128].tolist() == [192, 0.5]
    ordinary = spaces.Box(-200, 200, (128,))
    assert encoding(ordinary)([x])[0, 0] == 192
    assert encoding(ordinary, format=2)([x])[0, 0] == 0.5
    # An old clone learned from the values as they were.
    assert encoding(ram, format=2, input="tf_action_dists._rllib.offline.Reader")([x])[0, 0] == 192


def test_what_envs_really_return_is_taken():
    assert encoding(spaces.Box(-1, 1, (1,)))([[1.5], 0.5, np.ones((1, 1))]).tolist() == [
        [1.5],
        [0.5],
        [1],
    ]
    pixels = encoding(spaces.Box(0, 255, (2,), np.uint8))
    assert pixels([[256, -1]]).tolist() == [[255, 0]]
    with pytest.warns(UserWarning, match="fractions, and are rounded"):
        assert pixels([[1.9, 3.0]]).tolist() == [[2, 3]]
    assert not np.shares_memory(pixels(given := np.ones((2, 2), np.uint8)), given)
    assert scalars([np.ones(1), 2, [[3]]], float, "reward").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"A reward must be a single value, not \[1, 2\]"):
        scalars([[1, 2]], float, "reward")


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"n": 3, "x": [0, 0]}, "observation 3 is not in Discrete.* at 'n'"),
        ({"n": 0.5, "x": [0, 0]}, "observation 0.5 is not in Discrete"),
        ({"n": 0, "x": [0]}, r"shape \(1,\) does not fit Box.* at 'x'"),
        ({"n": None, "x": [0, 0]}, "is None, which is no number"),
        ({"n": 0, "X": [0, 0]}, r"has keys \['n', 'X'\], but the space has \['n', 'x'\]"),
        ([0, 0, 0], "is a list; expected keys"),
    ],
)
def test_an_observation_that_does_not_fit_is_named(obs, message):
    with pytest.raises(ValueError, match=message):
        encoding(spaces.Dict(n=spaces.Discrete(3), x=spaces.Box(-1, 1, (2,))))([obs])


def test_the_filter_scales_as_rllibs_does_and_shares_its_statistics():
    rng, spared = np.random.default_rng(0), np.array([False, False, True])
    x = np.float32(rng.normal([1e3, 0, 0], [1, 1e-2, 1], (40, 3)))
    ours, theirs = Filter([spared], [np.dtype("f")]), MeanStdFilter((3,), clip=None)
    found = np.concatenate([ours.batch(part, update=True) for part in np.split(x[:20], [1, 4])])
    assert_allclose(found, np.where(spared, x[:20], list(map(theirs, x[:20]))), 1e-3, 1e-4)
    expected = np.where(spared, x[0], theirs(x[0], update=False))
    assert_allclose(ours.batch(tf.constant(x[:1]), update=False)[0], expected, 1e-4)

    runners = [ours.copy(), Filter([spared], ours.dtypes)]
    runners[0].reset_buffer()
    runners[1].sync(theirs)
    for runner, part in zip(runners, np.split(x[20:], [7]), strict=True):
        runner.batch(part, update=True)
        ours.apply_changes(runner.as_serializable())
    stats = ours.running_stats
    assert stats.n == 40
    assert_allclose([stats.mean, stats.std], [x.mean(0, float), x.std(0, float, ddof=1)], 1e-5)


def test_actions_reach_the_env_as_rllib_would_send_them_in_the_spaces_dtypes():
    space = spaces.Dict(
        a=spaces.Box(np.float32([-2, 10]), np.float32([2, 14])),
        b=spaces.Tuple(
            [spaces.Box(0.1, 0.7, (), np.float64), spaces.Box(-128, 127, (1,), np.int8)]
        ),
        c=spaces.Discrete(3, start=1),
    )
    batch = {
        "a": np.float32([[0.3, 7]]),
        "b": (np.float32([-0.4]), np.int8([[-3]])),
        "c": np.int32([2]),
    }
    decoding = Decoding(space, rescales=True, clips=False, flattens=True)
    (sent,), row = decoding(batch), tree.map_structure(lambda x: x[0], batch)
    theirs = space_utils.unsquash_action(row, space_utils.get_base_struct_from_space(space))
    tree.map_structure(lambda x, y: assert_allclose(x, y, 1e-7), sent, theirs, check_types=False)
    assert [x.dtype for x in tree.flatten(sent)] == [np.float32, np.float64, np.int8, np.int64]
    sent["a"] *= 2  # An env may do so.
    for decode, x, y in zip(decoding.leaves, *map(tree.flatten, (batch, theirs)), strict=True):
        assert_allclose(decode(tf.constant(x))[0], y, 1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((64, 64, 3), (0, 1)), ((3, 64, 64), (1, 2)), ((30, 40), (0, 1)), ((8, 8, 111), (0, 1))),
        *(
            ((20, 8, 8), (1, 2)),
            ((3, 60, 80), (1, 2)),
            ((4, 9, 12, 3), (1, 2)),
            ((4, 3, 9, 12), (2, 3)),
        ),
    ],
)
def test_the_height_and_width_are_found_in_any_order_of_channels(shape, axes):
    assert images.spatial_axes(shape) == axes
