"""Every action of a finite head in one list, so that a network can give a Q-value for each.

The order is part of the checkpoint format: that of nested loops over the steps in their turns. A
step that does not count has only its first value.
"""

from __future__ import annotations

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics import ops, shapes
from .._numerics.masks import as_allowed, mask_logits
from .._spaces import Leaf, codec, masks
from .._types import Array, Nest, Seed, TensorLike
from .arguments import as_inputs
from .dependent.masking import Mask
from .distribution import Distribution, Model
from .elements import Elements
from .head import ActionHead
from .visits import Visit

MOST_ACTIONS = 4096  # also part of the format
_Row = tuple[tuple[int, ...], ...]  # the choices of each step


def list_actions(elements: Elements) -> list[_Row] | None:
    """None if they are too many."""
    rows: list[_Row] = [()]
    for step in elements.steps:
        own = list(itertools.islice(step.part.family.all_choices(), MOST_ACTIONS + 1))
        longer = (
            (*row, choices)
            for row in rows
            for choices in (own if _holds(step.conditions, row) else own[:1])
        )
        if len(rows := list(itertools.islice(longer, MOST_ACTIONS + 1))) > MOST_ACTIONS:
            return None
    return rows


def _holds(conditions: tuple[Any, ...], row: _Row) -> bool:
    return all(sum((row[i] for i in scope), ()) in values for scope, values in conditions)


class Listing:
    """It stands in for the head, with an input for each action.

    Attributes:
        chooser: the head of the Discrete that numbers the actions.
    """

    def __init__(self, elements: Elements, rows: list[_Row], temperature: float) -> None:
        self.elements, self.head, self.sizes = elements, elements.head, (len(rows),)
        self.chooser = ActionHead(gym.spaces.Discrete(len(rows)), temperature=temperature)
        self._tables = [np.array(each, np.int32) for each in zip(*rows, strict=True)]
        self._counts = [
            np.array([_holds(step.conditions, row) for row in rows]) for step in elements.steps
        ]

    def __call__(
        self, inputs: TensorLike, mask: Nest = None, *, validate: bool = False
    ) -> ListedDistribution:
        return ListedDistribution(self.masked(inputs, mask), listing=self, validate=validate)

    def groups(self) -> list[Array]:
        """For each step, a number for each action, shared by those that agree up to that step."""
        changes = np.cumsum([np.any(x[1:] != x[:-1], 1) for x in self._tables], 0) > 0
        return list(np.pad(changes, [(0, 0), (1, 0)]).cumsum(1, dtype=np.int32))

    def action(self, index: tf.Tensor) -> Any:
        values = []
        for part, own in zip(self.head.parts, self.elements.scopes, strict=True):
            choices = tf.gather(np.hstack([self._tables[i] for i in own]), tf.cast(index, tf.int32))
            x = codec.to_action(part.leaf, part.family.from_choices(choices))
            values.append(tf.reshape(x, [-1, *part.leaf.shape]))
        return _spaces.pack(self.head.space, values)

    def columns(self, actions: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of each action, and whether it is one of the list. Both are `[rows, 1]`."""
        matches = True
        for step, x, table, counts in zip(
            self.elements.steps,
            self.elements.split(actions),
            self._tables,
            self._counts,
            strict=True,
        ):
            is_equal = tf.equal(step.part.family.to_choices(x)[:, None], table)
            matches = (tf.reduce_all(is_equal, 2) | ~counts) & matches
        index = tf.argmax(tf.cast(matches, tf.float32), 1, output_type=tf.int32)
        return index[:, None], tf.reduce_any(matches, 1, keepdims=True)

    def best(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`columns` of the greedy action."""
        index = tf.argmax(inputs, 1, output_type=tf.int32)[:, None]
        return index, tf.ones_like(index, tf.bool)

    def masked(self, inputs: TensorLike, mask: Nest, *, strict: bool = True) -> tf.Tensor:
        """If no action keeps every rule, those are left that break the fewest."""
        x = as_inputs(inputs, self.sizes[0])
        broken = []
        for i, (allowed, scope) in self._masks(mask, shapes.dims(x)[:-1], strict):
            family, row = self.elements.steps[i].part.family, np.zeros(self.sizes, np.int64)
            for p in scope:
                sizes = self.elements.steps[p].leaf.branches
                row = row * np.prod(sizes) + np.ravel_multi_index(self._tables[p].T, sizes)
            entries, width = family.mask_entries(self._tables[i]), shapes.dims(allowed)[-1] or 0
            places = (row[:, None] * width + entries).astype(np.int32)
            flat = tf.reshape(allowed, [-1, (shapes.dims(allowed)[-2] or 0) * width])
            ruled_out = tf.gather(1 - tf.cast(flat, tf.float32), places, axis=1)
            broken.append(tf.reduce_sum(ruled_out, 2) * self._counts[i].astype(np.float32))
        if not broken:
            return x
        total = tf.add_n(broken)
        return mask_logits(x, total <= tf.reduce_min(total, 1, keepdims=True))

    def _masks(self, mask: Nest, batch: shapes.Dims, strict: bool) -> list[tuple[int, Mask]]:
        head = self.head
        by_leaf = masks.by_leaf(
            head.space, head.mask_sizes, mask, strict=strict, any_shape=bool(head.structure)
        )
        if head.structure:
            return head.structure.read_masks(by_leaf, batch if strict else None)
        return [
            (i, Mask(as_allowed(by_leaf[part.leaf.path])[..., None, :], ()))
            for i, part in enumerate(head.parts)
            if part.leaf.path in by_leaf
        ]


class ListedDistribution(Distribution):
    """A softmax over whole actions. A leaf's share of a score is given the steps before it."""

    _DRAWS_AT_ONCE = False

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        listing: Listing,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        self._listing, self.action_space = listing, listing.head.space
        self._chosen: Any = listing.chooser(inputs, seed=seed, validate=validate)
        super().__init__(self._chosen.inputs, model, seed=seed, validate=validate)

    def _build_sample_op(self) -> Any:
        return self._listing.action(self._chosen.sample())

    def _build_sampled_logp_op(self) -> tf.Tensor:
        return self._chosen.sampled_action_logp()

    def deterministic_sample(self) -> Any:
        return self._listing.action(self._chosen.deterministic_sample())

    def logp(self, x: Nest) -> tf.Tensor:
        index, is_listed = self._listing.columns(x)
        return tf.where(is_listed[:, 0], self._chosen.logp(index[:, 0]), ops.IMPOSSIBLE)

    def entropy(self) -> tf.Tensor:
        return self._chosen.entropy()

    def kl(self, other: Distribution) -> tf.Tensor:
        self._check_family(other, ListedDistribution)
        assert isinstance(other, ListedDistribution)
        return self._chosen.kl(other._chosen)

    @property
    def _leaves(self) -> list[Leaf]:
        return [part.leaf for part in self._listing.head.parts]

    @property
    def _parts(self) -> list[Any]:
        return [None] * len(self._leaves)

    def _split(self, action: Nest) -> list[Any]:
        return codec.by_leaf(self.action_space, action)

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _by_leaf(self, totals: list[tf.Tensor]) -> list[tf.Tensor]:
        """From a score of the steps up to each one, to each leaf's share of the last."""
        shares = [after - before for before, after in itertools.pairwise([0.0, *totals])]
        return [tf.add_n([shares[i] for i in own]) for own in self._listing.elements.scopes]

    def _logp_shares(self, action: Nest) -> list[tf.Tensor]:
        index, is_listed = self._listing.columns(action)
        logps, totals = tf.nn.log_softmax(Visit(self._chosen).branch_logits()), []
        for group in self._listing.groups():
            agrees = tf.equal(tf.gather(group, index), group) & is_listed
            totals.append(tf.reduce_logsumexp(tf.where(agrees, logps, ops.IMPOSSIBLE), 1))
        return self._by_leaf(totals)

    def entropy_parts(self) -> Any:
        probs, totals = tf.transpose(self._chosen.probs()), []
        for group in self._listing.groups():
            mass = tf.math.unsorted_segment_sum(probs, group, group[-1] + 1)
            totals.append(-tf.reduce_sum(tf.math.xlogy(mass, mass), 0))
        return self._pack(self._by_leaf(totals))
