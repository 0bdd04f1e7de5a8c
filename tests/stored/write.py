"""Write an archive of real checkpoints and a recording, and what they do.

Run it from the repository's root with the release whose files are wanted first on the path:

    git archive COMMIT tf_action_dists | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release:. python tests/stored/write.py

RLlib's own pickles change between its versions and hold Python's bytecode, so each archive is named
after both.
"""

import json
import os
import pathlib
import sys
import tarfile
import tempfile

from tf_action_dists._cli.local_ray import local_ray

HERE = pathlib.Path(__file__).absolute().parent


def write_all():
    import numpy as np
    import tree

    from tests.rllib.envs import Bandit
    from tests.rllib.training import built, write_dataset
    from tests.stored.cases import CASES, behaviour, config_of
    from tf_action_dists.demonstrations import record_demonstrations

    write_dataset("data/cql", "Box")
    write_dataset("data/marwil", "int Box")
    steps = iter(range(16))
    record_demonstrations(
        Bandit({"task": "Tuple"}),
        lambda obs: (np.float32([(t := next(steps)) / 8 - 1]), 1 + t % 3),
        "tuple.demo",
        episodes=2,
    )
    expected, rng = {}, np.random.default_rng(0)
    for framework in ("tf", "tf2"):
        for name in CASES:
            with built(config_of(name, framework)) as algo:
                while not algo.train()["info"]["learner"]:
                    pass
                if thread := getattr(algo, "_learner_thread", None):
                    thread.stopped = True
                    thread.join(5)
                # Training this short leaves the outputs near zero, where all classes look alike.
                algo.set_weights(
                    tree.map_structure(
                        lambda w: np.float32(w + rng.normal(0, 0.5, np.shape(w))),
                        algo.get_weights(),
                    )
                )
                algo.save(os.path.abspath(f"{name}-{framework}"))
                expected[f"{name}-{framework}"] = behaviour(algo.get_policy())
                stored_format = algo.config.tfad["format"]
    pathlib.Path("expected.json").write_text(json.dumps(expected))
    return stored_format


def main():
    with tempfile.TemporaryDirectory() as folder:
        import tensorflow  # noqa: F401  (before RLlib, for tf2)

        with local_ray():
            import ray

            os.chdir(folder)
            python = f"3.{sys.version_info.minor}"
            name = f"format-{write_all()}-ray-{ray.__version__}-python-{python}.tar.xz"
        with tarfile.open(HERE / name, "x:xz") as archive:
            for path in sorted(os.listdir()):
                archive.add(path)


if __name__ == "__main__":
    main()
