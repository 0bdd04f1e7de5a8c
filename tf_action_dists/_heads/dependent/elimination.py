"""Exact means over the values of earlier steps, by variable elimination.

An idle step's stored value is never read, so it may as well be drawn like any other. The chances
of a step therefore need no conditions: only the steps that read it must know when it is idle.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import tensorflow as tf

from ..._numerics import ops
from ..leaf import LeafDistribution
from . import grids, links
from .grids import with_tail
from .steps import Scope, size, union
from .walk import Walker, as_seen

_MOST_ENTRIES = 2**18  # in any intermediate result, for each row, unless the inputs have more


class _Factor(NamedTuple):
    """`[rows or 1, joint values of the scope]`. Equal keys mean equal factors."""

    x: tf.Tensor
    scope: Scope
    key: Hashable


class Plan(NamedTuple):
    """How to average a score of one step.

    Attributes:
        idle: the earlier steps that may be idle although it counts.
        scopes: for it and for each step that it depends on, the stored values that are read.
        order: in which to sum over those outside its own scope; None if that cannot be done.
    """

    idle: frozenset[int]
    scopes: dict[int, Scope]
    order: Scope | None


def plan_for(target: int, walkers: Sequence[Walker]) -> Plan:
    steps, most = walkers[0].steps, max(_MOST_ENTRIES, walkers[0].structure.width)

    def sources(i: int) -> Scope:
        return union(*(walker.sources(i) for walker in walkers))

    needed = {target}
    for i in range(target, -1, -1):
        if i in needed:
            needed.update(sources(i), steps[i].deciders)
    idle = frozenset(i for i in needed if not steps[i].counts_whenever(steps[target]))
    scopes: dict[int, Scope] = {}
    for i in sorted(needed):
        scopes[i] = union(
            *((*steps[p].deciders, *scopes[p], p) if p in idle else (p,) for p in sources(i))
        )
    entries = (
        size(steps, scope) * steps[i].part.family.width * _listed(walkers[0], i, i != target)
        for i, scope in scopes.items()
    )
    if not all(steps[i].rows for i in needed) or max(entries) > most:
        return Plan(idle, scopes, None)
    pending, order = [{*scopes[i], i} for i in needed - {target}], []
    pending += [set(condition.steps) for condition in steps[target].conditions]
    rest = needed - {target, *scopes[target]}
    while rest:
        joined = {i: set().union(*(s for s in pending if i in s)) for i in rest}
        cost, i = min((size(steps, scope), i) for i, scope in joined.items())
        if cost > most:
            return Plan(idle, scopes, None)
        pending = [s for s in pending if i not in s] + [joined[i] - {i}]
        rest.remove(i)
        order.append(i)
    return Plan(idle, scopes, tuple(order))


def _listed(walker: Walker, i: int, needs_chances: bool) -> int:
    """How many of its actions must be scored one by one."""
    step = walker.steps[i]
    is_direct = step.is_choice and step.part.family.width == step.count
    return step.count if needs_chances and not is_direct else 1


class Grids:
    """A walker's distributions on grids of earlier values. Its inputs are `[rows, width]`."""

    def __init__(self, walker: Walker) -> None:
        self._walker, self._steps = walker, walker.steps
        self._dists: dict[Hashable, LeafDistribution] = {}
        self._factors: dict[Hashable, _Factor] = {}

    def dist(self, i: int, plan: Plan) -> LeafDistribution:
        """With a batch of shape `[rows, joint values of its scope]`."""
        if (key := self._key(i, plan)) not in self._dists:
            self._dists[key] = self._walker.dist(i, self._inputs(i, plan))
        return self._dists[key]

    def _key(self, i: int, plan: Plan) -> Hashable:
        return i, plan.scopes[i], plan.idle.intersection(plan.scopes[i])

    def _inputs(self, i: int, plan: Plan) -> tf.Tensor:
        walker, steps, scope = self._walker, self._steps, plan.scopes[i]
        if scope == steps[i].parents and not (walker.has_mask(i) or plan.idle & set(scope)):
            return walker.table(i)
        rows = tf.stack([tf.shape(walker.inputs)[0], 1, 1])
        seen = {p: tf.tile(x[None], rows) for p, x in grids.values_of(steps, scope).items()}

        def inputs_of(p: int) -> tf.Tensor:
            table, parents = walker.table(p), steps[p].parents
            if parents:
                return walker.masked(p, links.row_of(steps, table, parents, seen), seen)
            return walker.masked(p, tf.tile(table, [1, size(steps, scope), 1]), seen)

        for p in sorted(plan.idle & set(scope)):
            # One that only decides is left alone: whatever it decides is idle along with it.
            if set(walker.sources(p)) <= set(scope):
                dist = walker.dist(p, inputs_of(p))
                greedy = as_seen(dist, dist.deterministic_sample())
                seen[p] = ops.select(links.holds(steps[p].conditions, seen), seen[p], greedy)
        return inputs_of(i)

    def _chances(self, i: int, plan: Plan) -> _Factor:
        if (key := self._key(i, plan)) not in self._factors:
            dist, step, scope = self.dist(i, plan), self._steps[i], (*plan.scopes[i], i)
            if _listed(self._walker, i, needs_chances=True) == 1 and step.count > 1:
                chances = dist.probs()
            else:
                actions = grids.values_of(self._steps, (i,))[i] + step.leaf.low
                each = self._walker.dist(i, dist.inputs[:, :, None])
                chances = tf.exp(each.logp(actions[None, None]))
            flat = with_tail(chances, 2, [size(self._steps, scope)])
            self._factors[key] = _Factor(flat, scope, key)
        return self._factors[key]

    def weights(self, target: int, plan: Plan) -> tf.Tensor | None:
        """The chance that it counts, with each joint value of its scope. None if that is 1."""
        factors = [self._chances(i, plan) for i in sorted(plan.scopes) if i != target]
        for condition in self._steps[target].conditions:
            is_met = links.holds([condition], grids.values_of(self._steps, condition.steps))
            x = ops.indicator(is_met, factors[0].x)[None]
            factors.append(_Factor(x, condition.steps, condition))
        for i in plan.order or ():
            product = functools.reduce(self._product, [f for f in factors if i in f.scope])
            factors = [f for f in factors if i not in f.scope] + [self._sum(product, i)]
        if not factors:
            return None
        x, scope, _ = functools.reduce(self._product, factors)
        return grids.regrid(self._steps, x, scope, plan.scopes[target], 1)

    def _product(self, a: _Factor, b: _Factor) -> _Factor:
        if (key := (a.key, b.key)) not in self._factors:
            steps = self._steps
            a, b = sorted([a, b], key=lambda factor: len(factor.scope))
            both = tuple(i for i in b.scope if i in a.scope)
            only_a, only_b = (tuple(i for i in f.scope if i not in both) for f in (a, b))
            x = grids.regrid(steps, a.x, a.scope, both + only_a, 1)
            y = grids.regrid(steps, b.x, b.scope, both + only_b, 1)
            shared, ours, theirs = (size(steps, scope) for scope in (both, only_a, only_b))
            z = with_tail(x, 1, [shared, ours, 1]) * with_tail(y, 1, [shared, 1, theirs])
            flat = with_tail(z, 3, [shared * ours * theirs])
            self._factors[key] = _Factor(flat, both + only_a + only_b, key)
        return self._factors[key]

    def _sum(self, a: _Factor, i: int) -> _Factor:
        if (key := (a.key, "without", i)) not in self._factors:
            place = a.scope.index(i)
            before, after = (size(self._steps, s) for s in (a.scope[:place], a.scope[place + 1 :]))
            x = tf.reduce_sum(with_tail(a.x, 1, [before, self._steps[i].count, after]), 2)
            scope = a.scope[:place] + a.scope[place + 1 :]
            self._factors[key] = _Factor(with_tail(x, 2, [before * after]), scope, key)
        return self._factors[key]

    def mean(self, target: int, plan: Plan, score: tf.Tensor) -> tf.Tensor:
        """Of `[rows, joint values, ...]`, which is taken as zero where the step does not count."""
        if (weights := self.weights(target, plan)) is None:
            return tf.squeeze(score, 1)
        return tf.reduce_sum((weights if score.shape.rank == 2 else weights[..., None]) * score, 1)
