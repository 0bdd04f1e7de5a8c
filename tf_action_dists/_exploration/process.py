"""The base of the exploration processes, and how they share out the leaves of a space."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._families import FullFamily
from .._families.categorical import Categorical
from .._heads import (
    ActionHead,
    Batch,
    Conditional,
    Distribution,
    LeafDistribution,
    Part,
    acting,
    as_inputs,
    kernels_of,
    width_of,
)
from .._numerics import noise
from .._numerics.ops import add_logps, select, untransformed
from .._numerics.shapes import as_tensor, dims, with_tail
from .._spaces import Leaf
from .._types import Nest, Path, Seed, Space, TensorLike
from .schedule import check_number

State = Any  # what a process keeps for a leaf: () or a NamedTuple of tensors
Rule = tuple[Path, "Process"]


class Explored(NamedTuple):
    action: Any
    logp: tf.Tensor
    state: Any  # for the next call; a nest like the space, with () at leaves that keep none


@dataclasses.dataclass
class Context:
    """What a process knows of the present step."""

    timestep: tf.Tensor
    seed: tf.Tensor
    covered: Sequence[FullFamily]
    shared: tf.Tensor | None = None  # what it drew at its first leaf, for all of them


class LeafResult(NamedTuple):
    """What a process does at one leaf. Its logp is made from the sums of the leaves' `scores`."""

    action: tf.Tensor
    scores: list[tf.Tensor]
    state: State


class Process:
    """The base of the processes, which by itself samples from the distribution.

    Args:
        random_steps: its leaves are uniform for this many timesteps at first.
    """

    _DIST: ClassVar[str] = "auto"  # for a tensor with a space

    def __init__(self, *, random_steps: int = 0) -> None:
        self.random_steps = int(check_number(random_steps, "random_steps"))

    @staticmethod
    def _family_for(width: int) -> FullFamily:
        """For a tensor with no space."""
        return Categorical.over(width)

    def _around(self, tensor: TensorLike) -> Distribution:
        x = as_inputs(tensor)
        family = self._family_for(width_of(x))
        return LeafDistribution(family.leaf, Batch(kernels_of(family), x, None))

    def _suits(self, family: FullFamily) -> bool:
        return True

    def _has_logp(self, covered: Sequence[FullFamily]) -> bool:
        """Whether it reports the true behaviour log-probability for these leaves."""
        return True

    @property
    def _noise_axes(self) -> tuple[int, ...] | None:
        """If it keeps a `NoiseState`, the axes of its noise after those of the action."""
        return None

    def _restart(self, node: Conditional, state: State, is_init: TensorLike | None) -> State:
        """A leaf's state before the step. None means that every row begins an episode."""
        return ()

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        """`stream` counts the leaves that it has acted on in this step."""
        return LeafResult(node.dist.sample(), [node.dist.sampled_action_logp()], state)

    def _logp(self, sums: list[tf.Tensor], context: Context) -> tf.Tensor:
        return sums[0]

    @untransformed
    def __call__(
        self,
        dist: Distribution | TensorLike,
        state: Nest = None,
        *,
        is_init: TensorLike | None = None,
        timestep: TensorLike = 0,
        explore: TensorLike = True,
        seed: Seed = None,
        space: Space | None = None,
    ) -> Explored:
        """Explore for one step, and return `(action, logp, state)`.

        Args:
            dist: a distribution; or a tensor, of greedy actions for the noise processes and of
                logits or Q-values for the others.
            state: from the previous step, or None at the first.
            is_init: true for the rows that begin an episode.
            timestep: for schedules and the warm-up.
            explore: if false, the action is greedy and its logp zero.
            seed: fixes this step's randomness, together with `timestep` and `state`.
            space: the action space, when `dist` is a tensor.
        """
        if not isinstance(dist, Distribution):
            dist = self._around(dist) if space is None else ActionHead(space, self._DIST)(dist)
        elif space is not None:
            raise ValueError("space is only for a tensor; a distribution brings its own.")
        processes = assign([((), self)], acting.parts_of(dist))
        return run(processes, dist, state, is_init, timestep, explore, seed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


def as_rules(exploration: Any, path: Path, is_pending: Callable[[object], bool]) -> list[Rule]:
    """A process, or a mapping from keys or tuples of keys to more of the same, as a flat list.

    What `is_pending` accepts will be replaced later, and is listed like a process.
    """
    if isinstance(exploration, Process) or is_pending(exploration):
        return [(path, exploration)]
    if exploration is None:
        return []
    if isinstance(exploration, (list, tuple)):
        exploration = dict(enumerate(exploration))
    if not isinstance(exploration, Mapping):
        raise TypeError(
            "exploration must be a process such as EpsilonGreedy(0.1), or a mapping from keys to "
            f"processes, not {exploration!r}."
        )
    return [
        rule
        for key, below in exploration.items()
        for rule in as_rules(
            below, (*path, *(key if isinstance(key, tuple) else (key,))), is_pending
        )
    ]


def assign(
    rules: Sequence[Rule], parts: Sequence[Part | Conditional], *, strict: bool = True
) -> list[Process | None]:
    """The process of each leaf: that of the deepest rule which covers and suits it."""
    all_leaves = [part.leaf for part in parts]
    chosen: list[Process | None] = [None] * len(parts)
    for path, process in sorted(rules, key=lambda rule: len(rule[0])):
        name = _spaces.path_name(path)  # so "arm/joint" can stand for ("arm", "joint")
        covered = [
            i
            for i, leaf in enumerate(all_leaves)
            if not path or f"{_spaces.path_name(leaf.path)}/".startswith(f"{name}/")
        ]
        suited = [i for i in covered if process._suits(parts[i].family)]
        if strict and not covered:
            known = [_spaces.path_name(leaf.path) for leaf in all_leaves]
            raise ValueError(f"exploration names '{name}', but the space has the leaves {known}.")
        if strict and not suited:
            found = "; ".join(f"{parts[i].family.title} on {all_leaves[i]}" for i in covered)
            raise ValueError(f"{type(process).__name__} suits none of: {found}.")
        for i in suited:
            chosen[i] = process
    return chosen


def has_logp(process: Process, covered: Sequence[FullFamily]) -> bool:
    return process._has_logp(covered)


def noise_axes(process: Process | None) -> tuple[int, ...] | None:
    return process._noise_axes if process else None


def groups(processes: Sequence[Process | None]) -> dict[Process | None, list[int]]:
    """The leaves of each process, and under None those that have none."""
    return {p: [i for i, q in enumerate(processes) if q is p] for p in dict.fromkeys(processes)}


def run(
    processes: Sequence[Process | None],
    dist: Distribution,
    state: Nest,
    is_init: TensorLike | None,
    timestep: TensorLike,
    explore: TensorLike,
    seed: Seed,
) -> Explored:
    """One step, with a process or None for each leaf of `dist`. The leaves act in their order."""
    parts, timestep = acting.parts_of(dist), tf.cast(as_tensor(timestep), tf.int64)
    states = [None] * len(parts) if state is None else acting.unpack(dist, state, "state")
    seed = noise.fold(noise.as_seed(seed), timestep)
    runs = {
        process: _Run(process, timestep, noise.fold(seed, i), [parts[j].family for j in places])
        for i, (process, places) in enumerate(groups(processes).items())
    }

    rank, leaves = dist.inputs.shape.rank - 1, [part.leaf for part in parts]
    of_elements: dict[int, dict[int, State]] = {}  # It has the states of the leaves that are split.

    def act(places: list[int], node: Conditional) -> tf.Tensor:
        (place,) = places
        own = runs[processes[place]]
        state, element = states[place], acting.element_of(dist, node)
        if element is not None and state is not None:
            state = tf.nest.map_structure(
                lambda x: _element(x, rank, leaves[place], element), state
            )
        before = own.process._restart(node, state, is_init)
        action, after = own.act(node, before)
        state = tf.nest.map_structure(lambda a, b: select(explore, a, b), after, before)
        if element is None:
            states[place] = state
        else:
            of_elements.setdefault(place, {})[element] = state
        return select(explore, action, node.dist.deterministic_sample())

    action = acting.traverse(dist, act)
    for place, each in of_elements.items():
        join = functools.partial(_joined, rank, leaves[place])
        states[place] = tf.nest.map_structure(join, *(each[i] for i in sorted(each)))
    logp = add_logps([own.logp() for own in runs.values()])
    logp = select(explore, logp, tf.zeros_like(logp))
    return Explored(action, logp, acting.pack(dist, states))


def _element(x: tf.Tensor, rank: int, leaf: Leaf, i: int) -> tf.Tensor:
    """A state has the `rank` axes of the batch, then those of its leaf, and perhaps more."""
    return x[(*[slice(None)] * rank, *map(int, np.unravel_index(i, leaf.shape)))]


def _joined(rank: int, leaf: Leaf, *each: tf.Tensor) -> tf.Tensor:
    tail = dims(each[0])[rank:]
    return with_tail(tf.stack(each, rank), 1 + len(tail), [*leaf.shape, *tail])  # type: ignore[list-item]


class _Run:
    """One step of a process, with its warm-up, over the leaves that it covers."""

    def __init__(
        self,
        process: Process | None,
        timestep: tf.Tensor,
        seed: tf.Tensor,
        covered: list[FullFamily],
    ) -> None:
        self.process, self._seed = process or Process(), seed
        self._now = Context(timestep, noise.fold(seed, 0), covered)
        self._is_warm = timestep < self.process.random_steps if self.process.random_steps else None
        self._scores: list[list[tf.Tensor]] = []
        self._warm_logps: list[tf.Tensor] = []

    def act(self, node: Conditional, state: State) -> tuple[tf.Tensor, State]:
        stream = len(self._scores)
        action, scores, state = self.process._act(node, state, self._now, stream)
        self._scores.append(list(map(node.if_active, scores)))
        if self._is_warm is None:
            return action, state
        draw, logp = node.uniform_draw(noise.fold(self._seed, 1 + stream))
        self._warm_logps.append(node.if_active(logp))
        return select(self._is_warm, draw, action), state

    def logp(self) -> tf.Tensor:
        sums = [add_logps(each) for each in zip(*self._scores, strict=True)]
        logp = self.process._logp(sums, self._now)
        if self._is_warm is None:
            return logp
        return select(self._is_warm, add_logps(self._warm_logps), logp)
