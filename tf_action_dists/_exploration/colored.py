"""Noise with a spectrum of 1 / f^β inside a Gaussian policy, as in Eberhard et al. (2023)."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf
from scipy import optimize

from .._families import FullFamily
from .._heads import Conditional
from .._numerics import noise, ops
from .._types import TensorLike
from . import noise_state
from .noise_state import NoiseState
from .process import Context, LeafResult, Process, State
from .schedule import check_number

_HORIZON = 1000  # in steps; the spectrum is flat below one cycle in as many
# The share of its last value that each first-order process keeps. The first is white.
_KEPT = np.append(0, np.exp(-2 * np.pi / np.geomspace(_HORIZON, 5, 7)))


@functools.cache
def _weights(beta: float) -> np.ndarray:
    """Of processes of unit variance, so that their sum has unit variance and the right spectrum.

    The paper transforms a whole episode's noise at once. These need no known length, and a state
    of eight numbers.
    """
    f = np.geomspace(0.1 / _HORIZON, 0.5, 200)[:, None]
    x, lowest = (2 * np.sin(np.pi * f)) ** 2, (2 * np.sin(np.pi / _HORIZON)) ** 2
    spectra = (1 - _KEPT**2) / ((1 - _KEPT) ** 2 + _KEPT * x)
    variances = optimize.nnls(spectra * (x + lowest) ** (beta / 2), np.ones(len(f)))[0]
    return np.sqrt(variances / variances.sum())


class ColoredNoise(Process):
    """Draws from the policy's Gaussians with noise that is correlated over time.

    Each step's noise is standard normal, so the action and its logp are the policy's own.

    Args:
        beta: 0 is white noise, 1 pink and 2 red.

    Examples:
        >>> noise, state = ColoredNoise(), None
        >>> head = ActionHead(spaces.Box(-1, 1, (2,)), "truncated_gaussian")
        >>> for step in range(3):
        ...     action, logp, state = noise(head(np.zeros((8, 4))), state, timestep=step)
    """

    def __init__(self, beta: float = 1.0, *, random_steps: int = 0) -> None:
        super().__init__(random_steps=random_steps)
        self.beta = check_number(beta, "beta", 0, 2)

    @staticmethod
    def _family_for(width: int) -> FullFamily:
        raise ValueError(
            "ColoredNoise needs a Gaussian policy: pass a distribution, or its inputs with space=."
        )

    def _suits(self, family: FullFamily) -> bool:
        return family.defines("from_normal")

    @property
    def _noise_axes(self) -> tuple[int, ...]:
        return (len(_KEPT),)

    def _restart(self, node: Conditional, state: State, is_init: TensorLike | None) -> NoiseState:
        zero = tf.zeros_like(node.dist.deterministic_sample(), node.dtype)
        fresh = NoiseState(tf.stack([zero] * len(_KEPT), -1), zero)
        return noise_state.restarted(fresh, state, is_init)

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        x, steps = state
        seed = noise_state.aged(noise.fold(context.seed, stream), steps)
        # Keeping nothing at the first step starts each process from its lasting distribution.
        kept = tf.minimum(steps, 1)[..., None] * ops.constant(_KEPT, x)
        x = kept * x + tf.sqrt(1 - kept * kept) * noise.normal(x, seed)
        z = tf.reduce_sum(x * ops.constant(_weights(self.beta), x), -1)
        action = node.from_normal(z, noise.sibling(seed, 4))
        return LeafResult(action, [node.dist.logp(action)], NoiseState(x, steps + 1))
