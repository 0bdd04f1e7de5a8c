"""The distribution of a head whose leaves depend on each other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from ... import _spaces
from ..._action_tuple import LogProbsTuple, join_columns
from ..._numerics import noise, ops, shapes
from ..._numerics.ops import add_logps, untransformed
from ..._spaces import Leaf
from ..._types import Nest, Seed
from ..batch import Batch
from ..distribution import Distribution, Model, to_numpy
from ..joint import per_leaf
from ..leaf import LeafDistribution, flat_action
from .elimination import Grids, plan_for
from .grids import with_tail
from .means import Score, means
from .structure import Structure
from .walk import Turn, Turns, Walker


class DependentDistribution(Distribution):
    """Each leaf is drawn in its turn, from a distribution that the earlier leaves select."""

    _DRAWS_COME_FIRST = _HAS_PARTS = True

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
        if self._built_eagerly and (validate or structure.is_validated):
            self._walker()

    @functools.cached_property
    def _seeds(self) -> list[tf.Tensor]:
        return self._once(lambda: noise.several(self._seed_pair, len(self._structure.steps)))

    def _walker(self, inputs: tf.Tensor | None = None) -> Walker:
        """A new one each time, since a later tape or `tf.cond` branch could not use the last."""
        return Walker(
            self._structure,
            self.inputs if inputs is None else inputs,
            self.model,
            self._seeds,
            is_seeded=self._is_seeded,
            validate=self._checks,
        )

    # Between leaves and steps.

    @property
    def _leaves(self) -> list[Leaf]:
        return [part.leaf for part in self._structure.parts]

    @property
    def _is_nest(self) -> bool:
        return _spaces.children(self.action_space) is not None

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _split(self, action: Nest) -> list[Any]:
        if not self._is_nest:
            return [action]
        if tree.is_nested(action):
            return per_leaf(self.action_space, len(self._leaves), action, "action")
        sizes = [leaf.size for leaf in self._leaves]  # of RLlib's flat columns
        return tf.split(
            shapes.flat(shapes.as_tensor(action), (sum(sizes),), self.inputs), sizes, -1
        )

    def _actions(self, turns: Turns) -> list[tf.Tensor]:
        """That of each leaf."""
        found = []
        for part, own in zip(self._structure.parts, self._structure.scopes, strict=True):
            x = turns[own[0]].action
            if part.is_chained:
                x = tf.cast(tf.stack([turns[i].action for i in own], -1), part.leaf.dtype)
                x = with_tail(x, 1, part.leaf.shape)
            found.append(x)
        return found

    def _sums(
        self, scores: Sequence[tf.Tensor], add: Callable[..., tf.Tensor] = tf.add_n
    ) -> list[tf.Tensor]:
        return [add([scores[i] for i in own]) for own in self._structure.scopes]

    def _replay(self, action: Nest) -> Turns:
        """The turns that lead to a stored action."""
        first = self._DRAWS_COME_FIRST and tree.is_nested(action)
        pairs, inputs = zip(self._leaves, self._split(action), strict=True), self.inputs
        flat = [flat_action(x, leaf, inputs, draws_come_first=first) for leaf, x in pairs]
        for x in flat:
            inputs = shapes.broadcast_rows(inputs, x)[0]
        actions: dict[int, tf.Tensor] = {}
        for part, own, x in zip(self._structure.parts, self._structure.scopes, flat, strict=True):
            x = shapes.broadcast_rows(x, inputs)[0]
            if not part.leaf.is_discrete:
                x = tf.cast(x, tf.float64 if inputs.dtype == tf.float64 else tf.float32)
            elif part.leaf.wraps:  # its elements' own leaves do not
                x = tf.math.floormod(tf.cast(x, tf.int64), 2 ** (8 * part.leaf.dtype.itemsize))
            each = tf.unstack(x, axis=-1) if part.is_chained else [with_tail(x, 1, part.leaf.shape)]
            actions.update(zip(own, each, strict=True))
        return self._walker(inputs).walk(lambda i, _: actions[i])

    def _traverse(self, choose: Callable[[Turn], tf.Tensor]) -> list[tf.Tensor]:
        return self._actions(self._walker().walk(lambda _, turn: choose(turn)))

    # Draws.

    @functools.cached_property
    def _draw(self) -> tuple[list[tf.Tensor], tf.Tensor]:
        turns = self._walker().walk(lambda _, turn: turn.dist.sample())
        logps = [turn.counted(turn.dist.sampled_action_logp()) for turn in turns.values()]
        return self._actions(turns), add_logps(logps)

    def _build_sample_op(self) -> Any:
        return self._pack(self._draw[0])

    def _build_sampled_logp_op(self) -> tf.Tensor:
        is_overridden = self._overrides("logp") or self._overrides("_build_sample_op")
        return self.logp(self.sample_op) if is_overridden else self._draw[1]

    @untransformed
    def deterministic_sample(self) -> Any:
        return self._pack(self._traverse(lambda turn: turn.dist.deterministic_sample()))

    def _repeated(self, n: int) -> Distribution:
        twin = self._undrawn()
        twin.inputs, twin.seed = shapes.repeated(self.inputs, n), noise.fold(self._seed_pair, 1)
        twin._built_eagerly = tf.executing_eagerly()
        vars(twin).pop("_seeds", None)
        return twin

    # Scores of an action.

    def _is_own_draw(self, action: Nest) -> bool:
        if "_draw" not in vars(self) or self._is_nest != tree.is_nested(action):
            return False
        return all(x is own for x, own in zip(self._split(action), self._draw[0], strict=True))

    def _logps(self, action: Nest, *, by_column: bool = False) -> list[tf.Tensor]:
        """For each step. A family may have a better score for this object's own draw."""
        is_own, found = self._is_own_draw(action), []
        for turn in self._replay(action).values():
            dist = turn.dist
            if is_own and turn.step.part.family.defines("logp_of_draw"):
                score = dist._of_draw(Batch.columns_of_draw if by_column else Batch.logp_of_draw)
            else:
                score = (dist._logp_columns if by_column else dist.logp)(turn.action)
            found.append(turn.counted(score))
        return found

    @untransformed
    def logp(self, x: Nest) -> tf.Tensor:
        """`x` is a nest like the space, a flat list of its leaves, or one flat tensor."""
        return add_logps(self._logps(x))

    def _logp_shares(self, action: Nest) -> list[tf.Tensor]:
        return self._shares("logp", self._sums(self._logps(action), add_logps), action)

    def log_probs_tuple(self, action: Nest) -> LogProbsTuple:
        by_step = self._logps(action, by_column=True)
        columns = [to_numpy(x) for x in self._sums(by_step, lambda x: tf.concat(x, -1))]
        if self._overrides("logp"):
            stock = np.maximum(sum(x.sum(-1) for x in columns), ops.IMPOSSIBLE)
            extra = (to_numpy(self.logp(action)) - stock)[..., None] / len(columns)
            columns = [x + extra / x.shape[-1] for x in columns]
        return LogProbsTuple(*join_columns(self._leaves, columns))

    # Means over all actions.

    def _means(self, score: Score, *others: DependentDistribution) -> list[tf.Tensor]:
        """For each step, the mean of its score where it counts, and of zero elsewhere."""
        sides = [self, *others]
        dtype, inputs = ops.widen(self.inputs).dtype, [self.inputs]
        for other in others:
            x = other.inputs
            x = x if ops.widen(x).dtype == dtype else tf.cast(ops.widen(x, masks=True), dtype)
            inputs = list(shapes.broadcast_rows(self.inputs, x))
        rows = [shapes.rows(x, shapes.dims(x)[-1] or 0) for x in inputs]
        walkers = [side._walker(x) for side, x in zip(sides, rows, strict=True)]
        return [shapes.unrows(mean, inputs[0], []) for mean in means(walkers, score)]

    @untransformed
    def entropy(self) -> tf.Tensor:
        return tf.add_n(self._means(LeafDistribution.entropy))

    @untransformed
    def entropy_parts(self) -> Any:
        parts = self._sums(self._means(LeafDistribution.entropy))
        return self._pack(self._shares("entropy", parts))

    @untransformed
    def kl(self, other: Distribution) -> tf.Tensor:
        self._check_family(other, DependentDistribution)
        assert isinstance(other, DependentDistribution)
        ours, theirs = (
            (side._structure.signature, [leaf.path for leaf in side._leaves])
            for side in (self, other)
        )
        if ours != theirs:
            raise ValueError(
                "KL needs one space, with the same given, only_if and autoregressive leaves."
            )
        return tf.add_n(self._means(LeafDistribution.kl, other))

    @untransformed
    def probs(self) -> Any:
        walker = self._walker(shapes.rows(self.inputs, shapes.dims(self.inputs)[-1] or 0))
        grids, found = Grids(walker), []
        for own in self._structure.scopes:
            plans = {i: plan_for(i, [walker]) for i in own}
            if walker.steps[own[0]].leaf.is_discrete and all(
                plan.order is not None for plan in plans.values()
            ):
                means = [grids.mean(i, p, grids.dist(i, p).probs()) for i, p in plans.items()]
                x = tf.concat(means, -1)
                found.append(shapes.unrows(x, self.inputs, [shapes.dims(x)[-1] or 0]))
            else:
                found.append(None)
        return self._pack(found)
