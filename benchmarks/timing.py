"""Turn a job into a call in one of TensorFlow's modes, and time several calls side by side."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tree

tf1 = tf.compat.v1
SECONDS_PER_CELL, FEWEST_ROUNDS = 4, 5  # slow calls get fewer rounds


@dataclasses.dataclass
class GraphCall:
    session: Any
    fetches: Any
    feeds: dict[Any, Any]
    build_seconds: float

    def __call__(self, **kwargs: Any) -> Any:
        return self.session.run(self.fetches, self.feeds, **kwargs)

    def peak_bytes(self) -> int:
        """The most memory that one run's tensors hold at once, from TensorFlow's own trace."""
        trace = tf1.RunMetadata()
        self(options=tf1.RunOptions(trace_level=tf1.RunOptions.SOFTWARE_TRACE), run_metadata=trace)
        nodes = [node for device in trace.step_stats.dev_stats for node in device.node_stats]
        events = [
            (r.alloc_micros, r.alloc_bytes)
            for n in nodes
            for m in n.memory
            for r in m.allocation_records
        ]
        return int(np.cumsum([0] + [size for _, size in sorted(events)]).max())


def graph_call(job: Callable[..., Any], arguments: list[Any], device: str) -> GraphCall:
    """On a CPU, feeds and fetches as RLlib does. On a GPU, inputs and results stay there."""
    with tf.Graph().as_default(), tf.device(f"/{device}:0"):
        fed = tree.map_structure(
            lambda a: tf1.placeholder(a.dtype, [None, *a.shape[1:]]), arguments
        )
        feeds = dict(zip(tree.flatten(fed), tree.flatten(arguments), strict=True))
        session = tf1.Session()
        if device == "gpu":
            held = tree.map_structure(lambda p: tf.Variable(p, shape=p.shape), fed)
            session.run(tf1.global_variables_initializer(), feeds)
            fed, feeds = tree.map_structure(lambda v: v.read_value(), held), {}
        start = time.perf_counter()
        fetches = job(*fed)
        seconds = time.perf_counter() - start
        if device == "gpu":  # fetching a sum makes the run wait for all of the work
            fetches = [tf.reduce_sum(tf.cast(x, tf.float32)) for x in tree.flatten(fetches)]
    return GraphCall(session, fetches, feeds, seconds)


def _as_in_a_policy(call: GraphCall, device: str) -> Callable[[], Any]:
    """The call as a configured `tf` policy makes it, once it has made it often."""
    from tf_action_dists._calls import program, session, xla

    is_on_cpu = device == "cpu"
    compiler = xla.Compiler("benchmark", is_allowed=is_on_cpu)
    call.session.run = session.QuickRun(call.session, compiler, inline=is_on_cpu)
    with mock.patch.object(program, "CALLS_BEFORE_COMPILING", 0):
        call()
    return call


def make_call(
    mode: str, job: Callable[..., Any], arguments: list[Any], device: str
) -> Callable[[], Any]:
    if mode == "graph":
        return graph_call(job, arguments, device)
    if mode == "policy":
        return _as_in_a_policy(graph_call(job, arguments, device), device)
    with tf.device(f"/{device}:0"):
        tensors = tree.map_structure(lambda a: tf.identity(tf.constant(a)), arguments)
    if mode != "eager":
        job = tf.function(job, jit_compile=mode == "xla", autograph=False)
    return lambda: job(*tensors)


def interleave(
    calls: dict[str, Callable[[], Any]], rounds: int, device: str
) -> dict[str, dict[str, float]]:
    """Microseconds per call: the median and quartiles over rounds that take the calls in turn."""

    def seconds(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        if device == "gpu":
            tf.test.experimental.sync_devices()
        return (time.perf_counter() - start) / count

    counts = {}
    for name, call in calls.items():
        seconds(call, 1)  # traces, optimises or compiles
        # The executor takes about a hundred runs to learn which ops are too cheap for a thread.
        warm = seconds(call, min(150, max(1, round(0.25 / seconds(call, 1)))))
        counts[name] = max(1, round(0.005 / warm))
    samples, deadline = [], time.perf_counter() + SECONDS_PER_CELL
    while len(samples) < rounds and (
        len(samples) < FEWEST_ROUNDS or time.perf_counter() < deadline
    ):
        samples.append({name: 1e6 * seconds(call, counts[name]) for name, call in calls.items()})
    return summarize(samples)


def summarize(samples: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    """Quartiles of each entry, and its median ratio to the first within a round.

    A shared machine's speed drifts, and pairing within rounds cancels that.
    """
    result = {}
    for name in samples[0]:
        low, median, high = np.percentile([s[name] for s in samples], [25, 50, 75]).tolist()
        ratio = float(np.median([s[name] / next(iter(s.values())) for s in samples]))
        result[name] = {"low": low, "median": median, "high": high, "ratio": ratio}
    return result
