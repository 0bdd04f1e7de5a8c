"""Exact expectations over the values of earlier steps, by variable elimination.

The stored value of an inactive step is never read, so it may as well be drawn like any other. Its
probabilities therefore need no conditions, and only the steps that read it must know its activity.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import tensorflow as tf

from .._numerics import ops
from .._numerics.shapes import with_tail
from . import grids, links
from .leaf import LeafDistribution
from .steps import Condition, Scope, Step, Steps, size, union
from .traversal import Traversal, as_value

_MOST_ENTRIES = 2**18  # No intermediate result has more for each row, unless the inputs do.


class Plan(NamedTuple):
    """How to average a score of one step, the target.

    Attributes:
        ancestors: the steps that it depends on, however indirectly.
        inactive: those of them that may be inactive while it is active.
        scopes: for it and for each ancestor, the stored values that the step's inputs depend on.
        order: in which to sum over the ancestors outside its own scope. It is None if that would
            be impossible or too costly.
    """

    ancestors: frozenset[int]
    inactive: frozenset[int]
    scopes: dict[int, Scope]
    order: Scope | None


def plans_for(sides: Sequence[Traversal]) -> dict[int, Plan]:
    """Plan for each step that needs another."""
    structure, has_masks = sides[0].structure, any(side.carried for side in sides)
    if has_masks not in structure.plans:
        steps, most = structure.steps, max(_MOST_ENTRIES, structure.width)
        sources = [structure.sources(i) if has_masks else s.parents for i, s in enumerate(steps)]
        ancestors: list[frozenset[int]] = []
        for step, own in zip(steps, sources, strict=True):
            direct = union(own, step.deciders)
            ancestors.append(frozenset(direct).union(*(ancestors[i] for i in direct)))
        structure.plans[has_masks] = {
            i: _plan(steps, sources, i, ancestors[i], most)
            for i, needs in enumerate(structure.needs)
            if needs
        }
    return cast(dict[int, Plan], structure.plans[has_masks])


def _plan(
    steps: Steps, sources: Sequence[Scope], target: int, ancestors: frozenset[int], most: int
) -> Plan:
    needed, impossible = sorted({*ancestors, target}), Plan(ancestors, frozenset(), {}, None)
    if not all(steps[i].rows for i in needed):
        return impossible
    required = dict(steps[target].conditions)
    inactive = frozenset(i for i in needed if not steps[i].is_active_under(required))
    scopes: dict[int, Scope] = {}
    for i in needed:
        scopes[i] = union(
            *((*steps[p].deciders, *scopes[p], p) if p in inactive else (p,) for p in sources[i])
        )
        actions = 1 if i == target or _has_probs(steps[i]) else steps[i].count
        if size(steps, scopes[i]) * steps[i].part.family.width * actions > most:
            return impossible
    # Steps are neighbours if a factor holds both. Summing one out joins all of its neighbours.
    neighbours = {i: {i} for i in needed}
    for scope in [*((*scopes[i], i) for i in ancestors), *required]:
        for i in scope:
            neighbours[i].update(scope)
    costs = {i: (size(steps, neighbours[i]), i) for i in ancestors - set(scopes[target])}
    order = []
    while costs:
        cost, i = min(costs.values())
        if cost > most:
            return impossible
        order.append(costs.pop(i)[1])
        for other in neighbours[i] - {i}:
            neighbours[other] = (neighbours[other] | neighbours[i]) - {i}
            if other in costs:
                costs[other] = size(steps, neighbours[other]), other
    return Plan(ancestors, inactive, scopes, tuple(order))


def _has_probs(step: Step) -> bool:
    """Tell whether `probs` gives the probability of each action. Otherwise each is scored."""
    return step.is_choice and step.part.family.width == step.count


@dataclasses.dataclass(eq=False)
class _Factor:
    """`x` is `[rows or 1, joint values of the scope]`. `last` is the latest step that went in."""

    x: tf.Tensor
    scope: Scope
    last: int


class Grids:
    """The steps' distributions on grids of earlier values, for inputs of shape `[rows, width]`.

    Every factor is built once, so the targets along a chain share the sums over its beginning.
    """

    def __init__(self, traversal: Traversal) -> None:
        self._traversal, self._steps = traversal, traversal.steps
        self._dists: dict[Hashable, LeafDistribution] = {}
        self._factors: dict[Hashable, _Factor] = {}

    def dist(self, i: int, plan: Plan) -> LeafDistribution:
        """Its batch has the shape `[rows, joint values of its scope]`."""
        if (key := self._key(i, plan)) not in self._dists:
            self._dists[key] = self._traversal.dist(i, self._inputs(i, plan))
        return self._dists[key]

    def _key(self, i: int, plan: Plan) -> Hashable:
        return i, plan.scopes[i], plan.inactive.intersection(plan.scopes[i])

    def _inputs(self, i: int, plan: Plan) -> tf.Tensor:
        traversal, steps, scope = self._traversal, self._steps, plan.scopes[i]
        if scope == steps[i].parents and not (i in traversal.carried or plan.inactive & set(scope)):
            return traversal.with_limits(i, traversal.table(i))
        rows = tf.stack([tf.shape(traversal.inputs)[0], 1, 1])
        values = {p: tf.tile(x[None], rows) for p, x in grids.values_of(steps, scope).items()}

        def inputs_of(p: int) -> tf.Tensor:
            if steps[p].parents:
                inputs = links.row_of(steps, traversal.table(p), steps[p].parents, values)
            else:
                inputs = tf.tile(traversal.table(p), [1, size(steps, scope), 1])
            inputs = traversal.with_limits(p, inputs)
            if p not in traversal.carried:
                return inputs
            allowed = traversal.allowed(p, values)
            allowed = allowed if traversal.mask_scope(p) else allowed[:, None]
            return steps[p].part.family.mask(inputs, allowed)

        for p in sorted(plan.inactive & set(scope)):
            # Skip a step that only switches others on. When it is inactive, so are they.
            if {*steps[p].parents, *traversal.mask_scope(p)} <= set(scope):
                action = traversal.dist(p, inputs_of(p)).deterministic_sample()
                greedy = as_value(steps[p].leaf, action, traversal.inputs.dtype)
                values[p] = ops.select(
                    links.activity(values)(steps[p].conditions), values[p], greedy
                )
        return inputs_of(i)

    def _probs(self, i: int, plan: Plan) -> _Factor:
        if (key := self._key(i, plan)) not in self._factors:
            dist, step, scope = self.dist(i, plan), self._steps[i], (*plan.scopes[i], i)
            if _has_probs(step) and step.count > 1:
                probs = dist.probs()
            else:
                actions = grids.values_of(self._steps, (i,))[i] + step.leaf.low
                each = self._traversal.dist(i, dist.inputs[:, :, None])
                probs = tf.exp(each.logp(actions[None, None]))
            self._factors[key] = _Factor(with_tail(probs, 2, [size(self._steps, scope)]), scope, i)
        return self._factors[key]

    def _indicator(self, condition: Condition) -> _Factor:
        if condition not in self._factors:
            is_met = grids.satisfies(self._steps, [condition], condition.steps)
            x = tf.constant(is_met[None].astype(float), ops.wide_type(self._traversal.inputs))
            self._factors[condition] = _Factor(x, condition.steps, condition.steps[-1])
        return self._factors[condition]

    def _product(self, a: _Factor, b: _Factor) -> _Factor:
        if (key := (a, b)) not in self._factors:
            steps = self._steps
            a, b = sorted([a, b], key=lambda factor: len(factor.scope))
            both = tuple(i for i in b.scope if i in a.scope)
            only_a, only_b = (tuple(i for i in f.scope if i not in both) for f in (a, b))
            x = grids.regrid(steps, a.x, a.scope, both + only_a, 1)
            y = grids.regrid(steps, b.x, b.scope, both + only_b, 1)
            shared, ours, theirs = (size(steps, scope) for scope in (both, only_a, only_b))
            if only_b:
                x, y = with_tail(x, 1, [shared, ours, 1]), with_tail(y, 1, [shared, 1, theirs])
            flat = with_tail(x * y, 3 if only_b else 1, [shared * ours * theirs])
            self._factors[key] = _Factor(flat, both + only_a + only_b, max(a.last, b.last))
        return self._factors[key]

    def _sum(self, a: _Factor, i: int) -> _Factor:
        if (key := (a, "without", i)) not in self._factors:
            place = a.scope.index(i)
            before, after = (size(self._steps, s) for s in (a.scope[:place], a.scope[place + 1 :]))
            x = tf.reduce_sum(with_tail(a.x, 1, [before, self._steps[i].count, after]), 2)
            scope = a.scope[:place] + a.scope[place + 1 :]
            self._factors[key] = _Factor(with_tail(x, 2, [before * after]), scope, a.last)
        return self._factors[key]

    def mean(self, target: int, plan: Plan, score: tf.Tensor) -> tf.Tensor:
        """Average a score of shape `[rows, joint values of the target's scope, ...]`."""
        factors = [self._probs(i, plan) for i in sorted(plan.ancestors)]
        factors += map(self._indicator, self._steps[target].conditions)
        if not factors:
            return tf.squeeze(score, 1)
        for i in plan.order or ():
            product = functools.reduce(self._product, [f for f in factors if i in f.scope])
            factors = [f for f in factors if i not in f.scope] + [self._sum(product, i)]
        joint = functools.reduce(self._product, sorted(factors, key=lambda factor: factor.last))
        weights = grids.regrid(self._steps, joint.x, joint.scope, plan.scopes[target], 1)
        return tf.reduce_sum((weights if score.shape.rank == 2 else weights[..., None]) * score, 1)
