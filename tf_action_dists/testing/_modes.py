"""Checks of shapes, seeds and gradients, in eager mode, tf.function, a Session and XLA."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from numpy.testing import assert_allclose

from .. import _spaces
from .._heads import ActionHead, Distribution
from .._types import Nest

Outputs = dict[str, Any]
_ROWS, _STEP = 40, 1e-5


def inputs_for(head: ActionHead, *lead: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(0, 0.6, (*lead, head.width)).astype(np.float32)


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def with_gradient(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> list[tf.Tensor]:
    """`function(x)` and the gradient of its sum."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = function(x)
    return [value, tf.convert_to_tensor(tape.gradient(value, x, unconnected_gradients="zero"))]


def _run(mode: str, function: Callable[..., Any], *batches: np.ndarray) -> list[Any]:
    """`function` of each batch. Outside eager mode and XLA, the number of rows is unknown."""
    spec = tf.TensorSpec([None, *batches[0].shape[1:]], batches[0].dtype)
    if mode == "graph":
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(spec.dtype, spec.shape)
            fetches = function(x)
            return [session.run(fetches, {x: batch}) for batch in batches]
    if mode != "eager":
        signature = None if mode == "xla" else [spec]
        function = tf.function(function, signature, autograph=False, jit_compile=mode == "xla")
    return [tree.map_structure(np.asarray, function(tf.constant(batch))) for batch in batches]


class Programs:
    """Every method of a head, run in each mode. `x` holds two sets of inputs in each row."""

    _MODES = ("eager", "function", "graph")

    def __init__(self, head: ActionHead, *, with_xla: bool) -> None:
        self.head, self.x = head, inputs_for(head, _ROWS, 2)
        self.modes = [*self._MODES, *["xla"] * with_xla]

    @functools.cached_property
    def _action(self) -> Nest:
        return tree.map_structure(np.asarray, self.head(self.x[:, 0], seed=0).sample())

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether entropy and KL are the same whatever has been drawn."""
        x, y = np.repeat(self.x[:1], _ROWS, 0).swapaxes(0, 1)
        d = self.head(x, seed=0)
        return bool(np.ptp([d.entropy(), d.kl(self.head(y))], 1).max() < 1e-5)

    def objective(self, p: Distribution, q: Distribution) -> tf.Tensor:
        """Weighted so that no term's gradient can hide behind another's."""
        value = p.logp(self._action)
        return value + 0.7 * p.entropy() + 1.3 * p.kl(q) + 1.9 * q.kl(p) if self.is_exact else value

    def _everything(self, both: tf.Tensor) -> Outputs:
        head, (x, y) = self.head, tf.unstack(both, axis=1)
        copies = [tf.identity(x), tf.identity(x)]  # so that one pass gives two gradients
        with tf.GradientTape() as tape:
            tape.watch(copies)
            d, twin, other = head(copies[0], seed=7), head(copies[1]), head(y, seed=7)
            entropy = d.entropy()
            total = d.sample_logp()[1] + entropy + other.kl(d) + self.objective(twin, other)
        gradients = tape.gradient(total, copies, unconnected_gradients="zero")
        through, gradient = map(tf.convert_to_tensor, gradients)
        scores = {
            "sampled_action_logp": d.sampled_action_logp(),
            "logp": twin.logp(d.sample()),
            "the gradient through a draw": tf.reduce_sum(through, 1),
            "entropy": entropy,
            "kl": d.kl(other),
            "kl with itself": d.kl(twin),
        }
        actions = {"draw": d.sample(), "greedy action": d.deterministic_sample()}
        return {"scores": scores, "actions": actions, "fresh": twin.sample(), "gradient": gradient}

    @functools.cached_property
    def results(self) -> dict[str, list[Outputs]]:
        """By mode: for `x`, for `x` again, and for `x` with NaN in its first row."""
        _ = self._action, self.is_exact  # found eagerly
        spoiled = self.x.copy()
        spoiled[0, 0] = np.nan
        return {mode: _run(mode, self._everything, self.x, self.x, spoiled) for mode in self.modes}


def shapes(programs: Programs) -> None:
    head = programs.head
    for mode, (found, _, spoiled) in programs.results.items():
        scores = found["scores"]
        for name, score in scores.items():
            is_right = (score.shape, score.dtype) == ((_ROWS,), np.float32)
            require(is_right, f"In {mode} mode, {name} is {score.dtype} of shape {score.shape}.")
            require(np.isfinite(score).all(), f"In {mode} mode, {name} is not finite.")
        drawn, stored = scores["sampled_action_logp"], scores["logp"]
        assert_allclose(drawn, stored, atol=1e-4, err_msg=f"logp of a stored draw, in {mode} mode")
        assert_allclose(scores["kl with itself"], 0, atol=1e-5, err_msg=f"KL(p, p) in {mode} mode")
        is_spread = np.isnan(spoiled["scores"]["logp"][1:]).any()
        require(not is_spread, f"In {mode} mode, NaN in one row reaches others.")
        for name, action in (*found["actions"].items(), *spoiled["actions"].items()):
            for part, batch in zip(head.parts, _spaces.unpack(head.space, action), strict=True):
                rows = [row for row in map(np.asarray, batch) if not part.leaf.space.contains(row)]
                require(not rows, f"In {mode} mode, the {name} {rows[:1]} is not in {part.leaf}.")
    for lead in [(), (2, 3)]:
        d = head(inputs_for(head, *lead))
        require(d.logp(d.sample()).shape == lead, f"Inputs {[*lead, head.width]} lose their shape.")


def seeds(programs: Programs) -> None:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        """A graph may round the last digit otherwise, and in a wide Box that is over 1e-5."""
        gap = np.spacing(np.abs(a).max()) if a.dtype.kind == "f" else 0
        return np.allclose(a, b, 0, max(1e-5, 2 * gap))

    def same(a: Nest, b: Nest) -> bool:
        return all(tree.flatten(tree.map_structure(close, a, b)))

    head, draw = programs.head, programs.results["eager"][0]["actions"]["draw"]
    is_random = any(part.family.stochastic for part in head.parts)
    require(same(draw, head(programs.x[:, 0], seed=8).sample()) != is_random, "Two seeds agree.")
    for mode, (first, second, _) in programs.results.items():
        require(same(first["fresh"], second["fresh"]) != is_random, f"{mode} mode repeats a draw.")
        expected = first["actions"]["draw"] if mode == "xla" else draw  # XLA has its own numbers
        require(same(second["actions"]["draw"], expected), f"A seed does not hold in {mode} mode.")


def gradients(programs: Programs) -> None:
    """The first and second derivatives of logp, entropy and KL, against differences in float64."""
    results, (x, y) = programs.results, programs.x.astype(float).swapaxes(0, 1)

    def derivatives(x: tf.Tensor) -> list[tf.Tensor]:
        head = programs.head
        with tf.GradientTape() as tape:
            tape.watch(x)
            value, gradient = with_gradient(lambda x: programs.objective(head(x), head(y)), x)
            along_y = gradient * y
        second = tape.gradient(along_y, x, unconnected_gradients="zero")
        return [value, gradient, tf.convert_to_tensor(second)]

    steps = [_STEP * y, *(_STEP * np.eye(programs.head.width))]
    here, *near = _run("graph", derivatives, x, *(x + s * step for step in steps for s in (1, -1)))
    expected = np.stack([a[0] - b[0] for a, b in zip(near[2::2], near[3::2], strict=True)], 1)
    expected /= 2 * _STEP
    assert_allclose(here[1], expected, atol=1e-7, err_msg="The gradient in float64")
    second = (near[0][1] - near[1][1]) / (2 * _STEP)
    assert_allclose(here[2], second, atol=1e-6, err_msg="The second derivatives in float64")
    for mode, (found, *_) in results.items():
        assert_allclose(found["gradient"], expected, 2e-4, 5e-5, err_msg=f"The gradient, {mode}")
