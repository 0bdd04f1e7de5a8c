"""Our replay buffers against the paper's formulas, and against the states of RLlib's own."""

import pickle
import tracemalloc

import numpy as np
import pytest
import tree
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import replay_buffers as stock
from scipy import stats

from tf_action_dists._q_learning.replay.steps import Steps
from tf_action_dists._rllib import replay

NAMES = ["MultiAgentReplayBuffer", "MultiAgentPrioritizedReplayBuffer"]
POLICY = "default_policy"
OBSERVE = {
    "plain": lambda t: np.float32(t[:, None] * [1, 2]),
    "nested": lambda t: {"a": np.uint8(t[:, None] + np.zeros(600)), "b": (t,)},
    "flattened": lambda t: np.float32(t[:, None] + np.r_[np.zeros(600), 0.5, -300, np.inf]),
    "floats": lambda t: np.float32(t[:, None] + np.linspace(0, 1, 600)),
}


def steps(start, stop, kind="plain"):
    t, observe = np.arange(start, stop), OBSERVE.get(kind, OBSERVE["plain"])
    columns = {"obs": observe(t), "new_obs": observe(t + 1), "t": t, "rewards": np.float32(t)}
    batch = SampleBatch(columns | {"infos": [{"t": [int(n)]} for n in t]})
    return batch.compress(bulk=kind == "bulk") if kind in ("compressed", "bulk") else batch


def assert_holds(buffer, start, stop, kind="plain"):
    np.random.seed(0)
    batch = buffer.sample(600)[POLICY]
    t, observe = batch["t"], OBSERVE.get(kind, OBSERVE["plain"])
    assert set(t) == set(range(start, stop)) and len(buffer) == stop - start
    assert [info["t"][0] for info in batch["infos"]] == t.tolist()
    for name, expected in {"obs": observe(t), "new_obs": observe(t + 1)}.items():
        assert_equal(batch[name], expected)
        tree.map_structure(lambda a, b: assert_equal(a.dtype, b.dtype), batch[name], expected)


@pytest.mark.parametrize("kind", [*OBSERVE, "compressed", "bulk"])
@pytest.mark.parametrize("name", NAMES)
def test_a_buffer_and_its_restored_state_give_the_latest_steps(name, kind):
    buffer, smaller = (getattr(replay, name)(capacity=n) for n in (37, 20))
    for start in range(0, 100, 5):
        buffer.add(steps(start, start + 5, kind))
    assert_holds(buffer, 63, 100, kind)
    state = pickle.dumps(buffer.get_state())
    assert b"tf_action_dists" not in state
    smaller.set_state(pickle.loads(state))
    smaller.add(steps(100, 103, kind))
    assert_holds(smaller, 83, 103, kind)


def test_steps_are_drawn_and_weighted_as_in_the_paper():
    buffer = replay.MultiAgentPrioritizedReplayBuffer(capacity=200, prioritized_replay_eps=0)
    buffer.add(steps(0, 140))
    errors = np.random.default_rng(0).normal(size=140) * 30
    buffer.update_priorities({POLICY: (np.arange(140), errors)})
    buffer.add(steps(140, 150))
    chances = np.r_[np.abs(errors), [np.abs(errors).max()] * 10] ** 0.6
    np.random.seed(0)
    batch = buffer.sample(50_000)[POLICY]
    counts = np.bincount(batch["t"], minlength=150)
    assert stats.chisquare(counts, chances / chances.sum() * 50_000).pvalue > 0.01
    assert_allclose(batch["weights"], (chances[batch["t"]] / chances.min()) ** -0.4, rtol=1e-5)
    with pytest.raises(ValueError, match="above zero, not nan"):
        buffer.update_priorities({POLICY: ([0], np.array([np.nan]))})


@pytest.mark.parametrize("name", NAMES)
def test_a_state_in_rllibs_form_is_taken_whole(name):
    """Earlier releases saved that form."""
    ours, theirs = (getattr(module, name)(capacity=37) for module in (replay, stock))
    theirs.add(steps(0, 50))
    if is_prioritized := "Prioritized" in name:
        theirs.update_priorities({POLICY: (np.arange(37), np.arange(37) + 1.0)})
    ours.set_state(theirs.get_state())
    if is_prioritized:
        batch = ours.sample(99)[POLICY]
        assert_allclose(batch["weights"], (batch["t"] % 37 + 1.0) ** (-0.6 * 0.4), rtol=1e-5)
    ours.add(steps(50, 52))
    assert_holds(ours, 15, 52)


def test_changes_add_up_to_the_buffer_and_do_not_grow_with_it():
    rng, source, copy, sizes = np.random.default_rng(0), Steps(500, 0.6), Steps(500, 0.6), []
    for start in range(0, 800, 20):
        source.add({k: x for k, x in steps(start, start + 20).items() if k != "infos"})
        source.prioritize(rng.integers(len(source), size=8), rng.uniform(1, 9, 8))
        sizes.append(len(saved := pickle.dumps(source.changes(start))))
        copy.apply(pickle.loads(saved))
    assert_equal(copy.take(np.arange(500)), source.take(np.arange(500)))
    assert_array_equal(copy.priorities.values, source.priorities.values)
    assert max(sizes) < 1.5 * min(sizes)


@pytest.mark.parametrize("others", [0, 3])
def test_frames_are_stored_once_and_as_bytes(others):
    """With `others`, the frame has been flattened into floats together with a vector."""
    rng, buffer = np.random.default_rng(0), replay.MultiAgentReplayBuffer(capacity=200)
    tracemalloc.start()
    for _ in range(30):
        seen = rng.integers(256, size=(21, 84, 84, 4), dtype=np.uint8)
        if others:
            seen = np.hstack([seen.reshape(21, -1), rng.random((21, others), np.float32)])
        later = np.minimum(np.arange(3, 23), 20)
        buffer.add(SampleBatch(obs=seen[:-1], new_obs=seen[later]))
    del seen
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / 200 * 100_000 < 3.1e9


@pytest.mark.parametrize("name", NAMES)
def test_whole_fragments_stay_in_rllibs_lists(name):
    buffer = getattr(replay, name)(capacity=37, storage_unit="fragments")
    buffer.add(steps(0, 4))
    assert buffer.sample(2)[POLICY]["t"].tolist() == [0, 1, 2, 3] * 2
