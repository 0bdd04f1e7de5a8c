"""Time and peak memory of reading a million rows of ten columns, beside pandas. Linux only."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import pathlib
import tempfile
import time

import numpy as np
import pandas as pd
from demonstrations import megabytes

from tf_action_dists.demonstrations import load_demonstrations

ROWS, ROUNDS = 1_000_000, 7


def log() -> pd.DataFrame:
    """It has episodes of 1,000 steps, and takes 80 MB as float64."""
    rng, steps = np.random.default_rng(0), np.arange(ROWS)
    names = [*(f"obs_{i}" for i in range(5)), "action_0", "action_1", "reward"]
    frame = pd.DataFrame(rng.normal(size=(ROWS, len(names))).round(6), columns=names)
    return frame.assign(episode=steps // 1000, done=steps % 1000 == 999)


def read(path: pathlib.Path, is_ours: bool) -> tuple[float, float]:
    """Give seconds and megabytes. A small file has first loaded the libraries."""
    own = pd.read_csv if path.suffix == ".csv" else pd.read_parquet
    (reader := load_demonstrations if is_ours else own)(path.with_stem("small"))
    before, start = megabytes("VmRSS"), time.perf_counter()
    reader(path)
    return time.perf_counter() - start, megabytes("VmHWM") - before


def main() -> None:
    frame, context = log(), multiprocessing.get_context("spawn")
    print("| File | Ours, s | pandas, s | Ratio, and its range | Ours, MB | pandas, MB |")
    print("|---" * 6 + "|")
    for suffix in ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as folder:
            path, rounds = pathlib.Path(folder, f"log.{suffix}"), []
            for own, place in ((frame, path), (frame[:9], path.with_stem("small"))):
                getattr(own, f"to_{suffix}")(place, index=False)
            for is_ours in [True, False] * ROUNDS:
                with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                    rounds.append(pool.submit(read, path, is_ours).result())
        ours, theirs = np.array(rounds[::2]), np.array(rounds[1::2])
        low, middle, high = np.percentile(ours[:, 0] / theirs[:, 0], [0, 50, 100])
        (a, b), (c, d) = np.median(ours, 0), np.median(theirs, 0)
        ratio = f"{middle:.1f}, {low:.1f} to {high:.1f}"
        print(f"| {suffix} | {a:.2f} | {c:.2f} | {ratio} | {b:.0f} | {d:.0f} |")


if __name__ == "__main__":
    main()
