import numpy as np
import pytest
import tree
from gymnasium import spaces
from hypothesis import given, settings
from numpy.testing import assert_allclose
from ray.rllib.utils.spaces.simplex import Simplex

import tf_action_dists as tfad
from tests.distributions.cases import row
from tests.distributions.test_conformance import contains
from tests.modes import run
from tests.strategies import action_spaces

BOX = spaces.Box(-2, 2, (1,))


def width(cls):
    return cls.required_model_output_shape(None, {})


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(np.array([0, 0]), np.array([3, 20]), dtype=np.int32), 25),
        (spaces.Box(-100, 100, (1,), np.int8), 201),
        (spaces.Box(0, 255, (1,), np.uint8), 256),
        (spaces.MultiBinary([2, 3]), 6),
        (spaces.MultiDiscrete(np.full((3, 3), 2)), 18),
        (spaces.Box(-1, 1, (2, 3), np.float64), 12),
        (spaces.Box(0, 1, ()), 2),
        (Simplex((3, 4)), 12),
    ],
    ids=str,
)
def test_width_shape_and_dtype(space, expected):
    cls = tfad.distribution_for(space)
    assert width(cls) == expected and type(width(cls)) is int
    d = cls(np.zeros((5, expected), np.float32))
    for action in (d.sample(), d.deterministic_sample()):
        assert (action.shape, action.dtype) == ((5, *space.shape), space.dtype)
        assert contains(space, row(action, 0))


@settings(max_examples=12)
@given(action_spaces)
def test_any_nest_gets_legal_actions(space):
    cls = tfad.distribution_for(space)

    def outputs(x):
        d = cls(x, seed=0)
        return (
            d.sample(),
            d.deterministic_sample(),
            d.sampled_action_logp(),
            cls(x).logp(d.sample()),
        )

    x = np.random.default_rng(0).normal(0, 2, (4, width(cls))).astype("f")
    sample, greedy, *logps = run("graph", outputs, x)
    assert all(contains(space, row(a, i)) for a in (sample, greedy) for i in range(4))
    assert_allclose(*logps, rtol=1e-5, atol=1e-5)


def test_names_and_options_by_leaf():
    space = spaces.Dict(
        a=spaces.Tuple([BOX, BOX]), b=spaces.Discrete(2), c=spaces.Discrete(2), d=BOX
    )
    cls = tfad.distribution_for(
        space,
        {"a": "beta", "b": ("categorical", {"temperature": 0.5})},
        temperature=1.0,
        std_scale=2,
    )
    entropies = cls(np.float32([[0, 0, 0, 0, 0, 1, 0, 1, 0, 0]])).entropy_parts()
    expected = {
        "a": (np.log(4) - 0.077459,) * 2,
        "b": 0.365334,
        "c": 0.582203,
        "d": 1.418939 + np.log(2),
    }
    tree.map_structure(lambda a, b: assert_allclose(a, b, atol=1e-5), entropies, expected)


def test_leaves_of_a_seeded_nest_are_independent():
    first, second = tfad.distribution_for(spaces.Tuple([BOX, BOX]), "beta", seed=0)(
        np.zeros((2000, 4))
    ).sample()
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.07


def test_a_dict_named_like_options_is_a_nest():
    space = spaces.Tuple([BOX, spaces.Dict(temperature=BOX)])
    parts = tfad.distribution_for(space, ("beta", {"temperature": "deterministic"}))(
        np.zeros((1, 3))
    ).flat_child_distributions
    assert [type(part).__name__ for part in parts] == ["Beta", "Deterministic"]


@pytest.mark.parametrize(
    ("leaf", "dist", "message"),
    [
        (spaces.Text(3), "auto", "No distribution serves Text"),
        (spaces.Graph(BOX, None), "auto", "No distribution serves Graph"),
        (spaces.Box(-np.inf, np.inf, (1,), np.int64), "auto", "unbounded or too large"),
        (spaces.Box(0, 10**6, (1,), np.int32), "auto", "unbounded or too large"),
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), "auto", "over the limit"),
        (spaces.Discrete(10**9), "auto", "over the limit"),
        (spaces.Box(0, np.inf, (1,)), "beta", "finite bounds"),
        (spaces.Box(1, 1, (1,)), "squashed_gaussian", "low < high"),
        (BOX, "slate", "cannot serve"),
        (BOX, {"x": "beta"}, "single name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_leaf(leaf, dist, message):
    with pytest.raises(ValueError, match=message) as caught:
        tfad.distribution_for(spaces.Dict(arm=spaces.Tuple([BOX, leaf])), {"arm": {1: dist}})
    assert "'arm/1'" in str(caught.value)
