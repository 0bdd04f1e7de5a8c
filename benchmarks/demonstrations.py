"""Time and peak memory of reading a .demo file, at 100,000 and 1,000,000 steps. Linux only."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import pathlib
import re
import tempfile
import time

import gymnasium as gym

from tf_action_dists.demonstrations import LocalDemonstrationProvider, record_demonstrations


def megabytes(field: str) -> float:
    """From the kernel's status file, since getrusage's peak is inherited from the parent."""
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def read(path: pathlib.Path) -> tuple[int, float, float]:
    """Steps, seconds and megabytes. Run in a new process, whose peak is then its own."""
    before, start = megabytes("VmRSS"), time.perf_counter()
    steps = sum(map(len, LocalDemonstrationProvider(path).pop_trajectories()))
    seconds = time.perf_counter() - start
    return steps, seconds, megabytes("VmHWM") - before


def main() -> None:
    print(
        "| Steps | File, MB | Record, s | Read, s | Peak memory gained, MB |\n|---|---|---|---|---|"
    )
    for steps in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder, gym.make("CartPole-v1") as env:
            path, start = pathlib.Path(folder, "long.demo"), time.perf_counter()
            record_demonstrations(
                env,
                lambda obs: int(obs[2] + obs[3] > 0),
                path,
                episodes=steps,
                max_steps=steps,
                seed=0,
            )
            recording = time.perf_counter() - start
            with concurrent.futures.ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn")
            ) as pool:
                found, seconds, gained = pool.submit(read, path).result()
            print(
                f"| {found:,} | {path.stat().st_size / 1e6:.1f} | {recording:.1f} | "
                f"{seconds:.1f} | {gained:.0f} |"
            )


if __name__ == "__main__":
    main()
