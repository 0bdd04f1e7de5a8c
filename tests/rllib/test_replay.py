"""Our replay buffers against RLlib's own, which they must equal draw for draw."""

import pickle
import random

import numpy as np
import pytest
import tree
from numpy.testing import assert_allclose, assert_equal
from ray.rllib.algorithms.dqn import dqn
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import replay_buffers as stock

from tf_action_dists._rllib import replay

NAMES = ["MultiAgentReplayBuffer", "MultiAgentPrioritizedReplayBuffer"]


def steps(rng, count, kind="plain"):
    obs = rng.normal(size=(count, 3)).astype(np.float32)
    columns = {
        "obs": {"a": obs, "b": (rng.integers(9, size=count),)} if kind == "nested" else obs,
        "new_obs": obs * rng.integers(2, size=(count, 1)),  # which compress to several lengths
        "rewards": rng.normal(size=count).astype(np.float32),
        "weights": np.full(count, rng.uniform(0.5, 2)),
        "infos": [{"n": [int(n)]} for n in rng.integers(9, size=count)],
    }
    if kind == "changing" and rng.random() < 0.1:
        columns["rewards"] = columns["rewards"] + np.float64(1e-12) * np.ones(count)
    batch = SampleBatch(columns, _num_grad_updates=int(rng.integers(9)))
    return batch.compress() if kind == "compressed" else batch


def draw(buffer, seed, size=16):
    random.seed(seed)
    return dqn.sample_min_n_steps_from_buffer(buffer, size, count_by_agent_steps=False)


def assert_same(ours, theirs):
    assert ours.count == theirs.count and set(ours.policy_batches) == set(theirs.policy_batches)
    for name, batch in ours.policy_batches.items():
        a, b = dict(batch), dict(theirs[name])
        assert_allclose(batch.num_grad_updates, theirs[name].num_grad_updates)
        assert_allclose(a.pop("weights"), b.pop("weights"), rtol=1e-12)
        assert_equal(a, b)
        tree.map_structure(lambda x, y: assert_equal(np.result_type(x), np.result_type(y)), a, b)


def fill(buffers, rng, kind="plain"):
    for seed in range(30):
        batch = steps(rng, int(rng.integers(1, 6)), kind)
        for buffer in buffers:
            buffer.add(batch)
        drawn = [draw(buffer, seed) for buffer in buffers]
        assert_same(*drawn)
        if hasattr(buffers[0], "update_priorities"):
            rows = drawn[0]["default_policy"]["batch_indexes"]
            errors = rng.normal(size=len(rows))
            for buffer in buffers:
                buffer.update_priorities({"default_policy": (rows, errors)})


@pytest.mark.parametrize("kind", ["plain", "nested", "compressed", "changing"])
@pytest.mark.parametrize("name", NAMES)
def test_a_buffer_gives_the_batches_of_rllibs(name, kind):
    ours, theirs = (getattr(module, name)(capacity=37) for module in (replay, stock))
    fill([ours, theirs], np.random.default_rng(0), kind)
    assert (ours.sample_steps(4) is None) == (kind == "changing")
    for key in ("added_count", "num_entries", "eviction_started"):
        assert len({b.stats()["policy_default_policy"][key] for b in (ours, theirs)}) == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_buffers_state_passes_to_rllibs_and_back(name):
    rng = np.random.default_rng(1)
    first = [getattr(module, name)(capacity=37) for module in (replay, stock)]
    fill(first, rng)
    second = [type(buffer)(capacity=37) for buffer in first]
    for buffer, source in zip(second, first[::-1], strict=True):
        state = pickle.dumps(source.get_state())
        assert b"tf_action_dists" not in state
        buffer.set_state(pickle.loads(state))
    assert second[0].sample_steps(1)
    assert_same(draw(second[0], 3), draw(first[1], 3))
    fill(second, rng)


@pytest.mark.parametrize("name", NAMES)
def test_the_training_step_asks_once_for_as_many_steps_as_rllib_gathers(name):
    rng = np.random.default_rng(2)
    batch = MultiAgentBatch({policy: steps(rng, 5) for policy in "abc"}, 5)
    sizes = []
    for module in (replay, stock):
        (buffer := getattr(module, name)()).add(batch)
        with replay.asked_once(buffer):
            drawn = draw(buffer, 0)
        sizes.append([drawn.count, *map(len, drawn.policy_batches.values())])
        assert buffer.replay_timer.count == (1 if module is replay else 6)
    assert sizes == [[18, 6, 6, 6]] * 2


@pytest.mark.parametrize("name", NAMES)
def test_whole_fragments_are_kept_as_rllib_keeps_them(name):
    pair = [getattr(m, name)(capacity=37, storage_unit="fragments") for m in (replay, stock)]
    rng = np.random.default_rng(3)
    for seed in range(5):
        batch = steps(rng, 4)
        for buffer in pair:
            buffer.add(batch)
        assert_same(*(draw(buffer, seed) for buffer in pair))


def test_a_priority_of_nan_is_refused():
    (buffer := replay.MultiAgentPrioritizedReplayBuffer()).add(steps(np.random.default_rng(), 2))
    with pytest.raises(ValueError, match="above zero, not nan"):
        buffer.update_priorities({"default_policy": ([0], np.array([np.nan]))})
