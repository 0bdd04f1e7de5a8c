"""Cheaper calls of a `tf2` policy's functions: traced for fixed shapes, and compiled if fit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from ..types import SampleBatch, Tree
from . import nests
from .program import Program
from .xla import Compiler, Tally

_Run = Callable[[list[Any]], Tree]
# Of an array and a device. The public conversion takes several times as long to choose this.
_tensor = getattr(tf.__internal__, "EagerTensor", lambda x, _: tf.convert_to_tensor(x))


def _plain(x: Tree) -> Tree:
    """As RLlib hands it to a traced function."""
    if isinstance(x, SampleBatch):
        return {key: value for key, value in x.items() if key != SampleBatch.INFOS}
    return x


def _kind(x: object) -> object:
    if isinstance(x, (np.ndarray, np.generic)):
        return x.dtype, x.shape
    if isinstance(x, tf.Tensor):
        return x.dtype, tuple(x.shape)
    if isinstance(x, tf.Variable):
        return id(x)
    return type(x), isinstance(x, int) and abs(x) >= 2**31  # which makes an int64


def _tensors(values: list[Any]) -> list[tf.Tensor]:
    return [_tensor(x, "") if type(x) is np.ndarray else tf.convert_to_tensor(x) for x in values]


def _flat_call(function: Any) -> Callable[[list[tf.Tensor]], Any]:
    """The key has checked the arguments. The public call would check them again."""
    if hasattr(function, "_call_flat"):
        return functools.partial(function._call_flat, captured_inputs=function.captured_inputs)
    return lambda tensors: function(*tensors)


class QuickFunction:
    """Calls `stock`, until the same shapes have come often enough to trace `source` for them.

    Args:
        is_traced: whether `stock` is. An eager call costs so much that it counts for ten.
    """

    def __init__(
        self,
        stock: Callable[..., Tree],
        source: Callable[..., Tree],
        compiler: Compiler,
        *,
        is_traced: bool,
    ) -> None:
        self._stock, self._source, self._compiler = stock, source, compiler
        self._runs: dict[Hashable, _Run] = {}
        self._held: list[object] = []  # what the keys know by id, and what the copies call
        self._tally = Tally(1 if is_traced else 10)

    def __call__(self, *args: Tree, **kwargs: Tree) -> Tree:
        given = list(map(_plain, args)), kwargs
        leaves = nests.flatten(given, [])
        key = nests.outline(given), *map(_kind, leaves)
        if (run := self._runs.get(key)) is not None:
            return run(leaves)
        may_trace = tf.executing_eagerly() and not tf.config.functions_run_eagerly()
        if may_trace and self._tally.is_due(key):
            try:
                traced, places = self._trace(given, leaves)
            except Exception as error:
                self._compiler.note(f"not traced: {error}")
            else:
                return self._first_run(key, traced, places, leaves)
        return self._stock(*args, **kwargs)

    def _first_run(self, key: Hashable, traced: Any, places: list[int], leaves: list[Any]) -> Tree:
        compiler = self._compiler
        self._held += [traced, *(x for x in leaves if isinstance(x, tf.Variable))]
        graph = traced.graph
        program = Program(graph.inputs, graph.outputs, list(graph.control_outputs))
        if compiler.accepts(program, [np.shape(leaves[i]) for i in places]):
            try:  # XLA fails, if at all, before changing anything
                run = self._in_xla(traced, program, places)
                result, self._runs[key] = run(leaves), run
                compiler.note("compiled")
                return result
            except Exception as error:
                compiler.note(f"not compiled: {error}")
        call = _flat_call(traced)
        self._runs[key] = lambda leaves: call(_tensors([leaves[i] for i in places]))
        return self._runs[key](leaves)

    def _trace(self, given: Tree, leaves: list[Any]) -> tuple[Any, list[int]]:
        """The function, and which leaves it takes. Variables and None are part of it."""
        places = [i for i, x in enumerate(leaves) if not (x is None or isinstance(x, tf.Variable))]

        def call(*tensors: tf.Tensor) -> Tree:
            graph = tf.compat.v1.get_default_graph()
            if graph.seed is not None:  # or it would draw the earlier traces' numbers again
                graph.seed += self._compiler.salt + len(self._held) + 1
            own = dict(zip(places, tensors, strict=True))
            args, kwargs = nests.rebuild(given, (own.get(i, x) for i, x in enumerate(leaves)))
            return self._source(*args, **kwargs)

        specs = [tf.TensorSpec.from_tensor(tf.convert_to_tensor(leaves[i])) for i in places]
        return tf.function(call, autograph=False).get_concrete_function(*specs), places

    def _in_xla(self, traced: Any, program: Program, places: list[int]) -> _Run:
        needs, count = program.needs, len(places)
        places = list(itertools.compress(places, needs))
        captured = list(itertools.compress(traced.captured_inputs, needs[count:]))
        specs = map(tf.TensorSpec.from_tensor, itertools.compress(program.inputs[:count], needs))
        copy, like = self._compiler.copy(program), traced.structured_outputs

        def call(seed: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
            return copy(seed, [*tensors, *captured])

        function = tf.function(call, jit_compile=True, autograph=False)
        run = _flat_call(function.get_concrete_function(tf.TensorSpec([2], tf.int32), *specs))
        # The outputs are in the order of tf.nest, which sorts keys and keeps None out of them.
        numbers = itertools.count()
        order = tf.nest.map_structure(lambda x: None if x is None else next(numbers), like)
        picks, next_seed = nests.flatten(order, []), self._compiler.next_seed

        def quick(leaves: list[Any]) -> Tree:
            results = run(_tensors([next_seed(), *map(leaves.__getitem__, places)]))
            return nests.rebuild(order, (None if i is None else results[i] for i in picks))

        return quick
