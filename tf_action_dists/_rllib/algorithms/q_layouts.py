"""What DQN's outputs stand for in a space that is no Discrete, and how it explores there."""

from __future__ import annotations

import types
from typing import Any

import tensorflow as tf
from ray.rllib.utils.exploration import Exploration

from ... import _spaces
from ..._distributions.factory import class_for
from ..._exploration import process
from ..._exploration.epsilon_greedy import EachBranch, EpsilonGreedy
from ..._heads import (
    MOST_ACTIONS,
    Branches,
    Distribution,
    Elements,
    Listing,
    list_actions,
)
from ..hooks import wrap
from ..types import ActionHead, Stock, TensorLike

Layout = Listing | Branches


def layout_for(elements: Elements) -> Layout:
    head = elements.head
    where = _spaces.describe(head.space, ())
    if rows := list_actions(elements):
        temperatures = {part.options.get("temperature", 1.0) for part in head.parts}
        if len(temperatures) > 1:
            raise ValueError(
                f"DQN chooses all of {where} at once, so its leaves need one temperature."
            )
        return Listing(elements, rows, temperatures.pop())
    start = f"{where} has over {MOST_ACTIONS} actions, so DQN chooses each element by itself."
    for step in elements.steps:
        if step.parents:
            raise ValueError(
                f"{start} Then {step.leaf} cannot be given another, or autoregressive."
            )
        if step.part.family.distinct:
            raise ValueError(f"{start} That would not keep the items of {step.part.name} distinct.")
    return Branches(elements)


def choose_from(listing: Listing, exploration: Exploration) -> None:
    """Show it the Discrete that numbers the actions."""
    cls = class_for(listing.chooser)

    def choose(original: Stock, *, action_distribution: Distribution, **kwargs: object) -> Any:
        shown = cls(action_distribution.inputs, action_distribution.model)
        index, logp = original(action_distribution=shown, **kwargs)
        return listing.action(index), logp

    wrap(exploration, "get_exploration_action", choose)


def by_branch(given: list[process.Process | None]) -> list[process.Process | None]:
    swaps: dict[object, process.Process] = {
        each: EachBranch(each.epsilon, random_steps=each.random_steps)
        for each in given
        if type(each) is EpsilonGreedy
    }
    return [swaps.get(each, each) for each in given]


def explore_each_branch(head: ActionHead, exploration: Exploration) -> None:
    """RLlib's EpsilonGreedy keeps its schedule and its state, and our process acts."""
    processes = [EachBranch(exploration.epsilon_schedule)] * len(head.parts)

    def choose(
        original: Stock,
        *,
        action_distribution: Distribution,
        timestep: TensorLike,
        explore: TensorLike = True,
    ) -> Any:
        dist = action_distribution
        stand_in = types.SimpleNamespace(inputs=dist.inputs[:, :1])
        _, zero = original(action_distribution=stand_in, timestep=timestep, explore=explore)
        step = process.run(processes, dist, None, None, timestep, explore, None)
        with tf.control_dependencies([zero]):  # which notes the timestep
            return step.action, tf.identity(step.logp)

    wrap(exploration, "get_exploration_action", choose)
