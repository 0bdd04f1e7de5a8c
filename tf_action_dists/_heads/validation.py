"""The errors of `validate=True`."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

_suspended = contextvars.ContextVar("validation_suspended", default=False)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Skip eager checks, as for the all-zero batch that RLlib runs while building a policy."""
    token = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(token)


def checked(value: tf.Tensor, owner: str, faults: dict[str, tf.Tensor]) -> tf.Tensor:
    """Give `value`, unless a fault holds anywhere. The first such fault names the error."""
    for cause, where in faults.items():
        message, found = f"{owner}: {cause}.", tf.reduce_any(where)
        if not tf.executing_eagerly():
            with tf.control_dependencies([value]):
                check = tf.raw_ops.Assert(condition=~found, data=[message])
            with tf.control_dependencies([check]):
                value = tf.identity(value)
        elif found and not _suspended.get():
            raise ValueError(message)
    return value
