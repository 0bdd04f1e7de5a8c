"""One program, with a way to run it for each set of input shapes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from .program import Program
from .xla import Compiler, Tally

Run = Callable[..., list[np.ndarray]]  # It takes an array for each input.
_Shapes = tuple[tuple[int, ...], ...]
_MOST_REMEMBERED = 256  # This many shapes of one call keep their way to run.


class Runtime(Protocol):
    """A session, or eager mode."""

    def plain(self, program: Program, *, is_small: bool) -> Run: ...

    def compiled(self, function: Callable[..., list[tf.Tensor]], *like: np.ndarray) -> Run: ...


class Call:
    """The last inputs of the program are `captured`, and a caller gives the others."""

    def __init__(
        self,
        program: Program,
        runtime: Runtime,
        compiler: Compiler,
        tally: Tally,
        captured: Sequence[tf.Tensor] = (),
    ) -> None:
        self._program, self._runtime, self._compiler = program, runtime, compiler
        self._needs = program.needs[: len(program.needs) - len(captured)]
        self._captured = list(itertools.compress(captured, program.needs[len(self._needs) :]))
        self._plain: dict[bool, Run] = {}
        self._checked: dict[_Shapes, Run] = {}
        self._compiled: dict[_Shapes, Run] = {}
        self._tally = tally

    def __call__(self, values: list[np.ndarray]) -> list[np.ndarray]:
        shapes = tuple([x.shape for x in values])
        if (run := self._compiled.get(shapes)) is not None:
            return run(self._compiler.next_seed(), *itertools.compress(values, self._needs))
        run = self._checked.get(shapes) or self._check(shapes)
        if self._tally.is_due(shapes) and self._compiler.accepts(self._program, shapes):
            needed = list(itertools.compress(values, self._needs))
            if results := self._compile(shapes, self._once, needed):
                return results
        return run(*values)

    def repeat(self, values: list[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        """Run once for each row of `rows`, on those rows of every input, and stack the results.

        A frequent loop is compiled whole. Its arrays are padded to a power of two, so that batches
        of varying sizes share a compilation.
        """
        shapes = tuple((rows.shape[1], *x.shape[1:]) for x in values)
        run = self._checked.get(shapes) or self._check(shapes)
        key = (_room(rows), _room(values[0])), *shapes
        is_due = self._tally.is_due(key, len(rows))
        if key in self._compiled or (is_due and self._may_loop(shapes)):
            given = map(_padded, [rows, *itertools.compress(values, self._needs)])
            needed = [np.array(len(rows), np.int32), *given]
            if key in self._compiled:
                results = self._compiled[key](self._compiler.next_seed(), *needed)
            else:
                results = self._compile(key, self._looped, needed)
            if results:
                return list(results[0][: len(rows)].T)
        each = [run(*(x[index] for x in values)) for index in rows]
        return list(map(np.array, zip(*each, strict=True)))

    def _may_loop(self, shapes: _Shapes) -> bool:
        has_numbers = all(x.shape.rank == 0 and x.dtype != tf.string for x in self._program.outputs)
        return has_numbers and self._compiler.accepts(self._program, shapes)

    def _check(self, shapes: _Shapes) -> Run:
        for x, shape in zip(self._program.inputs, shapes, strict=False):
            if not x.shape.is_compatible_with(shape):
                raise ValueError(
                    f"Cannot feed value of shape {shape} for {x.name}, which has shape {x.shape}."
                )
        if (is_small := self._program.is_small(shapes)) not in self._plain:
            self._plain[is_small] = self._runtime.plain(self._program, is_small=is_small)
        if len(self._checked) < _MOST_REMEMBERED:
            self._checked[shapes] = self._plain[is_small]
        return self._plain[is_small]

    def _compile(
        self, key: _Shapes, function: Callable[..., list[tf.Tensor]], values: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Give the first run's results, or none. XLA fails, if at all, before changing anything."""
        values = [self._compiler.next_seed(), *values]
        try:
            run = self._runtime.compiled(function, *values)
            results = run(*values)
        except Exception as error:
            self._compiler.note(f"not compiled: {error}")
            return []
        self._compiler.note("compiled")
        self._compiled[key] = run
        return results

    def _once(self, seed: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return self._compiler.copy(self._program, seed, [*inputs, *self._captured])

    def _looped(
        self, seed: tf.Tensor, count: tf.Tensor, rows: tf.Tensor, *inputs: tf.Tensor
    ) -> list[tf.Tensor]:
        def body(i: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            index, own = tf.gather(rows, i), seed + (i + 1) * np.array([256, 0], np.int32)
            outputs = self._once(own, *(tf.gather(x, index) for x in inputs))
            row = tf.stack([tf.cast(x, tf.float64) for x in outputs])
            return i + 1, tf.tensor_scatter_nd_update(table, [[i]], [row])

        empty = tf.zeros([rows.shape[0], len(self._program.outputs)], tf.float64)
        return [tf.while_loop(lambda i, _: i < count, body, (0, empty))[1]]


def _room(x: np.ndarray) -> int:
    return 1 << (len(x) - 1).bit_length()


def _padded(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, x[: _room(x) - len(x)]])
