"""The expectation of each step's entropy, KL or probabilities over the steps before it.

Each function takes a traversal for each distribution that the score involves, and averages under
the first. A score counts as zero where its step is inactive.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from .._numerics import ops, shapes
from .arguments import width_of
from .conditional import Conditional
from .elimination import Grids, plans_for
from .steps import Group
from .traversal import Actions, Traversal

Score = Callable[..., tf.Tensor]  # It takes a step's distribution under each traversal.
Scores = list[tuple[Group, tf.Tensor]]  # A group's score has an axis for its steps, if several.


def _broadcast(sides: Sequence[Traversal]) -> list[Traversal]:
    if len(sides) == 1:
        return list(sides)
    ours, theirs = (side.inputs for side in sides)
    if ops.wide_type(theirs) != ops.wide_type(ours):
        theirs = tf.cast(ops.widen(theirs, masks=True), ops.wide_type(ours))
    return list(map(Traversal.on, sides, shapes.broadcast_rows(ours, theirs)))


def _groups(sides: Sequence[Traversal], groups: Sequence[Group]) -> Sequence[Group]:
    """Steps that are alike for one distribution may differ for another, as in their temperature."""
    ours = sides[0]
    if all(not side.is_apart and side.structure.parts == ours.structure.parts for side in sides):
        return groups
    return [(i,) for i in sorted(i for group in groups for i in group)]


def exact(sides: Sequence[Traversal], score: Score, steps: Collection[int]) -> Scores:
    """Average the score of each of these steps, unless only an estimate could."""
    roots = [group for group in _groups(sides, sides[0].root_groups) if group[0] in steps]
    found = [(group, score(*(side.root(group) for side in sides))) for group in roots]
    plans = {
        i: plan for i, plan in plans_for(sides).items() if i in steps and plan.order is not None
    }
    if plans:
        sides = _broadcast(sides)
        grids = [Grids(side.on(shapes.rows(side.inputs, width_of(side.inputs)))) for side in sides]
        for i, plan in plans.items():
            mean = grids[0].mean(i, plan, score(*(grid.dist(i, plan) for grid in grids)))
            found.append(((i,), shapes.unrows(mean, sides[0].inputs, shapes.dims(mean)[1:])))  # type: ignore[arg-type]
    return found


def estimated(sides: Sequence[Traversal], score: Score) -> Scores:
    """Estimate the means that `exact` leaves out from one draw, with an unbiased gradient."""
    plans = {i: plan for i, plan in plans_for(sides).items() if plan.order is None}
    if not plans:
        return []
    ancestors = sorted(set().union(*(plan.ancestors for plan in plans.values())))
    sides, needed = _broadcast(sides), {*plans, *ancestors}
    ours = sides[0]

    def only_needed(groups: Sequence[Group]) -> list[Group]:
        return [own for group in groups if (own := tuple(i for i in group if i in needed))]

    def along(actions: Actions, *, with_logps: bool) -> list[tf.Tensor]:
        """Give `[rows, steps]` of the scores, and of the ancestors' log-probabilities."""
        groups = only_needed(_groups(sides, ours.score_groups))
        scores, logps = dict[int, tf.Tensor](), dict[int, tf.Tensor]()
        for node, *others in zip(*(side.replay(groups, actions) for side in sides), strict=True):
            if not plans.keys().isdisjoint(node.group):
                own = score(node.dist, *(other.dist for other in others))
                scores |= ours.unstack(node.group, node.if_active(own))
            if with_logps and not set(ancestors).isdisjoint(node.group):
                logps |= ours.unstack(node.group, node.if_active(node.dist.logp(node.action)))
        tables = [[scores[i] for i in plans], [logps[i] for i in ancestors if with_logps]]
        return [shapes.rows(tf.stack(each, -1), len(each)) for each in tables if each]

    def fixed(nodes: Sequence[Conditional]) -> Actions:
        return ours.actions([replace(node, action=tf.stop_gradient(node.action)) for node in nodes])

    estimates, logps = along(fixed(ours.drawn), with_logps=True)
    # The score along the greedy action is the baseline, since it is close and knows no draw.
    (baselines,) = along(fixed(ours.greedy(only_needed(ours.draw_groups))), with_logps=False)
    follows = [[p in plan.ancestors for plan in plans.values()] for p in ancestors]
    earlier = (logps - tf.stop_gradient(logps)) @ np.array(follows, logps.dtype.as_numpy_dtype)
    means = ops.score_function(estimates, earlier, baselines)
    return [(tuple(plans), shapes.unrows(means, ours.inputs, [len(plans)] * (len(plans) > 1)))]
