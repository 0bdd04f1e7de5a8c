"""Cheaper calls of a `tf` policy's session.

`Session.run` works out its fetches and feeds anew each time, which takes longer than a small
network does. The public `make_callable` falls back to it when there are feeds.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from ..types import Array, Tree
from . import nests
from .program import Program
from .xla import Compiler, Tally

Run = Callable[..., list[Any]]
_Shapes = tuple[tuple[int, ...], ...]
_MOST_REMEMBERED = 256  # shapes of one call


class QuickRun:
    """Stands in for one session's `run`, and leaves anything unusual to that.

    Args:
        inline: whether a small program may run in the caller's thread, and not in the pool.
    """

    def __init__(self, session: tf.compat.v1.Session, compiler: Compiler, *, inline: bool) -> None:
        self.session, self.compiler, self.inline = session, compiler, inline
        self._run, self._calls = session.run, dict[tuple[int, ...], _Call | None]()
        self.lock = threading.Lock()  # a learner thread shares the session

    def __call__(
        self, fetches: Tree, feed_dict: dict[Any, Any] | None = None, *args: Any, **kwargs: Any
    ) -> Tree:
        if args or kwargs or self.session._closed:
            return self._run(fetches, feed_dict, *args, **kwargs)
        wanted, feeds = nests.flatten(fetches, []), feed_dict or {}
        key = (*map(id, wanted), 0, *map(id, feeds))
        if (call := self._calls.get(key)) is None:
            if not self._is_plain(wanted, list(feeds)):
                return self._run(fetches, feed_dict)
            call = self._calls[key] = _Call(self, wanted, list(feeds))
        try:
            values = list(map(np.asarray, feeds.values(), call.dtypes))
        except (TypeError, ValueError, OverflowError):
            return self._run(fetches, feed_dict)
        if (results := call(values)) is None:
            return self._run(fetches, feed_dict)
        return nests.rebuild(fetches, results)

    def _is_plain(self, wanted: list[Any], fed: list[Any]) -> bool:
        graph = self.session.graph
        return (
            bool(wanted)
            and all(isinstance(x, (tf.Tensor, tf.Operation, tf.Variable)) for x in wanted)
            and all(isinstance(x, tf.Tensor) for x in fed)
            and all(tf.is_symbolic_tensor(x) for x in (*wanted, *fed) if isinstance(x, tf.Tensor))
            and all(x.graph is graph for x in (*wanted, *fed))
            and all(graph.is_feedable(x) for x in fed)
            and all(graph.is_fetchable(getattr(x, "op", x)) for x in wanted)
            and not {*map(id, wanted)} & {*map(id, fed)}
        )

    def callable(self, program: Program, *, is_small: bool) -> Run:
        options = config_pb2.CallableOptions(
            feed=[x.name for x in program.inputs],
            fetch=[x.name for x in program.outputs],
            target=[op.name for op in program.targets],
        )
        if is_small and self.inline:
            options.run_options.inter_op_thread_pool = -1
        return self.session._make_callable_from_options(options)

    @staticmethod
    def is_possible(session: tf.compat.v1.Session) -> bool:
        return hasattr(session, "_make_callable_from_options") and hasattr(session, "_closed")


class _Call:
    """One set of fetches and feeds, with a way to run it for each set of shapes."""

    def __init__(self, owner: QuickRun, wanted: list[Any], fed: list[tf.Tensor]) -> None:
        self._owner, self._wanted = owner, wanted  # held, since the owner knows them by id
        elements = list(map(owner.session.graph.as_graph_element, wanted))
        outputs = {x.name: x for x in elements if isinstance(x, tf.Tensor)}
        targets = list(dict.fromkeys(x for x in elements if isinstance(x, tf.Operation)))
        self._program = Program(fed, list(outputs.values()), targets)
        places = dict(zip(outputs, itertools.count()))
        self._places = [places.get(x.name, -1) for x in elements]
        self.dtypes = [x.dtype.as_numpy_dtype for x in fed]
        self._plain: dict[bool, Run] = {}
        self._checked: dict[_Shapes, Run] = {}
        self._compiled: dict[_Shapes, Run] = {}
        self._tally = Tally()

    def __call__(self, values: list[Array]) -> Any:
        """An iterator over the results, or None if the values do not fit their placeholders."""
        shapes = tuple([x.shape for x in values])
        if (run := self._compiled.get(shapes)) is not None:
            results = run(values)
        elif (run := self._checked.get(shapes) or self._check(shapes)) is None:
            return None
        else:
            results = (self._tally.is_due(shapes) and self._compile(values, shapes)) or run(*values)
        results.append(None)  # what an op gives
        return map(results.__getitem__, self._places)

    def _check(self, shapes: _Shapes) -> Run | None:
        pairs = zip(self._program.inputs, shapes, strict=True)
        if not all(x.shape.is_compatible_with(shape) for x, shape in pairs):
            return None
        if (is_small := self._program.is_small(shapes)) not in self._plain:
            self._plain[is_small] = self._owner.callable(self._program, is_small=is_small)
        if len(self._checked) < _MOST_REMEMBERED:
            self._checked[shapes] = self._plain[is_small]
        return self._plain[is_small]

    def _compile(self, values: list[Array], shapes: _Shapes) -> list[Any] | None:
        """The results of the first compiled run. XLA fails, if at all, before changing anything."""
        compiler = self._owner.compiler
        if not compiler.accepts(self._program, shapes):
            return None
        try:
            run = self._in_xla(shapes)
            results = run(values)
        except Exception as error:
            compiler.note(f"not compiled: {error}")
            return None
        compiler.note("compiled")
        self._compiled[shapes] = run
        return results

    def _in_xla(self, shapes: Sequence[tuple[int, ...]]) -> Run:
        owner, program, needs = self._owner, self._program, self._program.needs
        with owner.lock, owner.session.graph.as_default(), tf.name_scope("compiled"):
            seed = tf.compat.v1.placeholder(tf.int32, [2])
            pairs = itertools.compress(zip(program.inputs, shapes, strict=True), needs)
            inputs = [tf.compat.v1.placeholder(x.dtype, shape) for x, shape in pairs]
            function = tf.function(owner.compiler.copy(program), jit_compile=True, autograph=False)
            outputs = function(seed, inputs)
        run = owner.callable(Program([seed, *inputs], outputs, []), is_small=True)
        next_seed = owner.compiler.next_seed
        return lambda values: run(next_seed(), *itertools.compress(values, needs))
