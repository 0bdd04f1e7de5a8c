"""Cheaper calls of a function in eager mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core

from .._types import Tree
from . import nests
from .call import Call, Run
from .program import Program
from .traces import Traces
from .xla import Compiler, Tally

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


class _Trace(NamedTuple):
    call: Call
    places: Tree  # The function's result, with the place of each tensor among the outputs.

    def rebuilt(self, results: list[np.ndarray]) -> Tree:
        places = nests.flatten(self.places, [])
        return nests.rebuild(self.places, (None if i is None else results[i] for i in places))


class Function:
    """Takes and gives nests of arrays, where `source` takes and gives nests of tensors.

    It is traced for the first shapes that it gets, and if others come, for any number of rows.
    """

    def __init__(
        self, source: Callable[..., Tree], compiler: Compiler, *, traces: bool = True
    ) -> None:
        self._source, self._compiler, self._may_trace = source, compiler, traces
        self._traces, self._first_shapes = Traces(self._prepared), dict[Hashable, object]()
        self._tally = Tally()

    def __call__(self, *args: Tree) -> Any:
        values = list(map(np.asarray, nests.flatten(args, [])))
        if not self._may_trace or tf.config.functions_run_eagerly():
            results = self._source(*nests.rebuild(args, map(tf.convert_to_tensor, values)))
            return tf.nest.map_structure(lambda x: x if x is None else np.asarray(x)[()], results)
        trace = self._trace(args, values)
        return trace.rebuilt(trace.call(values))

    def repeat(self, columns: Tree, rows: np.ndarray) -> Tree:
        """`Call.repeat`, for a function of one nest."""
        values = nests.flatten(columns, [])
        trace = self._trace((columns,), [x[rows[0]] for x in values])
        return trace.rebuilt(trace.call.repeat(values, rows))

    def _trace(self, args: Tree, values: list[np.ndarray]) -> _Trace:
        key, exact = nests.outline(args), tuple([(x.dtype, x.shape) for x in values])
        loose = tuple([(dtype, (None, *shape[1:])[: len(shape)]) for dtype, shape in exact])
        is_first = self._first_shapes.setdefault((key, loose), exact) == exact

        def call(*tensors: tf.Tensor) -> Tree:
            graph = tf.compat.v1.get_default_graph()
            if graph.seed is not None:  # Otherwise every trace would draw the same numbers.
                graph.seed += self._compiler.salt + int(self._compiler.next_seed()[1])
            return self._source(*nests.rebuild(args, iter(tensors)))

        return self._traces.get(key, exact if is_first else loose, call)

    def _prepared(self, traced: tf.types.experimental.ConcreteFunction) -> _Trace:
        graph, numbers = traced.graph, itertools.count()
        program = Program(graph.inputs, graph.outputs, list(graph.control_outputs))
        places = tf.nest.map_structure(
            lambda x: None if x is None else next(numbers), traced.structured_outputs
        )
        made = Call(program, _Eager(traced), self._compiler, self._tally, traced.captured_inputs)
        return _Trace(made, places)


class _Eager(NamedTuple):
    traced: tf.types.experimental.ConcreteFunction

    def plain(self, program: Program, *, is_small: bool) -> Run:
        return _direct(self.traced, "")

    def compiled(self, function: Callable[..., list[tf.Tensor]], *like: np.ndarray) -> Run:
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in like]
        compiled = tf.function(function, jit_compile=True, autograph=False)
        return _direct(compiled.get_concrete_function(*specs), _CPU)


def _direct(function: tf.types.experimental.ConcreteFunction, device: str) -> Run:
    """The public call checks its arguments again, which takes longer than a small network does."""
    runtime, count, captured = context.context(), len(function.outputs), function.captured_inputs
    attributes = runtime.function_call_options.as_attrs()
    options = tuple(itertools.chain.from_iterable(attributes.items()))

    def run(*values: np.ndarray) -> list[np.ndarray]:
        tensors = [tf.__internal__.EagerTensor(x, _CPU) for x in values] + captured
        try:
            results: Sequence[tf.Tensor] = pywrap_tfe.TFE_Py_Execute(
                runtime._handle, device, function.name, tensors, options, count
            )
        except core._NotOkStatusException as error:
            raise core._status_to_exception(error) from None
        return [x.numpy() for x in results or ()]

    return run
