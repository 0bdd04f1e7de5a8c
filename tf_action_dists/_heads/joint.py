"""The distribution of a head with several steps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from .. import _spaces
from .._numerics import noise, ops, shapes
from .._numerics.ops import add_logps, untransformed
from .._numerics.shapes import dims, with_tail
from .._spaces import Leaf, one_of
from .._types import Nest, Seed, Space
from . import expectations
from .batch import Batch
from .conditional import Conditional
from .distribution import Distribution, Model
from .expectations import Score, Scores
from .leaf import LeafDistribution, flat_action
from .structure import Structure
from .traversal import Actions, Traversal


def per_leaf(space: Space, count: int, nest: Any, what: str) -> list[Any]:
    """Give one value for each leaf, from a nest like the space or a list that is flat already."""
    nest = list(nest) if isinstance(nest, np.ndarray) else nest
    is_flat = (
        isinstance(nest, (list, tuple))
        and len(nest) == count
        and not any(isinstance(item, (Mapping, tuple, list)) for item in nest)
    )
    return list(nest) if is_flat else _spaces.unpack(space, nest, what)


class JointDistribution(Distribution):
    """The product of each step's distribution given the steps before it."""

    _DRAWS_COME_FIRST = True

    def __init__(
        self,
        structure: Structure,
        inputs: tf.Tensor,
        model: Model = None,
        seed: Seed = None,
        validate: bool | None = None,
    ) -> None:
        self._structure, self.action_space = structure, structure.space
        self._checks, self._is_seeded = validate, seed is not None
        Distribution.__init__(self, inputs, model, seed=seed, validate=bool(validate))
        if self._built_eagerly and (validate or structure.is_validated or self._is_seeded):
            traversal = self._traversal()  # Whatever is wrong is said now, as in a graph.
            for group in traversal.root_groups:
                traversal.root(group)

    @functools.cached_property
    def _seeds(self) -> list[tf.Tensor]:
        return self._once(lambda: noise.several(self._seed_pair, len(self._structure.steps)))

    def _traversal(self) -> Traversal:
        """A graph keeps one. Eager mode keeps none, since a later tape would not have seen it."""
        kept, children = vars(self).get("_kept"), self._children
        if kept and not children:
            return kept
        fields = self.inputs, self.model, self._seeds, self._is_seeded, self._checks, children
        traversal = Traversal(self._structure, *fields)
        if not self._built_eagerly:
            vars(self).setdefault("_kept", traversal)
        return traversal

    # RLlib's `MultiActionDistribution` has a child for each leaf, which a caller may replace.

    @property
    def _children(self) -> Sequence[Any]:
        return vars(self).get("flat_child_distributions", ())

    @functools.cached_property
    def flat_child_distributions(self) -> list[Any]:
        """The distribution of each independent leaf. They share this object's draw."""
        if not self._structure.is_independent:
            raise AttributeError("Leaves that depend on each other have no child distributions.")
        with _beside(self.inputs):
            (traversal, actions), children = self._draw, []
            for node in traversal.drawn:
                logps = traversal.unstack(node.group, node.dist.sampled_action_logp())
                for i in node.group:
                    child = self._child(i, traversal.blocks[i][0])
                    child._share_draw(actions[i], logps[i], _rescorer(traversal, node, i))
                    children.append((i, child))
        return [child for _, child in sorted(children)]

    def _child(self, place: int, inputs: tf.Tensor) -> LeafDistribution:
        return self._structure.parts[place].distribution(inputs, self.model, None, self._checks)

    def _check_children(self, what: str) -> None:
        for child, leaf in zip(self._children, self._leaves, strict=False):
            if not isinstance(child, LeafDistribution):
                raise TypeError(
                    f"{what} cannot use the {type(child).__name__} for {leaf} as it is. Give that "
                    "class as dist, to ActionHead or distribution_for."
                )

    def _has_own_logp(self) -> bool:
        ours = (child for child in self._children if isinstance(child, Distribution))
        return super()._has_own_logp() or any(child._has_own_logp() for child in ours)

    # Between nests, leaves and steps.

    @property
    def _leaves(self) -> list[Leaf]:
        leaves = [part.leaf for part in self._structure.parts]
        for i, child in enumerate(self._children):
            is_ours = isinstance(child, LeafDistribution)
            leaves[i] = child._leaf if is_ours else self._structure.parts[i].env
        return leaves

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _action(self, values: list[tf.Tensor]) -> Any:
        def zeros(box: Space) -> tf.Tensor:
            shape = [*shapes.sizes(self.inputs)[:-1], *(box.shape or ())]
            return tf.zeros(shape, box.dtype)

        return one_of.with_empties(self.action_space, self._pack(values), zeros)

    def _is_columns(self, action: Nest) -> bool:
        return _spaces.children(self.action_space) is not None and not tree.is_nested(action)

    def _split(self, action: Nest) -> list[Any]:
        if _spaces.children(self.action_space) is None:
            return [action]
        if not self._is_columns(action):
            return per_leaf(self.action_space, len(self._structure.parts), action, "action")
        sizes = [leaf.size for leaf in self._leaves]
        x = shapes.flat(shapes.as_tensor(action), (sum(sizes),), self.inputs)
        columns = tf.split(x, sizes, -1)
        for i, (child, leaf) in enumerate(zip(self._children, self._leaves, strict=False)):
            if not isinstance(child, LeafDistribution):
                columns[i] = shapes.unrows(columns[i], x, leaf.shape)
        return columns

    def _by_step(self, each: list[Any], *, draws_come_first: bool) -> tuple[tf.Tensor, Actions]:
        """Give the inputs and each step's action, broadcast against each other."""
        inputs, parts, lead = self.inputs, self._structure.parts, dims(self.inputs)[:-1]
        if self._children:
            return inputs, dict(enumerate(each))
        if not all(
            isinstance(x, tf.Tensor)
            and x.shape.rank is not None
            and dims(x) == [*lead, *p.leaf.shape]
            for p, x in zip(parts, each, strict=True)
        ):
            each = [
                flat_action(x, part.leaf, inputs, draws_come_first=draws_come_first)
                for part, x in zip(parts, each, strict=True)
            ]
            for x in each:
                inputs = shapes.broadcast_rows(inputs, x)[0]
            each = [shapes.broadcast_rows(x, inputs)[0] for x in each]
        actions: dict[int, tf.Tensor] = {}
        for part, own, x in zip(parts, self._structure.scopes, each, strict=True):
            if part.has_steps and part.leaf.wraps:  # The leaves of its elements do not wrap.
                x = tf.math.floormod(tf.cast(x, tf.int64), 2 ** (8 * part.leaf.dtype.itemsize))
            if part.has_steps:
                x = with_tail(x, x.shape.rank - inputs.shape.rank + 1, [len(own)])
            pieces = tf.unstack(x, axis=-1) if part.has_steps else [x]
            actions.update(zip(own, pieces, strict=True))
        return inputs, actions

    def _by_leaf(self, actions: Actions) -> list[tf.Tensor]:
        found = []
        for part, own in zip(self._structure.parts, self._structure.scopes, strict=True):
            x = actions[own[0]]
            if part.has_steps:
                x = tf.cast(tf.stack([actions[i] for i in own], -1), part.leaf.dtype)
                x = with_tail(x, 1, part.leaf.shape)
            found.append(x)
        return found

    def _step_scores(self, scores: Scores, axis: int = -1) -> list[list[tf.Tensor]]:
        """List the scores of each leaf's steps. A step without one is left out."""
        found: dict[int, tf.Tensor] = {}
        for group, x in scores:
            each = tf.unstack(x, len(group), axis) if len(group) > 1 else [x]
            found.update(zip(group, each, strict=True))
        return [[found[i] for i in own if i in found] for own in self._structure.scopes]

    def _shares(self, method: str, shares: list[tf.Tensor], *args: Nest) -> list[tf.Tensor]:
        """Share what a subclass's own `method` adds to the total evenly among the leaves."""
        if not self._overrides(method):
            return shares
        extra = getattr(self, method)(*args) - tf.maximum(tf.add_n(shares), ops.IMPOSSIBLE)
        return [share + extra / len(shares) for share in shares]

    # Draws.

    @functools.cached_property
    def _draw(self) -> tuple[Traversal, list[tf.Tensor]]:
        traversal = self._traversal()
        return traversal, self._by_leaf(traversal.actions(traversal.drawn))

    def _build_sample_op(self) -> Any:
        return self._action(self._draw[1])

    def _build_sampled_logp_op(self) -> tf.Tensor:
        if self._overrides("logp") or self._overrides("_build_sample_op"):
            return self.logp(self.sample_op)
        nodes = self._draw[0].drawn
        return add_logps(
            _sums([(n.group, n.if_active(n.dist.sampled_action_logp())) for n in nodes])
        )

    @untransformed
    def deterministic_sample(self) -> Any:
        traversal = self._traversal()
        greedy = traversal.actions(traversal.greedy(traversal.draw_groups))
        return self._action(self._by_leaf(greedy))

    def _repeated(self, n: int) -> Distribution:
        self._check_children("Drawing several at once")
        twin, seed = self._undrawn(), noise.fold(self._seed_pair, 1)
        twin.inputs, twin.seed = shapes.repeated(self.inputs, n), seed
        twin._built_eagerly = tf.executing_eagerly()
        if self._children:
            twin.flat_child_distributions = [child._repeated(n) for child in self._children]
        return twin

    # Scores of an action.

    def _logps(self, action: Nest, *, by_column: bool = False) -> Scores:
        """Some families have a more exact score for this object's own draw."""
        each, structure = self._split(action), self._structure
        first = self._DRAWS_COME_FIRST and not self._is_columns(action)
        inputs, actions = self._by_step(each, draws_come_first=first)
        drawn = self._draw[1] if "_draw" in vars(self) and inputs is self.inputs else ()
        is_own = [x is own for x, own in zip(each, drawn, strict=False)]
        rescored = {
            i
            for i, step in enumerate(structure.steps if drawn and not self._children else ())
            if (all(is_own) if structure.needs[i] else is_own[step.place])
            and step.part.family.defines("logp_of_draw")
        }
        traversal, found = self._traversal().on(inputs), []
        groups = traversal.draw_groups if rescored else traversal.score_groups
        for node in traversal.replay(groups, actions):
            dist, uses_draw = node.dist, np.array([i in rescored for i in node.group])
            if not uses_draw.all():
                score = dist._logp_columns(node.action)[0] if by_column else dist.logp(node.action)
            if uses_draw.any():
                exact = dist._rescore(Batch.draw_columns if by_column else Batch.logp_of_draw)
                uses_draw = uses_draw[:, None] if by_column else uses_draw
                score = exact if uses_draw.all() else tf.where(uses_draw, exact, score)
            found.append((node.group, node.if_active(score)))
        return found

    @untransformed
    def logp(self, x: Nest) -> tf.Tensor:
        """`x` is a nest like the space, a flat list of its leaves, or one flat tensor."""
        return add_logps(_sums(self._logps(x)))

    def _logp_shares(self, action: Nest) -> list[tf.Tensor]:
        shares = [add_logps(each) for each in self._step_scores(self._logps(action))]
        return self._shares("logp", shares, action)

    def _logp_columns(self, action: Nest) -> list[tf.Tensor | None]:
        if self._children:
            pairs = zip(self._children, self._split(action), strict=True)
            return [
                c._logp_columns(x)[0] if isinstance(c, Distribution) else None for c, x in pairs
            ]
        return [
            tf.concat(x, -1) for x in self._step_scores(self._logps(action, by_column=True), -2)
        ]

    # Expectations over all actions.

    def _expected(self, score: Score, *others: JointDistribution) -> Scores:
        sides, steps = [each._traversal() for each in (self, *others)], self._structure.laid_out
        return expectations.exact(sides, score, set(steps)) + expectations.estimated(sides, score)

    @untransformed
    def entropy(self) -> tf.Tensor:
        return tf.add_n(_sums(self._expected(lambda p: p.entropy())))

    def _entropy_shares(self) -> list[tf.Tensor]:
        by_leaf = self._step_scores(self._expected(lambda p: p.entropy()))
        return self._shares("entropy", list(map(tf.add_n, by_leaf)))

    @untransformed
    def kl(self, other: Distribution) -> tf.Tensor:
        self._check_family(other, JointDistribution)
        assert isinstance(other, JointDistribution)
        ours, theirs = self._structure, other._structure
        if (ours.signature, list(ours.mask_sizes)) != (theirs.signature, list(theirs.mask_sizes)):
            raise ValueError(
                "KL needs one space, with the same given, only_if and autoregressive leaves. These "
                f"are over {self.action_space} and {other.action_space}."
            )
        return tf.add_n(_sums(self._expected(lambda p, q: p.kl(q), other)))

    @untransformed
    def probs(self) -> Any:
        self._check_children("probs")
        scopes, leaves = self._structure.scopes, self._leaves
        steps = {
            i for own, leaf in zip(scopes, leaves, strict=True) if leaf.is_discrete for i in own
        }
        found = expectations.exact([self._traversal()], LeafDistribution.probs, steps)
        pairs = zip(self._step_scores(found, -2), scopes, strict=True)
        return self._pack([tf.concat(x, -1) if len(x) == len(own) else None for x, own in pairs])


def _sums(scores: Scores) -> list[tf.Tensor]:
    return [tf.reduce_sum(x, -1) if len(group) > 1 else x for group, x in scores]


def _rescorer(traversal: Traversal, node: Conditional, i: int) -> Score:
    return lambda method: traversal.unstack(node.group, node.dist._rescore(method))[i]


def _beside(x: tf.Tensor) -> contextlib.AbstractContextManager[object]:
    """Build ops where `x` was built, even from a `tf.cond` branch or a later trace."""
    stack = contextlib.ExitStack()
    if tf.is_symbolic_tensor(x):
        stack.enter_context(x.graph.as_default())
        stack.enter_context(x.graph.control_dependencies(None))
    elif not tf.executing_eagerly():
        stack.enter_context(tf.init_scope())
    return stack
