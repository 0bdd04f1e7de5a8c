"""Train every algorithm on every space in both frameworks, and print a table of the rewards.

python -m tests.rllib.matrix [--algorithms PPO SAC] [--frameworks tf] [--tasks Box]
"""

import argparse
import concurrent.futures
import json
import subprocess
import sys
import tempfile
import traceback

from tf_action_dists._cli.local_ray import local_ray

ALGORITHMS = ["PPO", "APPO", "IMPALA", "SAC", "DQN", "CQL", "MARWIL", "BC"]


def outcome(algorithm, task, framework):
    import tf_action_dists as tfad
    from tests.rllib.envs import ROWS
    from tests.rllib.training import built, learn, task_config

    with tempfile.TemporaryDirectory() as folder:
        config = task_config(algorithm, task, framework, folder)
        try:
            tfad.configure(config, ROWS[task][1])
        except ValueError:
            return "refused"
        with built(config) as algo:
            learn(algo)
    return "learns"


def work(args):
    """One framework, in a process of its own that imports RLlib before TensorFlow."""
    with local_ray():
        from tests.rllib.envs import ROWS

        for algorithm in args.algorithms:
            for task in args.tasks or ROWS:
                try:
                    result = outcome(algorithm, task, args.worker)
                except Exception:
                    print(algorithm, task, args.worker, traceback.format_exc(-4), file=sys.stderr)
                    result = "FAILS"
                print("RESULT", json.dumps([task, algorithm, result]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS, choices=ALGORITHMS)
    parser.add_argument("--frameworks", nargs="+", default=["tf", "tf2"], choices=["tf", "tf2"])
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return work(args)

    def run(framework):
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--worker", framework]
        lines = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True
        ).stdout.splitlines()
        rows = [json.loads(line[7:]) for line in lines if line.startswith("RESULT ")]
        return {(task, algorithm): result for task, algorithm, result in rows}

    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = dict(zip(args.frameworks, pool.map(run, args.frameworks), strict=True))

    def cell(key):
        found = {framework: table[key] for framework, table in results.items()}
        if set(found.values()) == {"refused"}:
            return "refused"
        return ", ".join(
            f if result == "learns" else f"{f} {result}" for f, result in found.items()
        )

    print("| Space |", " | ".join(args.algorithms), "|\n|" + "---|" * (len(args.algorithms) + 1))
    for task in dict.fromkeys(task for task, _ in results[args.frameworks[0]]):
        print(f"| {task} |", " | ".join(cell((task, a)) for a in args.algorithms), "|")
    return any("FAILS" in table.values() for table in results.values())


if __name__ == "__main__":
    sys.exit(main())
