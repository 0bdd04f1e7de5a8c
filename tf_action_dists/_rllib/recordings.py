"""Recorded steps in the form that a policy takes and emits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._action_tuple import ActionSpec, ActionTuple
from .._agent.offers import Offer, beside
from .._demonstrations.spec import BehaviorSpec, encoded_shape, observation_leaves, provenance
from .._demonstrations.trajectory import Columns, flat_observations, side_by_side
from .._numerics.ops import IMPOSSIBLE
from .._spaces import codec
from .agents import agent_of
from .types import Leaf, Nest, Policy, Space

_VALUES_PER_CHUNK = 2**22
_STEPS_AT_ONCE = 256  # An allocation's tables may be large.


def with_mask(spec: BehaviorSpec, key: str, others: Sequence[Offer] = ()) -> gym.Space:
    """The observation space of a policy that reads the recording's masks under `key`."""
    if provenance(spec).mask_key == key:
        return spec.observation_space
    mask = gym.spaces.Box(0, 1, (sum(spec.action_spec.discrete_branches),))
    return beside(spec.observation_space, key, mask, others)


def _size(space: Space) -> int:
    return sum(math.prod(encoded_shape(leaf)) for leaf, _ in observation_leaves(space))


class Translator:
    """Checks that a policy fits a recording, and converts the recording's columns for it."""

    def __init__(self, policy: Policy, spec: BehaviorSpec) -> None:
        if policy.model.get_initial_state() or policy.config["_disable_preprocessor_api"]:
            raise ValueError(
                "Demonstrations need a feed-forward model, with RLlib's preprocessors on."
            )
        self._policy, self._spec = policy, ActionSpec.from_space(policy.action_space)
        if self._spec != spec.action_spec:
            raise ValueError(
                f"The policy has {self._spec}, but the recording has {spec.action_spec}."
            )
        self.agent = agent = agent_of(policy)
        self.mask_key = key = agent.mask_key
        space = agent.encoding.space
        self._mask_at = None  # where the mask goes, if the recorded observations lack it
        size = _size(spec.observation_space)
        parts: dict[str, Space] = getattr(space, "spaces", {})
        if key and key != provenance(spec).mask_key and key in parts:
            self._mask_at = sum(map(_size, list(parts.values())[: list(parts).index(key)]))
            size += sum(spec.action_spec.discrete_branches)
        if size != _size(space):
            raise ValueError(
                f"The policy observes {_size(space)} values, in {_spaces.describe(space, ())}, "
                f"but the recording gives {size}."
            )
        leaves = _spaces.leaves(policy.action_space)
        self.leaves = [(leaf, agent.decoding.as_emitted(leaf)) for leaf in leaves]

    @property
    def sees_finals(self) -> bool:
        """Whether a recorded last observation is all that the policy observes. It has no mask."""
        return self._mask_at is None

    def observations(self, c: Columns) -> np.ndarray:
        """As the agent encodes them, before any filter."""
        encode = self.agent.encoding.of_columns
        if self._mask_at is None and len(c.obs) == 1 and np.size(c.obs[0][:1]):
            return encode(np.asarray(c.obs[0]))  # Frames need not pass through floats.
        obs = flat_observations(c.obs, len(c.reward)).reshape(len(c.reward), -1)
        if (at := self._mask_at) is not None:
            obs = side_by_side([obs[:, :at], full_mask(c, self._spec), obs[:, at:]])
        return encode(obs)

    def observation_chunks(self, c: Columns) -> Iterator[np.ndarray]:
        """As floats, all of them at once could take hundreds of times the recording's memory."""
        rows = max(_VALUES_PER_CHUNK // self.agent.encoding.width, 1)
        for start in range(0, len(c.reward), rows):
            yield self.observations(c.rows(slice(start, start + rows)))

    def actions(self, c: Columns) -> list[np.ndarray]:
        """An array per leaf, in the policy's units. Values past a bound count as on it."""
        nest = self._spec.from_tuple(ActionTuple(c.continuous, c.discrete))
        pairs = zip(self.leaves, _spaces.unpack(self._policy.action_space, nest), strict=True)
        found = [_convert(x, env, own) for (env, own), x in pairs]
        if not (candidates := self.agent.candidates):
            return found
        for i, part in enumerate(candidates.head.parts):
            if not part.over or part.is_pick or not part.family.is_finite:
                continue
            if (table := candidates.rows[part.key].nodes).count is not None:
                # An expert may leave anything in an absent row, which the policy could not emit.
                present = table.present(self.observations(c))
                present = present.reshape(*present.shape, *[1] * (found[i].ndim - 2))
                first = part.leaf.low.reshape(part.leaf.shape).astype(found[i].dtype)
                found[i] = np.where(present, found[i], first)
        return found

    def feasible(self, c: Columns, rows: np.ndarray) -> tuple[np.ndarray, str]:
        """Of these steps, give those that keep within their limits, and a note on the others."""
        if not ((head := self.agent.head) and head.checks):
            return rows, ""
        constraints, found = self.agent.constraints, []
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            fed = [tf.compat.v1.placeholder(tf.float32, [None, *x.shape]) for x, _ in self.leaves]
            x = tf.compat.v1.placeholder(tf.float32, [None, self.agent.encoding.width])
            inputs = tf.zeros([tf.shape(fed[0])[0], head.width])
            dist = head(constraints.masked(inputs, x) if constraints else inputs, validate=False)
            logp = dist.logp(_spaces.pack(head.space, fed))
            for chunk in map(c.rows, np.array_split(rows, len(rows) // _STEPS_AT_ONCE + 1)):
                feeds = dict(zip(fed, self.actions(chunk), strict=True))
                if constraints and len(chunk.reward):
                    constraints.check(obs := self.observations(chunk))
                    feeds[x] = obs
                found.append(session.run(logp, feeds) > IMPOSSIBLE)
        kept = rows[np.concatenate(found)]
        note = f"Of {len(rows)} steps, {len(rows) - len(kept)} break their bounds or their total."
        if not len(kept):
            raise ValueError(f"{note} That leaves none; check the alignment.")
        return kept, f"{note} They are left out." * (len(kept) < len(rows))

    def action_tuple(self, action: Nest) -> ActionTuple:
        """What the env would get for a batch of the policy's actions."""
        decoding = self.agent.decoding
        pairs = zip(decoding.leaves, _spaces.unpack(decoding.space, action), strict=True)
        return self._spec.to_tuple(_spaces.pack(decoding.space, (each(x) for each, x in pairs)))


def full_mask(c: Columns, spec: ActionSpec) -> np.ndarray:
    """A user's provider may leave the masks out."""
    return c.mask if c.mask.shape[1] else np.ones((len(c.mask), sum(spec.discrete_branches)), bool)


def _convert(x: np.ndarray, source: Leaf, target: Leaf) -> np.ndarray:
    converted = codec.convert(codec.clip(source, x), source, target)
    return converted.astype(source.dtype if source.is_discrete else np.float32)
