import numpy as np
import pytest
import tree
from gymnasium import spaces
from hypothesis import given
from numpy.testing import assert_array_equal

from tests.strategies import action_spaces
from tf_action_dists import ActionSpec, ActionTuple, LogProbsTuple


def test_a_missing_half_has_width_zero():
    actions = ActionTuple(discrete=[[1.0], [2.0]])
    assert_array_equal(actions.continuous, np.zeros((2, 0), np.float32), strict=True)
    assert_array_equal(actions.discrete, np.int32([[1], [2]]), strict=True)
    actions.add_continuous([[1], [2]])
    assert_array_equal(actions.continuous, np.float32([[1], [2]]), strict=True)
    assert_array_equal(LogProbsTuple(discrete=[[-0.5]]).discrete, np.float32([[-0.5]]), strict=True)
    assert ActionTuple().discrete.shape == (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ActionTuple([[0]], [[0], [1]]), "1 agents.*has 2"),
        (lambda: ActionTuple(discrete=[[0]]).add_continuous([[0], [1]]), "2 agents.*has 1"),
        (lambda: ActionTuple(discrete=[[0.5]]), "whole numbers"),
        (lambda: ActionTuple(discrete=[[np.nan]]), "whole numbers"),
        (lambda: ActionTuple(discrete=[[2**40]]), "int32"),
        (lambda: ActionTuple([0.0]), r"\[agents, columns\]"),
        (lambda: ActionSpec(-1, ()), "at least 0"),
        (lambda: ActionSpec(0, ()).to_space(), "no action"),
        (lambda: ActionSpec(0, (2,)).to_tuple(2), "out of range"),
        (lambda: ActionSpec(2, ()).to_tuple([1, 2, 3]), "does not fit"),
        (lambda: ActionSpec(2, ()).from_tuple(ActionTuple([[1]])), "do not fit"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_spec_and_spaces():
    spec = ActionSpec(2, [3, 4])
    assert spec.to_space() == spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 4])])
    assert ActionSpec.from_space(spec.to_space()) == spec
    assert spec.empty_action(3) == ActionTuple(np.zeros((3, 2)), np.zeros((3, 2)))
    drawn = spec.random_action(4000, seed=0)
    assert [np.unique(column).tolist() for column in drawn.discrete.T] == [[0, 1, 2], [0, 1, 2, 3]]
    assert -1 <= drawn.continuous.min() < -0.99 and 0.99 < drawn.continuous.max() <= 1


def test_columns_follow_sorted_keys_and_count_from_zero():
    space = spaces.Dict(
        z=spaces.Discrete(3, start=-1), b=spaces.Box(0, 9, ()), a=spaces.MultiBinary(2)
    )
    actions = ActionSpec.from_space(space).to_tuple({"z": 1, "b": 4.5, "a": [1, 0]})
    assert actions == ActionTuple([[4.5]], [[1, 0, 2]])


@given(action_spaces)
def test_any_action_comes_back_unchanged(space):
    space.seed(0)
    spec, batch = ActionSpec.from_space(space), [space.sample() for _ in range(3)]
    batch = tree.map_structure(lambda *rows: np.stack(rows), *batch)
    tree.map_structure(
        lambda a, b: assert_array_equal(a, b, strict=True),
        spec.from_tuple(spec.to_tuple(batch)),
        batch,
    )
    assert space.contains(spec.from_tuple(spec.random_action(1, 0), batched=False))
