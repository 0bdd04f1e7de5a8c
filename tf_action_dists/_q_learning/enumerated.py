"""Every action of a finite head in one list, so that a network can give a Q-value for each.

The order is part of the checkpoint format: that of nested loops over the steps in their order. An
inactive step has only its first value.
"""

from __future__ import annotations

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._heads import ActionHead, Conditional, Distribution, Model, as_inputs
from .._numerics import ops, shapes
from .._numerics.masks import mask_logits
from .._spaces import Leaf, codec
from .._types import Array, Nest, Seed, TensorLike
from .branches import Branches
from .choices import choices_of
from .elements import Elements

MOST_ACTIONS = 4096  # also part of the format
_Row = tuple[tuple[int, ...], ...]  # the choices of each step


def list_actions(elements: Elements) -> list[_Row] | None:
    """None if they are too many."""
    rows: list[_Row] = [()]
    for step in elements.steps:
        own = list(itertools.islice(choices_of(step.part.family).every(), MOST_ACTIONS + 1))
        longer = (
            (*row, choices)
            for row in rows
            for choices in (own if _holds(step.conditions, row) else own[:1])
        )
        if len(rows := list(itertools.islice(longer, MOST_ACTIONS + 1))) > MOST_ACTIONS:
            return None
    return rows


def layout_for(elements: Elements) -> Enumerated | Branches:
    head = elements.head
    where = _spaces.describe(head.space, ())
    if rows := list_actions(elements):
        temperatures = {part.options.get("temperature", 1.0) for part in head.parts}
        if len(temperatures) > 1:
            raise ValueError(
                f"DQN chooses all of {where} at once, so its leaves need one temperature."
            )
        return Enumerated(elements, rows, temperatures.pop())
    start = f"{where} has over {MOST_ACTIONS} actions, so DQN chooses each element by itself."
    for step in elements.steps:
        if step.parents:
            raise ValueError(
                f"{start} Then {step.leaf} cannot be given another, or autoregressive."
            )
        if step.part.family.distinct:
            raise ValueError(f"{start} That would not keep the items of {step.part.name} distinct.")
    return Branches(elements)


def _holds(conditions: tuple[Any, ...], row: _Row) -> bool:
    return all(sum((row[i] for i in scope), ()) in values for scope, values in conditions)


class Enumerated:
    """A Q-value for each action.

    Masked inputs go on with flags for each subset: for each action, whether its items are allowed.

    Attributes:
        chooser: the head of the Discrete that numbers the actions.
    """

    def __init__(self, elements: Elements, rows: list[_Row], temperature: float) -> None:
        self.elements, self.head, self.sizes = elements, elements.head, (len(rows),)
        self.chooser = ActionHead(gym.spaces.Discrete(len(rows)), temperature=temperature)
        self._tables = [np.array(each, np.int32) for each in zip(*rows, strict=True)]
        self._choices = [choices_of(step.part.family) for step in elements.steps]
        self._subsets = {i: x for i, x in enumerate(self._choices) if x.items}
        self._active = [
            np.array([_holds(step.conditions, row) for row in rows]) for step in elements.steps
        ]

    def __call__(
        self, inputs: TensorLike, mask: Nest = None, *, validate: bool = False
    ) -> EnumeratedDistribution:
        if mask is not None:
            inputs = self.masked(shapes.as_tensor(inputs)[:, : self.sizes[0]], mask, strict=True)
        return EnumeratedDistribution(inputs, layout=self, validate=validate)

    def groups(self) -> list[Array]:
        """For each step, a number for each action, shared by those that agree up to that step."""
        changes = np.cumsum([np.any(x[1:] != x[:-1], 1) for x in self._tables], 0) > 0
        return list(np.pad(changes, [(0, 0), (1, 0)]).cumsum(1, dtype=np.int32))

    def action(self, index: tf.Tensor, inputs: tf.Tensor | None = None) -> Any:
        """Given the masked `inputs`, a subset drops its masked items."""
        index, (count,), values = tf.cast(index, tf.int32), self.sizes, []
        chosen = [tf.gather(table, index) for table in self._tables]
        if inputs is not None and inputs.shape[1] not in (None, count):
            widths = [count, *(count * own.items for own in self._subsets.values())]
            for (i, own), x in zip(
                self._subsets.items(), tf.split(inputs, widths, 1)[1:], strict=True
            ):
                kept = tf.gather(tf.reshape(x, [-1, count, own.items]), index, batch_dims=1)
                items = tf.gather(own.mask_entries(self._tables[i]).astype(np.int32), index)
                hot = tf.one_hot(items, len(own.sizes)) * kept[..., None]
                chosen[i] = tf.cast(tf.reduce_sum(hot, 1), tf.int32)
        for part, scope in zip(self.head.parts, self.elements.scopes, strict=True):
            x = tf.concat([self._choices[i].values(chosen[i]) for i in scope], 1)
            values.append(tf.reshape(codec.to_action(part.leaf, x), [-1, *part.leaf.shape]))
        return _spaces.pack(self.head.space, values)

    def shares(self, actions: Nest) -> tf.Tensor:
        """A one-hot, or zeros for an action that is not in the list."""
        matches = True
        for i, x in enumerate(self.elements.split(actions)):
            is_equal = tf.equal(self._choices[i].of(x)[:, None], self._tables[i])
            matches = (tf.reduce_all(is_equal, 2) | ~self._active[i]) & matches
        return tf.cast(matches, tf.float32)

    def greedy(self, inputs: tf.Tensor) -> tf.Tensor:
        (count,) = self.sizes
        return tf.one_hot(tf.argmax(inputs[:, :count], 1, output_type=tf.int32), count)

    def masked(self, q_values: TensorLike, mask: Nest, *, strict: bool) -> tf.Tensor:
        """If no action keeps every rule, those are left that break the fewest."""
        x, broken, flags = as_inputs(q_values, self.sizes[0]), [], {}
        batch = shapes.dims(x)[:-1] if strict else None
        for i, (allowed, scope) in self.head.structure.read_masks(mask, batch):
            kept = self._entries(i, allowed := tf.cast(allowed, tf.float32), scope)
            if i in self._subsets:
                flags[i] = kept + tf.zeros_like(x)[..., None]
                kept = self._entries(i, self._subsets[i].of(allowed), scope)
            broken.append(tf.reduce_sum(1 - kept, 2) * self._active[i].astype(np.float32))
        if not broken:
            return x
        total, ones = tf.add_n(broken), tf.ones_like(x)[..., None]
        carried = [
            tf.reshape(
                flags.get(i, tf.tile(ones, [1, 1, own.items])), [-1, self.sizes[0] * own.items]
            )
            for i, own in self._subsets.items()
        ]
        return tf.concat([mask_logits(x, total <= tf.reduce_min(total, 1, True)), *carried], 1)

    def _entries(self, i: int, allowed: tf.Tensor, scope: tuple[int, ...]) -> tf.Tensor:
        """Those of step `i`'s mask that each action needs, given the parents in `scope`."""
        row, (height, width) = np.zeros(self.sizes, np.int64), allowed.shape[-2:]
        for parent in scope:
            sizes = self.elements.steps[parent].leaf.branches
            row = row * np.prod(sizes) + np.ravel_multi_index(self._tables[parent].T, sizes)
        places = row[:, None] * width + self._choices[i].mask_entries(self._tables[i])
        return tf.gather(tf.reshape(allowed, [-1, height * width]), places.astype(np.int32), axis=1)


class EnumeratedDistribution(Distribution):
    """A softmax over whole actions. A leaf's share of a score is given the steps before it."""

    _BUILDS_AT_ONCE = False

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        layout: Enumerated,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        self._layout, self.action_space, x = layout, layout.head.space, shapes.as_tensor(inputs)
        self._chosen: Any = layout.chooser(x[:, : layout.sizes[0]], seed=seed, validate=validate)
        super().__init__(x, model, seed=seed, validate=validate)

    def _build_sample_op(self) -> Any:
        return self._layout.action(self._chosen.sample(), self.inputs)

    def _build_sampled_logp_op(self) -> tf.Tensor:
        return self._chosen.sampled_action_logp()

    def deterministic_sample(self) -> Any:
        return self._layout.action(self._chosen.deterministic_sample(), self.inputs)

    def _find(self, action: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of each action, and whether it is in the list."""
        hot = self._layout.shares(action)
        return tf.argmax(hot, 1, output_type=tf.int32), tf.reduce_max(hot, 1) > 0

    def logp(self, x: Nest) -> tf.Tensor:
        index, is_listed = self._find(x)
        return tf.where(is_listed, self._chosen.logp(index), ops.IMPOSSIBLE)

    def entropy(self) -> tf.Tensor:
        return self._chosen.entropy()

    def kl(self, other: Distribution) -> tf.Tensor:
        self._check_family(other, EnumeratedDistribution)
        assert isinstance(other, EnumeratedDistribution)
        return self._chosen.kl(other._chosen)

    @property
    def _leaves(self) -> list[Leaf]:
        return [part.leaf for part in self._layout.head.parts]

    def _split(self, action: Nest) -> list[Any]:
        return codec.by_leaf(self.action_space, action)

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _by_leaf(self, totals: list[tf.Tensor]) -> list[tf.Tensor]:
        """From a score of the steps up to each one, to each leaf's share of the last."""
        shares = [after - before for before, after in itertools.pairwise([0.0, *totals])]
        return [tf.add_n([shares[i] for i in own]) for own in self._layout.elements.scopes]

    def _logp_shares(self, action: Nest) -> list[tf.Tensor]:
        index, is_listed = (x[:, None] for x in self._find(action))
        logps, totals = tf.nn.log_softmax(Conditional(self._chosen).branch_logits()), []
        for group in self._layout.groups():
            agrees = tf.equal(tf.gather(group, index), group) & is_listed
            totals.append(tf.reduce_logsumexp(tf.where(agrees, logps, ops.IMPOSSIBLE), 1))
        return self._by_leaf(totals)

    def _entropy_shares(self) -> list[tf.Tensor]:
        probs, totals = tf.transpose(self._chosen.probs()), []
        for group in self._layout.groups():
            mass = tf.math.unsorted_segment_sum(probs, group, group[-1] + 1)
            totals.append(-tf.reduce_sum(tf.math.xlogy(mass, mass), 0))
        return self._by_leaf(totals)
