"""Time our distributions and whole runs against their peers. See docs/performance.md."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import json
import os
import pathlib
import platform
import re
import sys
from typing import Any

from tf_action_dists._cli.local_ray import local_ray

MODES = ["graph", "policy", "eager", "function", "xla"]
SECTIONS = ["calls", "graphs", "growth", "leak", "ppo", "memory"]
ROWS = {"act": [1, 256], "learn": [128, 4096]}
GPU_ROWS = [65_536, 1_000_000]
MOST_VALUES = 2**28  # in one input, so that the widest cases still fit a card


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", help="names, or 'targets' for the first seven (default: all)"
    )
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--jobs", nargs="+", default=list(ROWS), choices=list(ROWS))
    parser.add_argument(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        help="default: all, or only calls if cases, modes or jobs are chosen",
    )
    parser.add_argument("--runs", nargs="+", help="the rows of the section ppo (default: all)")
    parser.add_argument(
        "--peer-python", help="a Python that has Stable-Baselines3, and perhaps SBX"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/speed"))
    args = parser.parse_args()
    narrowed = args.cases or args.modes != MODES or args.jobs != list(ROWS)
    args.sections = args.sections or (["ppo"] if args.runs else ["calls"] if narrowed else SECTIONS)
    return args


def select_device(device: str) -> str:
    """Returns its name."""
    import tensorflow as tf

    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        info = pathlib.Path("/proc/cpuinfo")
        found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
        return f"{found[1] if found else platform.processor()}, {os.cpu_count()} cores"
    cards = tf.config.list_physical_devices("GPU")
    if not cards:
        sys.exit(
            "--device gpu: TensorFlow sees no GPU. On a machine with one, run: pip install "
            "'.[cuda]'"
        )
    tf.config.set_soft_device_placement(False)  # an op without a GPU kernel must fail, not move
    return tf.config.experimental.get_device_details(cards[0]).get("device_name", cards[0].name)


def time_calls(cases: list[Any], args: argparse.Namespace) -> list[dict[str, Any]]:
    import report
    import tensorflow as tf
    from cases import check_agreement
    from timing import interleave, make_call

    print(report.HEADER)
    cells = []
    for case in cases:
        with tf.device("/cpu:0"):
            check_agreement(case)
        sizes = [
            (job, rows)
            for job in args.jobs
            for rows in ROWS[job] + GPU_ROWS * (args.device == "gpu")
        ]
        for job, rows in ((job, rows) for job, rows in sizes if rows * case.width <= MOST_VALUES):
            arguments = case.arguments(job, rows)
            for mode in args.modes:
                calls, failures = {}, {}
                for library in (*case.makers, "floor"):
                    try:
                        own = "graph" if mode == "policy" and library in ("rllib", "tfp") else mode
                        call = make_call(own, case.job(job, library), arguments, args.device)
                        call()
                        calls[library] = call
                    except tf.errors.OpError as error:  # a peer that XLA or the GPU cannot run
                        if library == "ours":
                            raise
                        failures[library] = error.message[:300]
                cell = {
                    "case": case.name,
                    "mode": mode,
                    "job": job,
                    "rows": rows,
                    "in_targets": case.in_targets,
                }
                cells.append(
                    {
                        **cell,
                        "microseconds": interleave(calls, args.rounds, args.device),
                        "failures": failures,
                    }
                )
                print(report.line(cells[-1]), flush=True)
    print("\n" + report.summary(cells))
    return cells


def measure(args: argparse.Namespace, results: dict[str, Any]) -> None:
    import report
    import scaling
    from cases import CASES

    targets = [name for name, case in CASES.items() if case.in_targets]
    names = targets if args.cases == ["targets"] else args.cases or list(CASES)
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from: {', '.join(CASES)}.")
    cases = [CASES[name] for name in names]
    if "calls" in args.sections:
        results["calls"] = time_calls(cases, args)
        report.chart(results["calls"], results["hardware"], args.out / "speed.png")
    if "graphs" in args.sections:
        results["graphs"] = {
            case.name: scaling.build_and_memory(case, args.device) for case in cases
        }
        print("\n| Case | Build, ms: ours / RLlib / TFP | Peak memory, MB |\n|---|---|---|")
        for name, row in results["graphs"].items():
            columns = (
                " / ".join(f"{r[key]:,.1f}" for r in row.values())
                for key in ("build_ms", "peak_mb")
            )
            print(f"| {name} | {' | '.join(columns)} |")
    if "growth" in args.sections:
        results["growth"] = scaling.growth(
            [c for c in cases if c.in_targets], args.rounds, args.device
        )
        print("\n| Ten times the work | Time | Memory |\n|---|---|---|")
        for name, row in results["growth"].items():
            print(f"| {name} | {row['time']:.1f}x | {row['memory']:.1f}x |")
    if "leak" in args.sections:
        results["leak_mb"] = scaling.eager_leak()
        print(f"\nResident memory gained over 100,000 eager constructions: {results['leak_mb']} MB")
    if "ppo" in args.sections:
        time_runs(args, results)
    if "memory" in args.sections:
        import end_to_end

        results["memory_mb"] = {f: end_to_end.memory(f, args.device) for f in ("tf", "tf2")}
        print(f"\nResident memory in MB, by the steps of PPO: {results['memory_mb']}")


def time_runs(args: argparse.Namespace, results: dict[str, Any]) -> None:
    import end_to_end
    import report

    known = end_to_end.available_runs()
    if unknown := set(args.runs or ()) - set(known):
        sys.exit(f"Unknown runs {sorted(unknown)}. Choose from {known}; Hopper needs MuJoCo.")
    runs = results["runs"] = {}
    print("\n" + report.RUN_HEADER)
    for name in args.runs or known:
        rounds = min(args.rounds, 9)
        runs[name] = end_to_end.steps_per_second(name, rounds, args.device, args.peer_python)
        print(report.run_lines(name, runs[name]), flush=True)
        if name == end_to_end.TEAM:
            print(report.team_line(runs[name]))
    report.run_chart(runs, results["hardware"], args.out / "runs.png")


def main() -> None:
    args = parse()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_USE_LEGACY_KERAS="1")
    versions = {
        p: importlib.metadata.version(p) for p in ("tensorflow", "tensorflow-probability", "ray")
    }
    results = {"hardware": select_device(args.device), "device": args.device, "versions": versions}
    print(results["hardware"], versions, end="\n\n")
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        with local_ray() if {"ppo", "memory"} & set(args.sections) else contextlib.nullcontext():
            measure(args, results)
    finally:
        (args.out / "speed.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
