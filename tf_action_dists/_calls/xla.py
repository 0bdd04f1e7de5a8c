"""Copy a program into a function that XLA compiles, leaving the original to fall back on."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import secrets
import zlib
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import MATERIALIZED, materialized
from . import graphs
from . import program as programs
from .program import Program

_logger = logging.getLogger(__name__)
# Counting only so many shapes bounds the memory under batches of ever new sizes.
_MOST_COUNTED = 1024
_OPPOSITE = {"Minimum": "Maximum", "Maximum": "Minimum"}


class Tally:
    """Says when a call has had the same shapes often enough to be worth compiling for them.

    It counts and never times, so that a seeded run switches at the same step each time.
    """

    def __init__(self) -> None:
        self._calls: collections.Counter[Hashable] = collections.Counter()
        self._chosen: set[Hashable] = set()

    def is_due(self, shapes: Hashable, calls: int = 1) -> bool:
        if shapes in self._chosen or len(self._chosen) >= programs.MOST_SHAPES:
            return False
        if len(self._calls) > _MOST_COUNTED:
            self._calls = collections.Counter(dict(self._calls.most_common(_MOST_COUNTED // 2)))
        self._calls[shapes] += calls
        if self._calls[shapes] > programs.CALLS_BEFORE_COMPILING:
            self._chosen.add(shapes)
        return shapes in self._chosen


class Compiler:
    """One for each policy. A compiled function takes `next_seed()` before its inputs."""

    def __init__(self, policy_id: str, *, is_allowed: bool) -> None:
        self.salt, self._is_allowed = zlib.crc32(policy_id.encode()), is_allowed
        self._calls = itertools.count()
        self.outcomes: list[str] = []

    def next_seed(self) -> np.ndarray:
        return np.array(divmod(next(self._calls), 2**31), np.int32)

    def accepts(self, program: Program, shapes: Sequence[Sequence[int]]) -> bool:
        if not self._is_allowed:
            return False
        obstacle = program.obstacle if program.is_small(shapes) else "it is large"
        if obstacle:
            self.note(f"not compiled: {obstacle}")
        return not obstacle

    def note(self, outcome: str) -> None:
        self.outcomes.append(outcome)
        _logger.debug("A frequent call of the policy is %s.", outcome)

    def copy(self, program: Program, seed: tf.Tensor, values: list[tf.Tensor]) -> list[tf.Tensor]:
        """Build the program in the current graph, on `values` for the inputs that it needs."""
        needed = itertools.compress(program.inputs, program.needs)
        copies = {x.name: value for x, value in zip(needed, values, strict=True)}
        ops = graphs.copy(program.ops, copies, functools.partial(self._rewrite, copies, seed))
        with tf.control_dependencies([ops[target] for target in program.targets]):
            # A program without outputs gives its seed, so that there is something to fetch.
            return list(map(tf.identity, [copies[x.name] for x in program.outputs] or [seed]))

    def _rewrite(
        self,
        copies: dict[str, tf.Tensor],
        seed: tf.Tensor,
        op: tf.Operation,
        inputs: list[tf.Tensor],
    ) -> Sequence[tf.Tensor] | tf.Operation:
        if op.type == "VarHandleOp":  # The copy shares the variable.
            return op.outputs
        if op.type in programs.RANDOM:
            return self._stateless(op, inputs, seed).op
        if op.type == "Identity" and MATERIALIZED in op.name.rpartition("/")[2]:
            return [materialized(inputs[0])]
        if op.type == "StatelessMultinomial" and tf.get_static_value(op.inputs[1]) == 1:
            return [tf.cast(noise.inverse_cdf_draw(inputs[0], inputs[2]), op.outputs[0].dtype)]
        copy = graphs.clone(op, inputs, {})
        if op.type in _OPPOSITE and op.outputs[0].dtype.is_floating:
            inner = op.inputs[0].op
            if inner.type == _OPPOSITE[op.type] and inner.inputs[0].name in copies:
                # XLA fuses the two into a clamp, which drops NaN in TensorFlow 2.15.
                x = copies[inner.inputs[0].name]
                return tf.where(tf.math.is_nan(x), x, copy.outputs[0]).op
        return copy

    def _stateless(self, op: tf.Operation, inputs: list[tf.Tensor], seed: tf.Tensor) -> tf.Tensor:
        given = [op.get_attr("seed") % 2**64, op.get_attr("seed2") % 2**64]
        entropy = [*given, zlib.crc32(op.name.encode()), self.salt]
        words = np.random.SeedSequence(entropy if any(given) else secrets.randbits(128))
        arguments = dict(zip(programs.input_names(op.type), inputs, strict=False))
        arguments |= {k: op.get_attr(k) for k in ("dtype", "output_dtype") if k in op.node_def.attr}
        own = tf.bitwise.bitwise_xor(seed, words.generate_state(2).view(np.int32))
        return programs.RANDOM[op.type](**arguments, seed=own)
