"""Graph build time, peak memory, growth with size, and memory over a long eager run."""

from __future__ import annotations

import gc
import os
import pathlib
from typing import Any

import numpy as np
import tensorflow as tf
from cases import Case, multi_categorical
from timing import graph_call, interleave

import tf_action_dists as tfad


def build_and_memory(case: Case, device: str) -> dict[str, Any]:
    """For the graph learn step on 4,096 rows."""
    arguments, result = case.arguments("learn", 4096), {}
    for library in case.makers:
        calls = [graph_call(case.job("learn", library), arguments, device) for _ in range(3)]
        result[library] = {
            "build_ms": 1e3 * float(np.median([call.build_seconds for call in calls])),
            "peak_mb": calls[0].peak_bytes() / 1e6,
        }
    return result


def growth(cases: list[Case], rounds: int, device: str) -> dict[str, dict[str, float]]:
    """Our graph learn step with ten times the work, over that with the original."""
    pairs = {f"{case.name}, 1,024 to 10,240 rows": [(case, 1024), (case, 10_240)] for case in cases}
    for name, sizes in {"32 x 7": [7] * 32, "ragged": [6, 4, 4, 4, 4, 7, 49]}.items():
        pairs[f"{name}, ten times the branches, 1,024 rows"] = [
            (multi_categorical(name, sizes * n), 1024) for n in (1, 10)
        ]
    result = {}
    for name, pair in pairs.items():
        small, large = (
            graph_call(c.job("learn", "ours"), c.arguments("learn", rows), device)
            for c, rows in pair
        )
        times = interleave({"small": small, "large": large}, rounds, device)
        result[name] = {
            "time": times["large"]["ratio"],
            "memory": large.peak_bytes() / small.peak_bytes(),
        }
    return result


def eager_leak(constructions: int = 100_000) -> float | None:
    """Megabytes gained over many draws with changing batch sizes and temperatures (Linux only)."""
    batches, resident = [tf.zeros([rows, 6]) for rows in range(1, 101)], []
    for count in (2000, constructions):
        for i in range(count):
            x = batches[i % 100]
            (tfad.Categorical(x, None, 1 + i / count) if i % 2 else tfad.DiagGaussian(x)).sample()
        gc.collect()
        resident.append(resident_mb())
    return resident[0] and resident[1] - resident[0]


def resident_mb() -> float | None:
    statm = pathlib.Path("/proc/self/statm")
    if not statm.exists():
        return None
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
