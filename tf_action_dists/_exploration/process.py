"""The base of the exploration processes, and how they share out the leaves of a space."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from .. import _spaces
from .._distributions.arguments import as_tensor
from .._distributions.base import TFActionDistribution, untransformed
from .._distributions.categorical import Categorical
from .._distributions.factory import distribution_for
from .._distributions.leaf import LeafDistribution
from .._distributions.multi_action import MultiActionDistribution, add_logps
from .._numerics import noise
from .._spaces import Leaf, Path
from . import leaves
from .schedule import check_number


class Step(NamedTuple):
    action: Any
    logp: tf.Tensor
    state: Any  # for the next call; a nest like the space, with () at leaves that keep none


@dataclasses.dataclass
class Moment:
    """What a process knows of the present step."""

    timestep: tf.Tensor
    seed: tf.Tensor


class Process:
    """Samples from the distribution, after a uniform warm-up of `random_steps` timesteps."""

    _FROM_TENSOR: ClassVar[tuple[Any, str]] = Categorical, "auto"

    def __init__(self, *, random_steps: int = 0) -> None:
        self.random_steps = int(check_number(random_steps, "random_steps"))

    def _suits(self, leaf: Leaf) -> bool:
        return True

    def _has_logp(self, covered: Sequence[Leaf]) -> bool:
        """Whether it reports the true behaviour log-probability for these leaves."""
        return True

    def _restart(self, part: LeafDistribution, state: Any, is_init: Any) -> Any:
        """A leaf's state before the step. None means that every row begins an episode."""
        return ()

    def _act(self, parts: list[LeafDistribution], states: list[Any], now: Moment) -> Step:
        """An action and a state for each part, in lists, and their joint logp."""
        return Step(
            [p.sample() for p in parts], add_logps([p.sampled_action_logp() for p in parts]), states
        )

    @untransformed
    def __call__(
        self,
        dist: Any,
        state: Any = None,
        *,
        is_init: Any = None,
        timestep: Any = 0,
        explore: Any = True,
        seed: Any = None,
        space: Any = None,
    ) -> Step:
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
        if not isinstance(dist, TFActionDistribution):
            cls, name = self._FROM_TENSOR
            dist = (cls if space is None else distribution_for(space, name))(dist)
        elif space is not None:
            raise ValueError("space is only for a tensor; a distribution brings its own.")
        return run(
            assign([((), self)], dist._leaves), dist, state, is_init, timestep, explore, seed
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


def as_rules(
    exploration: Any, path: Path, is_pending: Callable[[Any], bool]
) -> list[tuple[Path, Process]]:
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
    rules: Sequence[tuple[Path, Process]], all_leaves: Sequence[Leaf], *, strict: bool = True
) -> list[Process | None]:
    """The process of each leaf: that of the deepest rule which covers and suits it."""
    chosen: list[Process | None] = [None] * len(all_leaves)
    for path, process in sorted(rules, key=lambda rule: len(rule[0])):
        name = _spaces.path_name(path)  # so "arm/joint" can stand for ("arm", "joint")
        covered = [
            i
            for i, leaf in enumerate(all_leaves)
            if not path or f"{_spaces.path_name(leaf.path)}/".startswith(f"{name}/")
        ]
        suited = [i for i in covered if process._suits(all_leaves[i])]
        if strict and not covered:
            known = [_spaces.path_name(leaf.path) for leaf in all_leaves]
            raise ValueError(f"exploration names '{name}', but the space has the leaves {known}.")
        if strict and not suited:
            found = "; ".join(str(all_leaves[i]) for i in covered)
            raise ValueError(f"{type(process).__name__} suits none of: {found}.")
        for i in suited:
            chosen[i] = process
    return chosen


def groups(processes: Sequence[Process | None]) -> dict[Any, list[int]]:
    """The leaves of each process, and under None those that have none."""
    return {p: [i for i, q in enumerate(processes) if q is p] for p in dict.fromkeys(processes)}


def run(
    processes: Sequence[Process | None],
    dist: TFActionDistribution,
    state: Any,
    is_init: Any,
    timestep: Any,
    explore: Any,
    seed: Any,
) -> Step:
    """One step, with a process or None for each leaf of `dist`."""
    parts, timestep = dist._parts, tf.cast(as_tensor(timestep), tf.int64)
    if not all(isinstance(part, LeafDistribution) for part in parts):
        raise TypeError("Exploration processes need tf_action_dists' own class at every leaf.")
    if state is None:
        states: list[Any] = [None] * len(parts)
    elif isinstance(dist, MultiActionDistribution):
        states = _spaces.unpack(dist.action_space, state, "state")
    else:
        states = [state]
    states = [
        p._restart(part, before, is_init) if p else ()
        for p, part, before in zip(processes, parts, states, strict=True)
    ]
    seed = noise.fold(noise.as_seed(seed), timestep)

    actions, logps = [part.deterministic_sample() for part in parts], []
    for stream, (process, indices) in enumerate(groups(processes).items()):
        now = Moment(timestep, noise.fold(seed, stream))
        step = _step(process, [parts[i] for i in indices], [states[i] for i in indices], now)
        logps.append(step.logp)
        for i, action, after in zip(indices, step.action, step.state, strict=True):
            actions[i] = leaves.select(explore, action, actions[i])
            states[i] = tf.nest.map_structure(
                lambda a, b: leaves.select(explore, a, b), after, states[i]
            )
    logp = add_logps(logps)
    return Step(
        dist._pack(actions), leaves.select(explore, logp, tf.zeros_like(logp)), dist._pack(states)
    )


def _step(
    process: Process | None, parts: list[LeafDistribution], states: list[Any], now: Moment
) -> Step:
    process = process or Process()
    step = process._act(parts, states, dataclasses.replace(now, seed=noise.fold(now.seed, 0)))
    if not process.random_steps:
        return step
    warm = now.timestep < process.random_steps
    draws = [leaves.uniform(part, noise.fold(now.seed, 1 + i)) for i, part in enumerate(parts)]
    return Step(
        [
            leaves.select(warm, draw, action)
            for (draw, _), action in zip(draws, step.action, strict=True)
        ],
        leaves.select(warm, add_logps([logp for _, logp in draws]), step.logp),
        step.state,
    )


def policy_logp(parts: list[LeafDistribution], actions: list[tf.Tensor]) -> tf.Tensor:
    """Stands in where the behaviour has no density: the distribution's own score of the action."""
    return add_logps([part.logp(action) for part, action in zip(parts, actions, strict=True)])
