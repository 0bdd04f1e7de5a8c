"""RLlib's own explorations, which know neither masks other than float32.min nor `start`."""

from __future__ import annotations

import types
import warnings
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ... import _spaces
from ..._distributions.factory import Pick
from ..._numerics.ops import IMPOSSIBLE
from ..._spaces import Leaf
from ..hooks import wrap

_EPSILON_GREEDY = ("EpsilonGreedy", "PerWorkerEpsilonGreedy")
_NOISES = (
    "GaussianNoise",
    "OrnsteinUhlenbeckNoise",
    "PerWorkerGaussianNoise",
    "PerWorkerOrnsteinUhlenbeckNoise",
)


def kind_of(config: Any) -> str:
    """The name of one of RLlib's explorations, or "" for a user's own."""
    kind = config["exploration_config"].get("type", "StochasticSampling")
    path = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    module, _, name = path.rpartition(".")
    return name if not module or module.startswith("ray.rllib.") else ""


def check(config: Any, space: Any, picks: Sequence[Pick], *, needs_logp: bool) -> None:
    """Refuse an exploration that would fail on this space, or send illegal actions."""
    kind, first = kind_of(config), picks[0]
    alone = None if first.leaf.path else first.leaf.kind
    if kind in _EPSILON_GREEDY and alone != "discrete":
        remedy = "EpsilonGreedy(...)"
    elif kind == "SoftQ" and not (alone and first.name in ("categorical", "slate")):
        remedy = "Boltzmann(...)"
    elif kind in _NOISES and alone not in ("box", "simplex"):
        remedy = "GaussianNoise(...) or OrnsteinUhlenbeck(...)"
    elif kind == "Random" and any(map(_defeats_random, picks)):
        remedy = "EpsilonGreedy(1.0)"
    else:
        if needs_logp and kind in (*_EPSILON_GREEDY, *_NOISES, "Random"):
            warnings.warn(
                f"RLlib's {kind} reports a behaviour log-prob of zero, which biases the gradient. "
                "Use exploration= in place of exploration_config.",
                stacklevel=2,
            )
        return
    raise ValueError(
        f"RLlib's {kind} exploration would fail or send illegal actions for "
        f"{_spaces.describe(space, ())}. Use exploration={remedy}."
    )


def _defeats_random(pick: Pick) -> bool:
    leaf = pick.leaf
    return (
        pick.name == "slate"
        or leaf.has_start
        or leaf.kind == "binary"
        or (leaf.kind == "int_box" and leaf.dtype.kind != "i")
        or (leaf.kind == "multi_discrete" and len(leaf.shape) > 1)
    )


def correct(exploration: Any, kind: str, leaf: Leaf) -> None:
    def by_argmax(original: Any, *, action_distribution: Any, **kwargs: Any) -> Any:
        inputs = action_distribution.inputs
        inputs = tf.where(inputs <= IMPOSSIBLE, tf.float32.min, inputs)
        index, logp = original(action_distribution=types.SimpleNamespace(inputs=inputs), **kwargs)
        return index + leaf.low[0], logp

    def in_graph(original: Any, state: Any, sess: Any = None) -> None:
        with sess.graph.as_default():  # or it would assign eagerly, if eager mode is on
            original(state, sess)

    inner = getattr(exploration, "sub_exploration", exploration)  # ParameterNoise has one
    if type(inner).__name__ in _EPSILON_GREEDY:
        wrap(inner, "get_exploration_action", by_argmax)
    if kind == "ParameterNoise" and exploration.framework == "tf":
        wrap(exploration, "set_state", in_graph)
