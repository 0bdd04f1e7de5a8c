"""Time the programs that `lower.py` wrote, with JAX alone. See docs/performance.md."""

from __future__ import annotations

import argparse
import json
import pathlib
import statistics
import time
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib.xla_client import CompileOptions

ROUNDS, SECONDS_PER_TURN = 31, 0.01


def seconds(program: Any, inputs: list[Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        results = program.execute(inputs)
    jax.block_until_ready(results)
    return (time.perf_counter() - start) / count


def measure(cell: dict[str, Any], folder: pathlib.Path) -> dict[str, list[float]]:
    """Each library's seconds per call, in rounds that take the libraries in turn."""
    stored = list(np.load(folder / f"{cell['case']}-{cell['job']}.npz").values())
    inputs = [
        jax.device_put(np.resize(a, (cell["rows"], *a.shape[1:]))) for a in stored[: cell["inputs"]]
    ]
    backend, programs, counts = jax.extend.backend.get_backend(), {}, {}
    for library, text in cell["programs"].items():
        program = backend.compile_and_load(text, jax.devices()[:1], CompileOptions())
        results = [np.asarray(x) for x in program.execute(inputs)]
        if library == "ours":  # speed.py compares the peers' values with ours
            if not all(np.isfinite(x).all() for x in results):
                raise FloatingPointError(f"Not finite in {cell['case']}, {cell['job']}.")
            for found, wanted in zip(results, stored[cell["inputs"] :], strict=False):
                np.testing.assert_allclose(found[: len(wanted)], wanted, 2e-3, 2e-3)
        programs[library] = program
        counts[library] = max(1, round(SECONDS_PER_TURN / seconds(program, inputs, 20)))
    rounds = [
        {k: seconds(p, inputs, counts[k]) for k, p in programs.items()} for _ in range(ROUNDS)
    ]
    return {library: [times[library] for times in rounds] for library in programs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, nargs="?", default="runs/stablehlo")
    folder = parser.parse_args().folder
    jax.config.update("jax_enable_x64", True)  # for int64 actions
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    print("| Case | Job | Rows | Ours, µs | RLlib / ours | TFP / ours |\n" + "|---" * 6 + "|")
    ratios: dict[tuple[str, int, str], list[float]] = {}
    for cell in json.loads((folder / "programs.json").read_text()):
        times = measure(cell, folder)
        row = [cell["case"], cell["job"], cell["rows"], f"{1e6 * np.median(times['ours']):.0f}"]
        for peer in ("rllib", "tfp"):
            if peer in times:
                ratio = float(np.median(np.divide(times[peer], times["ours"])))
                ratios.setdefault((cell["job"], cell["rows"], peer), []).append(ratio)
            row.append(f"{ratio:.2f}x" if peer in times else "n/a")
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    for (job, rows, peer), found in sorted(ratios.items()):
        print(f"{job}, {rows} rows, {peer} / ours: {statistics.geometric_mean(found):.2f}x")


if __name__ == "__main__":
    main()
