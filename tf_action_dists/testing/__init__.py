"""The conformance suite for a family or a distribution class. It needs eager mode, and no Ray."""

from __future__ import annotations

from collections.abc import Collection

import tensorflow as tf

from .. import _names
from .._heads import ActionHead
from .._types import Dist, Space
from . import _modes, _statistics

__all__ = ["check_family"]

_OF_HEADS = {"shapes": _modes.shapes, "seeds": _modes.seeds, "gradients": _modes.gradients}
_OF_LEAVES = {
    "mass": _statistics.mass,
    "draws": _statistics.draws,
    "entropy": _statistics.entropy,
    "kl": _statistics.kl,
    "draw_gradients": _statistics.draw_gradients,
    "masks": _statistics.masks,
}


def check_family(dist: Dist, space: Space, *, skip: Collection[str] = ()) -> None:
    """Check `ActionHead(space, dist)`, and raise an AssertionError that names each failed check.

    It needs no reference values: the draws, entropy and KL must agree with `logp`, and that must
    add up to 1. The numbers are seeded. Choose a small space, of up to six floats in a leaf, or
    20,000 discrete actions.

    Args:
        dist: a name or a class, or `(name, options)`.
        skip: checks to leave out, and "xla" to leave that mode out.

    Examples:
        >>> check_family("beta", spaces.Box(-2, 2, (2,)), skip=["xla", "gradients"])
    """
    known = [*_OF_HEADS, *_OF_LEAVES, "xla"]
    if wrong := [name for name in skip if name not in known]:
        raise ValueError(_names.unknown("check", wrong[0], known))
    if not tf.executing_eagerly():
        raise RuntimeError("check_family needs eager mode. Import tensorflow before ray.")
    head = ActionHead(space, dist)
    programs = _modes.Programs(head, with_xla="xla" not in skip)
    leaves = [_statistics.Measure(part) for part in head.parts if part.family.stochastic]
    jobs = [(name, check, programs) for name, check in _OF_HEADS.items()]
    jobs += [(name, check, leaf) for leaf in leaves for name, check in _OF_LEAVES.items()]  # type: ignore[misc]
    failures: dict[str, Exception] = {}
    for name, check, subject in (job for job in jobs if job[0] not in skip):
        try:
            check(subject)
        except Exception as error:  # whatever a family raises is a failure of that check
            failures.setdefault(name, error)
    if failures:
        lines = [f"{name}: {_summary(error)}" for name, error in failures.items()]
        first = next(iter(failures.values()))
        raise AssertionError("\n".join([f"{head} fails:", *lines])) from first


def _summary(error: Exception) -> str:
    text = " ".join(str(error).split())  # TensorFlow's messages end on their cause
    return text[-400:] if isinstance(error, tf.errors.OpError) else text[:400]
