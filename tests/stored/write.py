"""Write an archive of real checkpoints and runs' folders, and what their policies do.

Run it from the repository's root with the release whose files are wanted first on the path:

    git archive COMMIT tf_action_dists | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release:. python tests/stored/write.py

It writes the cases of the newest format. RLlib's own pickles change between its versions and hold
Python's bytecode, so each archive is named after both.
"""

import contextlib
import json
import os
import pathlib
import sys
import tarfile
import tempfile

from tf_action_dists._cli.local_ray import local_ray

HERE = pathlib.Path(__file__).absolute().parent


def described(path, env):
    import tf_action_dists as tfad
    from tests.stored import behaviour

    policy = tfad.load_policy(path)._policy
    observations = [env.reset(seed=seed)[0] for seed in range(6)]
    found = behaviour.behaviour(policy, observations)
    entry = {"observations": behaviour.plain(observations), "behaviour": found}
    if policy.framework == "tf2" and hasattr(policy, "_q_loss"):
        entry["update"] = behaviour.update(policy, observations, found["actions"])
    return entry


def write_dataset(folder, env):
    import numpy as np
    from ray.rllib.offline.json_writer import JsonWriter
    from ray.rllib.policy.sample_batch import SampleBatch
    from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray

    obs = np.stack([env.observe() for _ in range(65)])
    batch = {
        "obs": obs[:-1],
        "new_obs": obs[1:],
        "actions": np.stack(
            [flatten_to_single_ndarray(env.action_space.sample()) for _ in obs[1:]]
        ),
        "rewards": obs[1:, 0],
        "terminateds": np.arange(64) == 63,
        "truncateds": np.zeros(64, bool),
        "eps_id": np.zeros(64, int),
    }
    JsonWriter(folder, compress_columns=[]).write(SampleBatch(batch))


def write_checkpoints():
    import numpy as np
    import tree

    from tests.rllib.training import built, first_update
    from tests.stored.format_2 import CASES, DATASETS, Noise, config_of

    rng = np.random.default_rng(0)

    def stirred(weights, spread):
        # Training this short leaves the outputs near zero, where all classes look alike.
        return tree.map_structure(
            lambda w: np.float32(w + rng.normal(0, spread, np.shape(w))), weights
        )

    for name in DATASETS:
        write_dataset(f"data/{name}", Noise(CASES[name][1]))
    for name, (_, env_config, training, _) in CASES.items():
        for framework in ("tf", "tf2"):
            with built(config_of(name, framework)) as algo:
                first_update(algo)
                if thread := getattr(algo, "_learner_thread", None):
                    thread.stopped = True
                    thread.join(5)
                policy, spread = algo.get_policy(), 0.02 if "model" in training else 0.5
                if hasattr(policy, "update_target"):  # so that the target network is another one
                    policy.set_weights(stirred(policy.get_weights(), spread))
                    policy.update_target(1.0)
                policy.set_weights(stirred(policy.get_weights(), spread))
                algo.save(os.path.abspath(path := f"{name}-{framework}"))
            yield path, described(path, Noise(env_config))


def write_runs():
    import gymnasium as gym
    import numpy as np

    from tests.stored.format_2 import RUNS
    from tf_action_dists._cli import main, run

    run.local_ray = contextlib.nullcontext
    obs = np.random.default_rng(0).uniform(-1, 1, (100, 3))
    np.savez("expert.npz", observations=obs, actions=obs[:, :1] - obs[:, 1:2])
    for name, command in RUNS.items():
        assert main.main([*command.split(), "--out", name]) == 0
        pathlib.Path(name, "log.txt").write_text("")  # It holds the paths of this machine.
        for events in pathlib.Path(name).glob("events/*"):
            events.rename(events.with_name("events.out.tfevents.0.host"))
        yield name, described(name, gym.make("Pendulum-v1"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        import tensorflow  # noqa: F401  (before RLlib, for tf2)

        with local_ray():
            import ray

            from tf_action_dists.migrate import FORMAT

            os.chdir(folder)
            expected = dict([*write_runs(), *write_checkpoints()])
            pathlib.Path("expected.json").write_text(json.dumps(expected))
            python = f"3.{sys.version_info.minor}"
            name = f"format-{FORMAT}-ray-{ray.__version__}-python-{python}.tar.xz"
        with tarfile.open(HERE / name, "x:xz") as archive:
            for path in sorted(os.listdir()):
                archive.add(path)


if __name__ == "__main__":
    main()
