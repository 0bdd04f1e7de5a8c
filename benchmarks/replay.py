"""Time the programs that `lower.py` wrote, with JAX alone. See docs/performance.md."""

from __future__ import annotations

import argparse
import json
import pathlib
import statistics
import time
from collections.abc import Mapping
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib.xla_client import CompileOptions

SECONDS_PER_TURN = 0.01
Archive = Mapping[str, np.ndarray]


def load(text: str) -> Any:
    backend = jax.extend.backend.get_backend()
    return backend.compile_and_load(text, jax.devices()[:1], CompileOptions())


def seconds(program: Any, inputs: list[jax.Array], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        results = program.execute(inputs)
    jax.block_until_ready(results)
    return (time.perf_counter() - start) / count


def check(name: str, results: list[jax.Array], wanted: list[np.ndarray]) -> None:
    """Raise unless the first rows are TensorFlow's."""
    for found, x in zip(results, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(found)[: len(x)], x, 2e-3, 2e-3, err_msg=name)


def stored(archive: Archive, entry: dict[str, Any], role: str) -> list[np.ndarray]:
    prefix = f"{entry['case']}-{entry['job']}-{role}-"
    return [archive[key] for key in archive if key.startswith(prefix)]


def measure(
    archive: Archive, entry: dict[str, Any], rows: str, rounds: int
) -> dict[str, list[float]]:
    """Each library's seconds per call, in rounds that take the libraries in turn."""
    given = stored(archive, entry, "inputs")
    inputs = [jax.device_put(np.resize(a, (int(rows), *a.shape[1:]))) for a in given]
    programs, counts = {}, {}
    for library, text in entry["programs"][rows].items():
        name = f"{entry['case']}, {entry['job']}, {library}"
        program = programs[library] = load(text)
        results = program.execute(inputs)
        if entry["job"] == "learn":
            check(name, results, stored(archive, entry, library))
        if library == "ours" and not all(np.isfinite(np.asarray(x)).all() for x in results):
            raise FloatingPointError(f"Not finite in {name}.")
        if (once := seconds(program, inputs, 1)) < SECONDS_PER_TURN:
            once = seconds(program, inputs, 20)
        counts[library] = max(1, round(SECONDS_PER_TURN / once))
    turns = [{k: seconds(p, inputs, counts[k]) for k, p in programs.items()} for _ in range(rounds)]
    return {library: [times[library] for times in turns] for library in programs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, nargs="?", default="runs/stablehlo")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--most-rows", type=float, default="inf", help="larger batches are skipped")
    parser.add_argument("--out", type=pathlib.Path, help="default: replay.json in the folder")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # for int64 actions
    record = {"device": jax.devices()[0].device_kind, "jax": jax.__version__, "cells": []}
    print(f"{record['device']}, JAX {record['jax']}\n")
    print("| Case | Job | Rows | Ours, µs | RLlib / ours | TFP / ours |\n" + "|---" * 6 + "|")
    archive = np.load(args.folder / "programs.npz")
    ratios: dict[tuple[str, int, str], list[float]] = {}
    for entry in json.loads(archive["index"].item()):
        case, job = entry["case"], entry["job"]
        if job == "act":  # the timed programs have no seed, so a twin with one is checked
            drawn = load(entry["seeded"]).execute(jax.device_put(stored(archive, entry, "inputs")))
            check(f"{case}, act", drawn, stored(archive, entry, "seeded"))
        for rows in (rows for rows in entry["programs"] if int(rows) <= args.most_rows):
            times = measure(archive, entry, rows, args.rounds)
            record["cells"].append({"case": case, "job": job, "rows": int(rows), "seconds": times})
            row = [case, job, rows, f"{1e6 * np.median(times['ours']):.0f}"]
            for peer in ("rllib", "tfp"):
                if peer in times:
                    ratio = float(np.median(np.divide(times[peer], times["ours"])))
                    ratios.setdefault((job, int(rows), peer), []).append(ratio)
                row.append(f"{ratio:.2f}x" if peer in times else "n/a")
            print(f"| {' | '.join(row)} |", flush=True)
    for (job, size, peer), found in sorted(ratios.items()):
        print(f"{job}, {size} rows, {peer} / ours: {statistics.geometric_mean(found):.2f}x")
    (args.out or args.folder / "replay.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
