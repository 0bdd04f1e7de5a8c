"""The mean of each step's entropy or KL: exact where tables allow, and else estimated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import tensorflow as tf

from ..._numerics import ops
from ..leaf import LeafDistribution
from .elimination import Grids, plan_for
from .walk import Turns, Walker

Score = Callable[..., tf.Tensor]  # of a step's distribution under each walker


def means(walkers: Sequence[Walker], score: Score) -> list[tf.Tensor]:
    """For each step, under the first walker. A score is zero where its step does not count."""
    plans = [plan_for(i, walkers) for i in range(len(walkers[0].steps))]
    walked = {i for plan in plans if plan.order is None for i in plan.scopes}
    drawn = _along(walkers, LeafDistribution.sample, walked)
    greedy = _along(walkers, LeafDistribution.deterministic_sample, walked)
    grids, found = list(map(Grids, walkers)), []
    for i, plan in enumerate(plans):
        if plan.order is not None:
            found.append(grids[0].mean(i, plan, score(*(grid.dist(i, plan) for grid in grids))))
            continue
        # The score along the greedy action is the baseline: it is close, and knows no draw.
        estimate, baseline = (
            sides[0][i].counted(score(*(turns[i].dist for turns in sides)))
            for sides in (drawn, greedy)
        )
        earlier = [drawn[0][p].logp for p in plan.scopes if p != i]
        found.append(ops.score_function(estimate, sum(earlier), baseline) if earlier else estimate)
    return found


def _along(walkers: Sequence[Walker], choose: Score, only: Collection[int]) -> list[Turns]:
    """The turns of each walker, when the first one chooses."""
    ours = walkers[0].walk(lambda _, turn: tf.stop_gradient(choose(turn.dist)), only)
    return [ours, *(other.walk(lambda i, _: ours[i].action, only) for other in walkers[1:])]
