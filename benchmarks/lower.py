"""Write the benchmark's jobs as StableHLO, for `replay.py` to time where TensorFlow is missing."""

from __future__ import annotations

import argparse
import json
import pathlib
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
import tree
from cases import CASES, Case

ROWS = [4096, 262_144, 1_000_000]
SAMPLE_ROWS = 64  # stored, and repeated to fill a batch
Arrays = Sequence[np.ndarray | tf.Tensor]


def _compiled(job: Callable[..., object]) -> tf.types.experimental.PolymorphicFunction:
    return tf.function(job, jit_compile=True, autograph=False)


def _text(job: Callable[..., object], *specs: object) -> str:
    return _compiled(job).experimental_get_compiler_ir(*specs)(stage="stablehlo")


def lower(case: Case, job: str, sizes: list[int]) -> tuple[dict[str, object], dict[str, Arrays]]:
    """The programs; and their inputs, with what TensorFlow computes from those in each library."""
    sample = case.arguments(job, SAMPLE_ROWS)
    tensors, inputs = tree.map_structure(tf.constant, sample), tree.flatten(sample)
    by_rows: dict[int, dict[str, str]] = {rows: {} for rows in sizes}
    for rows, programs in by_rows.items():
        specs = tree.map_structure(
            lambda a, n=rows: tf.TensorSpec([n, *a.shape[1:]], a.dtype), sample
        )
        for library in case.makers:
            try:
                programs[library] = _text(case.job(job, library), *specs)
            except (ValueError, tf.errors.OpError):  # a peer that XLA cannot compile
                if library == "ours":
                    raise
    entry = {"case": case.name, "job": job, "programs": by_rows}
    if job == "learn":
        return entry, {"inputs": inputs} | {k: case.job(job, k)(*tensors) for k in case.makers}

    def seeded(x: tf.Tensor) -> object:
        dist = case.makers["ours"](x, seed=0)
        return dist.sample(), dist.sampled_action_logp()

    entry["seeded"] = _text(seeded, *tensors)
    return entry, {"inputs": inputs, "seeded": _compiled(seeded)(*tensors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/stablehlo"))
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    args = parser.parse_args()
    entries, arrays = [], {}
    for case in (case for case in CASES.values() if case.in_targets):
        for job in ("act", "learn"):
            entry, values = lower(case, job, args.rows)
            entries.append(entry)
            for role, each in values.items():
                arrays |= {f"{case.name}-{job}-{role}-{i}": x for i, x in enumerate(each)}
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "programs.npz"
    np.savez_compressed(path, index=np.bytes_(json.dumps(entries)), **arrays)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
