"""`Agent`, and `Player`, which takes one through an episode."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
import tree
from numpy.typing import ArrayLike, DTypeLike

from .._heads import ActionHead, Distribution
from .._spaces import arrays
from .._types import Array, Tree
from .candidates import Candidates
from .columns import ACTIONS, NOISE_IN, OBS, PREV_REWARDS, REWARDS, Columns
from .decoding import Decoding
from .encoding import Encoding
from .filter import Filter
from .history import History
from .limits import LimitReader
from .mask import MaskReader
from .offers import Joiner, Offer, named


class PolicyStep(Protocol):
    """The network, the mask, the head and exploration as one compiled call on NumPy arrays.

    It takes filtered observations and a past. It gives the actions in the policy's units, the
    sources of the next past, and whatever else the algorithm records. None means the policy's own.
    """

    def __call__(
        self, inputs: Columns, explore: bool | None = None, timestep: int | None = None
    ) -> Columns: ...


@dataclasses.dataclass
class Agent:
    """All that decides which action an env gets for an observation.

    Attributes:
        reward_limit: rewards are clipped to it. True keeps only their signs.
        network: gives the masked inputs of the distribution and the new states, as tensors.
        head: None if the distribution is a class that was registered with RLlib itself.
        candidates: None unless some leaf is over the rows of the observation.
        limits: None unless some leaf has bounds or a total.
    """

    encoding: Encoding
    filter: Filter | None
    reward_limit: float | bool | None
    history: History
    network: Callable[[Columns], tuple[tf.Tensor, list[tf.Tensor]]]
    mask: MaskReader | None
    head: ActionHead | None
    distribution: Callable[[tf.Tensor], Distribution]
    step: PolicyStep
    decoding: Decoding
    candidates: Candidates | None = None
    limits: LimitReader | None = None

    @property
    def mask_key(self) -> str | None:
        return self.mask.key if self.mask else None

    @functools.cached_property
    def offers(self) -> list[Offer]:
        """What it reads from its observations by name."""
        names = (self.limits.bounds_key, self.limits.totals) if self.limits else (None, ())
        return named(self.mask_key, *names)

    @functools.cached_property
    def joined(self) -> Joiner:
        return Joiner(self.encoding.space, self.decoding.space, self.offers)

    @property
    def constraints(self) -> Candidates | LimitReader | None:
        """It knows which actions a flat observation allows, beyond a mask alone."""
        return self.candidates or (self.limits if self.limits and self.limits.reads else None)

    def check(self, inputs: Columns) -> None:
        """Refuse to act on filtered observations that leave a leaf no action."""
        if constraints := self.constraints:
            constraints.check(np.asarray(inputs[OBS]))

    def observe(self, rows: Sequence[Tree], *, update: bool = False) -> Tree:
        """The network's input for a list of observations as envs gave them."""
        return self.filtered(self.encoding(rows), update=update)

    def filtered(self, encoded: Tree, *, update: bool = False) -> Tree:
        x = encoded if self.filter is None else self.filter.batch(encoded, update=update)
        return tree.map_structure(narrowed, x) if isinstance(x, (dict, tuple)) else narrowed(x)

    def rewards(self, given: Sequence[ArrayLike]) -> np.ndarray:
        return self.clipped(scalars(given, np.float64, "reward"))

    def clipped(self, rewards: Array) -> Array:
        if not (limit := self.reward_limit):
            return rewards
        module = arrays.library(rewards)
        if limit is True:
            return module.sign(rewards)
        return module.minimum(module.maximum(rewards, -abs(limit)), abs(limit))


class Player:
    """Plays one episode at a time, and leaves the filter's statistics as they are."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.reset()

    def reset(self) -> None:
        self._past = self._agent.history.start(1)

    def follow(self, other: Player) -> None:
        """Go on with another's episode. The noise starts anew, since a leaf's size may differ."""
        self.reset()
        self._past |= {k: x for k, x in other._past.items() if k != NOISE_IN}

    def __call__(self, obs: Tree, reward: ArrayLike, *, explore: bool) -> Tree:
        """Give the env's action. `reward` is that of the step before, and 0 at first."""
        agent, past = self._agent, self._past
        if PREV_REWARDS in past:
            past = agent.history.after(past, {REWARDS: narrowed(agent.rewards([reward]))})
        outputs = agent.step({OBS: agent.observe([obs]), **past}, explore)
        if past:
            stored = agent.decoding.stored(outputs[ACTIONS])
            self._past = agent.history.after(past, outputs | {ACTIONS: stored})
        return agent.decoding(outputs[ACTIONS])[0]


def narrowed(x: Array) -> Array:
    """Neither networks nor RLlib's batches hold float64."""
    return arrays.cast(x, np.float32) if x.dtype == np.float64 else x


def scalars(given: Sequence[ArrayLike], dtype: DTypeLike, what: str) -> np.ndarray:
    """A copy with one number for each env. Envs also give it as an array of one."""
    try:
        return np.array(given, dtype).reshape(len(given))
    except ValueError:
        for x in given:
            if np.size(x) != 1:
                raise ValueError(f"A {what} must be a single value, not {x!r}.") from None
        return np.array([np.ravel(x)[0] for x in given], dtype)
