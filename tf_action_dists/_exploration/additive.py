"""Noise added to the greedy action of float Box leaves, in the env's own units."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._families import FullFamily
from .._families.deterministic import Deterministic
from .._heads import Conditional
from .._numerics import noise, ops, shapes
from .._spaces import typeless_box
from .._types import TensorLike
from . import noise_state
from .noise_state import NoiseState
from .process import Context, LeafResult, Process, State
from .schedule import Schedule, check_number, check_schedule, value_at


class _Additive(Process):
    _DIST = "deterministic"

    def __init__(self, scale: Schedule, random_steps: int) -> None:
        super().__init__(random_steps=random_steps)
        self.scale = check_schedule(scale, "scale")

    @staticmethod
    @functools.lru_cache(4096)
    def _family_for(width: int) -> FullFamily:
        return Deterministic(typeless_box(-np.inf, np.inf, width))

    def _suits(self, family: FullFamily) -> bool:
        return family.fills_box

    def _has_logp(self, covered: Sequence[FullFamily]) -> bool:
        return False

    def _noise(self, like: tf.Tensor, state: State, seed: tf.Tensor) -> tuple[tf.Tensor, State]:
        raise NotImplementedError

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        """It has no density, so the distribution's own score of the action stands in."""
        greedy = tf.cast(node.project(node.dist.deterministic_sample()), node.dtype)
        offset, state = self._noise(greedy, state, noise.fold(context.seed, stream))
        unit = np.broadcast_to(node.leaf.unit, node.leaf.size).reshape(node.leaf.shape)
        scale = tf.cast(value_at(self.scale, context.timestep), greedy.dtype)
        offset *= scale / ops.constant(np.where(unit, unit, 1), greedy)
        action = node.project(greedy + offset)
        return LeafResult(action, [node.dist.logp(action)], state)


class GaussianNoise(_Additive):
    """Adds `scale * std * N(0, 1)` to the greedy action.

    Examples:
        >>> action, logp, state = GaussianNoise(0.1)(np.zeros((8, 2)), space=spaces.Box(0, 1, (2,)))
    """

    def __init__(self, std: float, scale: Schedule = 1.0, *, random_steps: int = 0) -> None:
        super().__init__(scale, random_steps)
        self.std = check_number(std, "std")

    def _noise(self, like: tf.Tensor, state: State, seed: tf.Tensor) -> tuple[tf.Tensor, State]:
        return self.std * noise.normal(like, seed), state


class OrnsteinUhlenbeck(_Additive):
    """Adds `scale * x` to the greedy action, after `x += θ (μ - x) dt + σ sqrt(dt) N(0, 1)`.

    Args:
        x0: where x starts in each episode.
        sigma_min: if given, σ falls linearly to this over an episode's first `anneal_steps`.

    Examples:
        >>> noise, state = OrnsteinUhlenbeck(), None
        >>> for step in range(3):
        ...     action, logp, state = noise(np.zeros((8, 2)), state, timestep=step)
    """

    def __init__(
        self,
        theta: float = 0.15,
        mu: float = 0.0,
        sigma: float = 0.2,
        dt: float = 0.01,
        scale: Schedule = 1.0,
        *,
        x0: TensorLike | None = None,
        sigma_min: float | None = None,
        anneal_steps: int = 1000,
        random_steps: int = 0,
    ) -> None:
        super().__init__(scale, random_steps)
        self.theta, self.mu = check_number(theta, "theta"), check_number(mu, "mu", -math.inf)
        self.sigma, self.dt = check_number(sigma, "sigma"), check_number(dt, "dt", 1e-30)
        if self.theta * self.dt >= 2:
            raise ValueError(
                f"theta * dt must be below 2, or the noise diverges; it is {theta * dt}."
            )
        self.x0 = np.asarray(0.0 if x0 is None else x0, np.float64)
        if not np.isfinite(self.x0).all():
            raise ValueError(f"x0 must be finite, not {x0}.")
        self.sigma_min = (
            self.sigma if sigma_min is None else check_number(sigma_min, "sigma_min", 0, self.sigma)
        )
        self.anneal_steps = int(check_number(anneal_steps, "anneal_steps", 1))

    @property
    def _noise_axes(self) -> tuple[int, ...]:
        return ()

    def _restart(
        self, node: Conditional, state: NoiseState | None, is_init: TensorLike | None
    ) -> NoiseState:
        zero = tf.zeros_like(node.dist.deterministic_sample(), node.dtype)
        if self.x0.size > 1 and self.x0.shape != tuple(shapes.dims(zero)[-self.x0.ndim :]):
            raise ValueError(
                f"x0 has shape {list(self.x0.shape)}, but actions have {shapes.dims(zero)}."
            )
        fresh = NoiseState(zero + ops.constant(self.x0, zero), zero)
        return noise_state.restarted(fresh, state, is_init)

    def _noise(self, like: tf.Tensor, state: State, seed: tf.Tensor) -> tuple[tf.Tensor, State]:
        x, steps = state
        sigma = self.sigma + (self.sigma_min - self.sigma) * tf.minimum(
            steps / self.anneal_steps, 1
        )
        seed = noise_state.aged(seed, steps)
        x += self.theta * self.dt * (self.mu - x) + sigma * math.sqrt(self.dt) * noise.normal(
            x, seed
        )
        return x, NoiseState(x, steps + 1)
