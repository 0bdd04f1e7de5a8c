"""Cheaper calls of a session.

`Session.run` works out its fetches and feeds anew each time, which takes longer than a small
network does. The public `make_callable` falls back to it when there are feeds.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.core.protobuf import config_pb2

from .._types import Tree
from . import nests
from .call import Call, Run
from .program import Program
from .xla import Compiler, Tally

Feeds = Mapping[tf.Tensor, ArrayLike]


class _Entry(NamedTuple):
    call: Call
    dtypes: list[type]  # These are the types of the feeds.
    places: list[int]  # of each fetch among the outputs, or -1 for an op
    held: list[object]  # The key knows these by their ids.


class QuickRun:
    """Stands in for one session's `run`, and leaves anything unusual to that.

    Args:
        inline: whether a small program may run in the caller's thread, and not in the pool.
    """

    def __init__(self, session: tf.compat.v1.Session, compiler: Compiler, *, inline: bool) -> None:
        self._session, self._compiler, self.inline = session, compiler, inline
        self._run, self._entries = session.run, dict[tuple[int, ...], _Entry]()
        self._lock = threading.Lock()  # A learner thread shares the session.

    @staticmethod
    def is_possible(session: tf.compat.v1.Session) -> bool:
        return hasattr(session, "_make_callable_from_options") and hasattr(session, "_closed")

    def __call__(
        self, fetches: Tree, feed_dict: Feeds | None = None, *args: object, **kwargs: object
    ) -> Tree:
        feeds = feed_dict or {}
        if args or kwargs or self._session._closed or not (entry := self._entry(fetches, feeds)):
            return self._run(fetches, feed_dict, *args, **kwargs)
        try:
            values: list[np.ndarray] = list(map(np.asarray, feeds.values(), entry.dtypes))
        except (TypeError, ValueError, OverflowError):
            return self._run(fetches, feed_dict)
        results = [*entry.call(values), None]
        return nests.rebuild(fetches, map(results.__getitem__, entry.places))

    def repeat(self, fetches: Tree, feeds: Feeds, rows: np.ndarray) -> Tree:
        """`Call.repeat`, for fetches and feeds that are all tensors or ops."""
        entry = self._entry(fetches, feeds)
        assert entry
        values: list[np.ndarray] = list(map(np.asarray, feeds.values(), entry.dtypes))
        results = [*entry.call.repeat(values, rows), None]
        return nests.rebuild(fetches, map(results.__getitem__, entry.places))

    def _entry(self, fetches: Tree, feeds: Feeds) -> _Entry | None:
        wanted = nests.flatten(fetches, [])
        key = (*map(id, wanted), 0, *map(id, feeds))
        if key not in self._entries and self._is_plain(wanted, fed := list(feeds)):
            elements = list(map(self._session.graph.as_graph_element, wanted))
            outputs = {x.name: x for x in elements if isinstance(x, tf.Tensor)}
            targets = list(dict.fromkeys(x for x in elements if isinstance(x, tf.Operation)))
            places = dict(zip(outputs, itertools.count()))
            self._entries[key] = _Entry(
                Call(Program(fed, list(outputs.values()), targets), self, self._compiler, Tally()),
                [x.dtype.as_numpy_dtype for x in fed],
                [places.get(x.name, -1) for x in elements],
                wanted,
            )
        return self._entries.get(key)

    def _is_plain(self, wanted: list[tf.Tensor], fed: list[tf.Tensor]) -> bool:
        graph = self._session.graph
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

    def plain(self, program: Program, *, is_small: bool) -> Run:
        options = config_pb2.CallableOptions(
            feed=[x.name for x in program.inputs],
            fetch=[x.name for x in program.outputs],
            target=[op.name for op in program.targets],
        )
        if is_small and self.inline:
            options.run_options.inter_op_thread_pool = -1
        return self._session._make_callable_from_options(options)

    def compiled(self, function: Callable[..., list[tf.Tensor]], *like: np.ndarray) -> Run:
        with self._lock, self._session.graph.as_default(), tf.name_scope("compiled"):
            inputs = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in like]
            outputs = tf.function(function, jit_compile=True, autograph=False)(*inputs)
        return self.plain(Program(inputs, outputs, []), is_small=True)
