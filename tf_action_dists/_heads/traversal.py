"""The one traversal of a head's steps, which serves draws, greedy actions, scores and exploration.

It visits groups of like steps in order. A group's inputs come from its model outputs and from the
actions of the steps before it, and a caller chooses its action.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from .._numerics import ops
from .._numerics.shapes import broadcast_rows, with_tail
from .._spaces import Leaf, codec
from . import links, validation
from .conditional import Conditional
from .distribution import Model
from .leaf import LeafDistribution
from .links import Values
from .steps import Group, Scope
from .structure import Pieces, Structure

Choose = Callable[[Conditional], tf.Tensor]  # It gives the action, in the shape of the leaf.
Actions = Mapping[int, tf.Tensor]  # Each step has its action.


class _Transient(LeafDistribution):
    """It is used only where it is built, so it builds nothing before it is asked."""

    _BUILDS_AT_ONCE = _DRAWS_COME_FIRST = False


@dataclasses.dataclass
class Traversal:
    """The steps of a structure at some inputs.

    Attributes:
        seeds: one for each step.
        is_seeded: whether the caller asked for those seeds, so that a user's class must get them.
        validate: None leaves it to each leaf's own option.
        children: distributions that stand in for those of independent leaves.
    """

    structure: Structure
    inputs: tf.Tensor
    model: Model
    seeds: Sequence[tf.Tensor]
    is_seeded: bool
    validate: bool | None
    children: Sequence[LeafDistribution] = ()

    def __post_init__(self) -> None:
        structure = self.structure
        self.steps, self.rank = structure.steps, self.inputs.shape.rank - 1
        self.is_apart = bool(self.validate or self.children)  # An error then names its own leaf.
        self.draw_groups = structure.single_steps if self.is_apart else structure.draw_groups
        self.score_groups = structure.single_steps if self.is_apart else structure.score_groups
        self.root_groups = [group for group in self.draw_groups if not structure.needs[group[0]]]
        self._roots = dict.fromkeys(self.root_groups) | dict(
            zip(structure.single_steps, self.children, strict=False)
        )
        pieces = Pieces({}, {}, {}) if self.children else structure.split(self.inputs)
        self.blocks, self.carried, self.limits = pieces
        for i in () if self.limits else structure.limit_sizes:
            structure.refuse_missing_total(i)
        for i, blocks in self.blocks.items():
            if self._is_validated(i) and structure.needs[i]:  # No draw may reach a table's NaN.
                faults = {"the inputs hold NaN": tf.math.is_nan(tf.concat(blocks, -1))}
                blocks[0] = validation.checked(blocks[0], str(self.steps[i].leaf), faults)

    def on(self, inputs: tf.Tensor) -> Traversal:
        return self if inputs is self.inputs else dataclasses.replace(self, inputs=inputs)

    def _is_validated(self, i: int) -> bool:
        return self.steps[i].part.validates(self.validate)

    def stack(self, each: Sequence[tf.Tensor]) -> tf.Tensor:
        """Join the tensors of a group's steps, along an axis after those of the batch."""
        return each[0] if len(each) == 1 else tf.stack(each, self.rank)

    def unstack(self, group: Group, x: tf.Tensor) -> dict[int, tf.Tensor]:
        each = [x] if len(group) == 1 else tf.unstack(x, len(group), self.rank)
        return dict(zip(group, each, strict=True))

    # From model outputs and earlier values to a distribution.

    def table(self, i: int) -> tf.Tensor:
        """Give a step's `[..., rows, width]`, before any carried mask."""
        step = self.steps[i]
        return with_tail(self.blocks[i][0], 1, [step.rows, step.part.family.width])

    def with_limits(self, i: int, table: tf.Tensor) -> tf.Tensor:
        """Append a step's limits to each row of `[..., rows, width]`."""
        if i not in self.limits:
            return table
        return tf.concat([table, broadcast_rows(self.limits[i][..., None, :], table)[0]], -1)

    def mask_scope(self, i: int) -> Scope:
        return self.structure.masking.carried[i] if i in self.carried else ()

    def allowed(self, i: int, values: Values) -> tf.Tensor:
        """Read a step's carried mask."""
        words, scope = self.carried[i], self.mask_scope(i)
        words = links.row_of(self.steps, words, scope, values) if scope else tf.squeeze(words, -2)
        return self.structure.masking.unpack(i, words)

    def _inputs(self, group: Group, earlier: _Earlier) -> tf.Tensor:
        steps, family = self.steps, self.steps[group[0]].part.family
        if steps[group[0]].rows:
            inputs = self.stack(
                [
                    links.row_of(steps, self.table(i), steps[i].parents, earlier.values)
                    if steps[i].parents
                    else self.blocks[i][0]
                    for i in group
                ]
            )
        else:
            base, slopes, bias = (self.stack([self.blocks[i][n] for i in group]) for n in range(3))
            context = self.stack([earlier.context(steps[i].parents) for i in group])
            elements = np.array([[sum(steps[p].terms for p in steps[i].parents)] for i in group])
            base = ops.widen(base, masks=family.has_logits)
            inputs = links.low_rank(base, ops.widen(slopes), ops.widen(bias), context, elements)
        if group[0] in self.limits:
            inputs = tf.concat([inputs, self.stack([self.limits[i] for i in group])], -1)
        if group[0] not in self.carried:
            return inputs
        return family.mask(inputs, self.stack([self.allowed(i, earlier.values) for i in group]))

    def dist(self, i: int, inputs: tf.Tensor, *, validate: bool = False) -> LeafDistribution:
        part, seed = self.steps[i].part, self.seeds[i]
        batch = part.batch(inputs, self.model, seed if self.is_seeded else None)
        return _Transient(part.leaf, batch, self.model, seed, validate)

    def root(self, group: Group) -> LeafDistribution:
        """Give the distribution of steps that need no other. A graph's scores all share it."""
        if (dist := self._roots.get(group)) is None:
            inputs = self._inputs(group, _Earlier(self))
            dist = self.dist(group[0], inputs, validate=self._is_validated(group[0]))
            if group in self._roots:
                self._roots[group] = dist
                dist._prepare()
        return dist

    # The traversal itself.

    def run(
        self, groups: Sequence[Group], choose: Choose, earlier: _Earlier | None = None
    ) -> list[Conditional]:
        earlier, found = earlier or _Earlier(self), []
        for group in groups:
            first, active = group[0], None
            if self.structure.needs[first]:
                inputs, is_checked = self._inputs(group, earlier), self._is_validated(first)
                if self.steps[first].conditions:
                    active = self.stack([earlier.holds(self.steps[i].conditions) for i in group])
                dist = self.dist(first, inputs, validate=is_checked and active is None)
            else:
                dist = self.root(group)
            node = Conditional(dist, group, active)
            if active is not None and is_checked:  # An inactive step may have no legal action.
                node.dist = self.dist(first, node.if_active(inputs), validate=True)
            node.action = choose(node)
            if active is not None:
                greedy = tf.cast(tf.stop_gradient(dist.deterministic_sample()), node.action.dtype)
                node.action = ops.select(active, node.action, greedy)
            if active is not None or not earlier.is_stored:
                earlier.record(group, node.action)
            found.append(node)
        return found

    def replay(self, groups: Sequence[Group], actions: Actions) -> list[Conditional]:
        """Visit the groups along a stored action, in which each step's is flat or in its shape."""
        earlier, stacked = _Earlier(self, is_stored=True), {}
        for group in groups:
            stacked[group] = self._stored(group, [actions[i] for i in group])
            earlier.record(group, stacked[group])
        return self.run(groups, lambda node: stacked[node.group], earlier)

    def _stored(self, group: Group, each: list[tf.Tensor]) -> tf.Tensor:
        if self.children:  # They read their actions as they see fit.
            return each[0]
        leaf = self.steps[group[0]].leaf
        if not leaf.is_discrete:
            each = [tf.cast(x, ops.wide_type(self.inputs)) for x in each]
        elif len({x.dtype for x in each}) > 1:
            each = [tf.cast(x, tf.float64) for x in each]
        x = self.stack(each)
        if len(group) == 1 and not (
            group[0] in self.structure.read or self.structure.needs[group[0]]
        ):
            return x
        return with_tail(x, x.shape.rank - self.rank - (len(group) > 1), leaf.shape)

    def actions(self, nodes: Sequence[Conditional]) -> dict[int, tf.Tensor]:
        return {i: x for node in nodes for i, x in self.unstack(node.group, node.action).items()}

    @functools.cached_property
    def drawn(self) -> list[Conditional]:
        return self.run(self.draw_groups, lambda node: node.dist.sample())

    def greedy(self, groups: Sequence[Group]) -> list[Conditional]:
        return self.run(groups, lambda node: node.dist.deterministic_sample())


class _Earlier:
    """What later steps need to know of those that have been visited."""

    def __init__(self, traversal: Traversal, *, is_stored: bool = False) -> None:
        self._traversal, self.is_stored = traversal, is_stored
        self.values: dict[int, tf.Tensor] = {}
        self.holds = links.activity(self.values)
        self._contexts: dict[Scope, tf.Tensor] = {}

    def record(self, group: Group, action: tf.Tensor) -> None:
        traversal, structure = self._traversal, self._traversal.structure
        if structure.read.isdisjoint(group):
            return
        step = structure.steps[group[0]]
        value = as_value(step.leaf, action, ops.wide_type(traversal.inputs))
        if self.is_stored and step.leaf.is_discrete:  # Its own step scores a wrong index.
            value = ops.clamp(value, 0, (step.leaf.high - step.leaf.low).astype(np.int32))
        self.values |= traversal.unstack(group, value)
        if embedded := tuple(i for i in group if structure.steps[i].is_embedded):
            if embedded != group:
                value = traversal.stack([self.values[i] for i in embedded])
            table = ops.widen(traversal.stack([traversal.blocks[i][-1] for i in embedded]))
            firsts = np.squeeze([structure.first_features[i] for i in embedded])
            codes = traversal.unstack(embedded, links.embed(step, value, table, firsts))
            self._contexts |= {(i,): code for i, code in codes.items()}

    def context(self, parents: Scope) -> tf.Tensor:
        """Add up the parents' embeddings. Each step of a chain adds one to the sum before it."""
        known = self._contexts
        if parents not in known:
            terms = [parents[:-1], parents[-1:]] if parents[:-1] in known else zip(parents)
            known[parents] = tf.add_n([known[term] for term in terms])
        return known[parents]


def as_value(leaf: Leaf, action: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Give an action as later steps see it: `[..., size]`, in int32 indices or in `dtype`."""
    x = with_tail(action, len(leaf.shape), [leaf.size])
    return tf.cast(codec.to_indices(leaf, x), tf.int32) if leaf.is_discrete else tf.cast(x, dtype)
