"""RLlib's own explorations, which know neither masks other than float32.min nor `start`."""

from __future__ import annotations

import types
import warnings
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.models.tf.tf_action_dist import Categorical
from ray.rllib.utils.exploration import Exploration
from ray.rllib.utils.schedules import PiecewiseSchedule

from ... import _spaces
from ..._distributions.for_head import DROP_INS
from ..._exploration import process
from ..._exploration.epsilon_greedy import EpsilonGreedy
from ..._heads import Distribution, Part
from ..._numerics.ops import IMPOSSIBLE
from ..._spaces import codec
from ..hooks import wrap
from ..types import ActionHead, Config, Leaf, Space, Stock, TensorLike, Tree

EPSILON_GREEDY = ("EpsilonGreedy", "PerWorkerEpsilonGreedy")
_NOISES = (
    "GaussianNoise",
    "OrnsteinUhlenbeckNoise",
    "PerWorkerGaussianNoise",
    "PerWorkerOrnsteinUhlenbeckNoise",
)


def kind_of(config: Config) -> str:
    """The name of one of RLlib's explorations, or "" for a user's own."""
    kind = config["exploration_config"].get("type", "StochasticSampling")
    path = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    module, _, name = path.rpartition(".")
    return name if not module or module.startswith("ray.rllib.") else ""


def check(config: Config, head: ActionHead, *, needs_logp: bool) -> None:
    """Refuse an exploration that would fail on this space, or send illegal actions."""
    kind, first = kind_of(config), head.parts[0]
    alone = None if first.leaf.path else first.leaf.kind
    if kind in EPSILON_GREEDY and (alone != "discrete" or first.family.appends_mask):
        remedy = "EpsilonGreedy(...)"
    elif kind == "SoftQ" and not (
        alone and issubclass(DROP_INS.get(first.cls, object), Categorical)
    ):
        remedy = "Boltzmann(...)"
    elif kind in _NOISES and alone == "box" and not first.family.fills_box:
        remedy = "EpsilonGreedy(...)"
    elif kind in _NOISES and (alone not in ("box", "simplex") or first.family.is_circular):
        remedy = "GaussianNoise(...) or OrnsteinUhlenbeck(...)"
    elif kind == "Random" and (
        not head.structure.is_independent or any(map(_defeats_random, head.parts))
    ):
        remedy = "EpsilonGreedy(1.0)"
    else:
        if needs_logp and kind in (*EPSILON_GREEDY, *_NOISES, "Random"):
            warnings.warn(
                f"RLlib's {kind} reports a behaviour log-prob of zero, which biases the gradient. "
                "Use exploration= in place of exploration_config.",
                stacklevel=2,
            )
        return
    raise ValueError(
        f"RLlib's {kind} exploration would fail or send illegal actions for "
        f"{_spaces.describe(head.space, ())}. Use exploration={remedy}."
    )


def _defeats_random(part: Part) -> bool:
    leaf = part.env
    return (
        part.family.distinct
        or (leaf.kind == "box" and not part.family.fills_box)
        or leaf.has_start
        or leaf.kind == "binary"
        or (leaf.kind == "int_box" and leaf.dtype.kind != "i")
        or (leaf.kind == "multi_discrete" and len(leaf.shape) > 1)
    )


def space_to_show(head: ActionHead) -> Space:
    """They take their bounds from the space, but act in the policy's units."""
    shown = (part.leaf.shown for part in head.parts)
    return _spaces.pack(head.space, shown, (gym.spaces.Dict, gym.spaces.Tuple))


def act_by(exploration: Exploration, cls: type[EpsilonGreedy], leaves: int) -> None:
    """RLlib's EpsilonGreedy keeps its schedule and its state, and a process of ours acts.

    Its own action knows only a Discrete, and has control flow that XLA cannot compile.
    """
    epsilon = exploration.epsilon_schedule
    if type(epsilon) is PiecewiseSchedule and epsilon.interpolation.__module__.startswith("ray."):
        times, values = zip(*(points := list(dict.fromkeys(epsilon.endpoints))), strict=True)
        if times[0] == 0 and len(set(times)) == len(times) and values[-1] == epsilon.outside_value:
            epsilon = points
    processes = [cls(epsilon)] * leaves

    def act(
        *, action_distribution: Distribution, timestep: TensorLike, explore: TensorLike = True
    ) -> Tree:
        step = process.run(processes, action_distribution, None, None, timestep, explore, None)
        noted = exploration.last_timestep.assign(tf.cast(timestep, tf.int64), read_value=False)
        with tf.control_dependencies([noted]):
            return tf.nest.map_structure(tf.identity, step[:2])

    exploration.get_exploration_action = act


def correct(exploration: Exploration, kind: str, leaf: Leaf) -> None:
    def by_argmax(original: Stock, *, action_distribution: Distribution, **kwargs: object) -> Any:
        inputs = action_distribution.inputs
        inputs = tf.where(inputs <= IMPOSSIBLE, tf.float32.min, inputs)
        index, logp = original(action_distribution=types.SimpleNamespace(inputs=inputs), **kwargs)
        return codec.to_action(leaf, index), logp

    def in_graph(original: Stock, state: Config, sess: tf.compat.v1.Session = None) -> None:
        with sess.graph.as_default():  # or it would assign eagerly, if eager mode is on
            original(state, sess)

    inner = getattr(exploration, "sub_exploration", exploration)  # ParameterNoise has one
    if type(inner).__name__ in EPSILON_GREEDY:
        wrap(inner, "get_exploration_action", by_argmax)
    if kind == "ParameterNoise" and exploration.framework == "tf":
        wrap(exploration, "set_state", in_graph)
