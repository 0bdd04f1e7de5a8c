"""Write the benchmark's jobs as StableHLO, for `replay.py` to time where TensorFlow is missing."""

from __future__ import annotations

import argparse
import json
import pathlib

import numpy as np
import tensorflow as tf
import tree
from cases import CASES, Case

ROWS = (4096, 262_144)
SAMPLE_ROWS = 64  # stored, and repeated to fill a batch


def lower(case: Case, job: str, folder: pathlib.Path) -> list[dict[str, object]]:
    sample = case.arguments(job, SAMPLE_ROWS)
    arrays = tree.flatten(sample)
    if job == "learn":  # what TensorFlow computes, which the device must match
        arrays += case.job(job, "ours")(*tree.map_structure(tf.constant, sample))
    np.savez(folder / f"{case.name}-{job}.npz", *arrays)
    cells: list[dict[str, object]] = []
    for rows in ROWS:
        specs = tree.map_structure(
            lambda a, n=rows: tf.TensorSpec([n, *a.shape[1:]], a.dtype), sample
        )
        programs = {}
        for library in case.makers:
            function = tf.function(case.job(job, library), jit_compile=True, autograph=False)
            try:
                programs[library] = function.experimental_get_compiler_ir(*specs)(stage="stablehlo")
            except (ValueError, tf.errors.OpError):  # a peer that XLA cannot compile
                if library == "ours":
                    raise
        cell = {"case": case.name, "job": job, "rows": rows, "inputs": len(tree.flatten(sample))}
        cells.append({**cell, "programs": programs})
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/stablehlo"))
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    cases = [case for case in CASES.values() if case.in_targets]
    cells = [cell for c in cases for job in ("act", "learn") for cell in lower(c, job, folder)]
    (folder / "programs.json").write_text(json.dumps(cells))


if __name__ == "__main__":
    main()
