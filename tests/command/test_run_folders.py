"""What a run keeps, whatever happens to it."""

import os
import pathlib
import shutil
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from tests.command.runs import QUICK, rows_of, state_in, weights_in
from tests.rllib.envs import Bandit
from tf_action_dists import _files, _runs
from tf_action_dists._cli import progress
from tf_action_dists._cli.outputs import Outputs
from tf_action_dists._cli.record import Record
from tf_action_dists._rllib import runner_failures


class Saver:
    """What a run's files need of an algorithm."""

    def __init__(self, iteration):
        self.text = str(iteration)

    def save_checkpoint(self, folder):
        for name in (_runs.ALGORITHM_FILE, f"policies/p/{_runs.POLICY_FILE}"):
            pathlib.Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(folder, name).write_text(self.text)


def test_a_kill_at_any_move_leaves_one_whole_iteration(tmp_path, monkeypatch):
    """A copy of the folder before each move, and after it, is what `kill -9` would leave."""
    outputs, copies, replace = Outputs(tmp_path / "run", ""), [], os.replace
    outputs.save(Saver(1))
    (outputs.checkpoint / "notes.txt").write_text("mine")

    def watched(*paths):
        for step in (lambda: replace(*paths), lambda: None):
            copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))
            step()

    with monkeypatch.context() as patch:
        patch.setattr(_files.os, "replace", watched)
        outputs.save(Saver(2))
    seen = []
    for folder in copies:
        found = _runs.find_checkpoint(folder, best=False)
        assert found == _runs.find_checkpoint(folder / "checkpoint")
        (iteration,) = {file.read_text() for file in found.rglob("*.pkl")}
        seen.append(iteration)
        with Outputs(folder, "", _runs.suffix_of(found)).held():  # as --resume does
            pass
        assert sorted(os.listdir(folder)) == ["checkpoint", "log.txt"]
        texts = [file.read_text() for file in (folder / "checkpoint").rglob("*.*")]
        assert sorted(texts) == [iteration, iteration, "mine"]
    assert seen == sorted(seen) and set(seen) == {"1", "2"}


def test_an_iteration_writes_as_much_after_thousands_and_a_killed_run_keeps_its_curve(tmp_path):
    outputs, record = Outputs(tmp_path, ""), Record(rows=[{"steps": t} for t in range(3000)])
    files = progress.Progress(record.rows, outputs.journal, outputs.table, outputs.events)
    inodes = []
    for row in ({"steps": 3000}, {"steps": 3001}, {"steps": 3002, "new": 0.5}, {"steps": 3003}):
        record.rows.append(row)
        outputs.save(Saver(0), record)
        files.add(row)
        inodes.append([file.stat().st_ino for file in (outputs.journal, outputs.table)])
        assert (outputs.checkpoint / "run.json").stat().st_size < 200
    files.close()
    assert inodes[0] == inodes[1] and inodes[2] == inodes[3]  # Neither file was rewritten.
    with outputs.journal.open("a") as journal:
        journal.write('{"steps": 3004}\n{"ste')
    assert Record.read(outputs.checkpoint).rows == rows_of(outputs.table) == record.rows

    record.write_history(outputs.checkpoint)
    alone = shutil.copytree(outputs.checkpoint, tmp_path / "elsewhere/checkpoint")
    assert Record.read(alone).rows == record.rows


class Fading(Bandit):
    """The best action is 1. Outside a seeded test, an env pays a little less at every step."""

    def __init__(self, length=4):
        super().__init__({"space": spaces.Box(-1, 1, (1,)), "length": length})
        self.age, self.is_tested = 0, False

    def reset(self, *, seed=None, options=None):
        self.is_tested = (seed or 0) >= 10**6
        return super().reset(seed=seed)

    def reward(self, action):
        self.age += 1 / 40
        return float(action[0]) - (0 if self.is_tested else self.age)


gym.register("Fading-v0", Fading)


def test_the_best_is_best_at_what_evaluate_measures_and_an_idle_resume_leaves_it(command):
    train = ["train", "Fading-v0", *QUICK, "--set", "gamma=0", "--episodes", 1, "--steps", 512]
    train += ["--set", "num_envs_per_env_runner=2", "--set", "lr=0.002"]
    out, rows = command(*train, "--out", "a").out, rows_of("a/progress.csv")
    returns, greedy = ([row[key] for row in rows] for key in ("mean_return", "greedy_return"))
    assert np.argmax(returns) == 0 < np.argmax(greedy)
    assert state_in("a/best-checkpoint")["training_iteration"] == np.argmax(greedy) + 1
    score = command("evaluate", "a").out.split()[2]
    assert float(score) == pytest.approx(max(greedy), rel=5e-3)
    assert f"best greedy return was {score[:3]}" in out

    best = weights_in("a/best-checkpoint")
    out = command("train", "--resume", "a", "--steps", 128, "--set", "env_config.length=99").out
    assert out.startswith("No episode ended") and (weights_in("a/best-checkpoint") == best).all()
    assert "mean_return" not in rows_of("a/progress.csv")[-1]

    # The earlier run's best competes in a run that is resumed into another folder.
    still = ["--set", "env_config.length=4", "--set", "lr=0"]
    command("train", "--resume", "a", "--steps", 128, *still, "--episodes", 1, "--out", "b")
    scores = [float(command("evaluate", run).out.split()[2]) for run in ("b", "b/checkpoint")]
    assert scores[0] >= max(scores[1], float(score))


class Broken(Bandit):
    """In a remote runner it notes its home and that of Ray's own processes, and never resets."""

    def __init__(self, driver=None, notes=None):
        super().__init__({"task": "Discrete"})
        self.driver, self.notes = driver, notes

    def reset(self, **kwargs):
        if os.getpid() == self.driver:
            return super().reset(**kwargs)
        homes = [pathlib.Path.home(), psutil.Process().parent().environ()["HOME"]]
        pathlib.Path(self.notes).write_text("\n".join(map(str, homes)))
        raise ConnectionError("the simulator has no licence")


gym.register("Broken-v0", Broken)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads another process's environment")
def test_a_runners_env_has_the_users_home_and_ends_the_run_if_it_keeps_failing(
    command, monkeypatch, tmp_path
):
    monkeypatch.setattr(runner_failures, "MOST_RESTARTS", 1)
    env = [f"driver={os.getpid()}", f"notes={tmp_path / 'notes'}"]
    env = [word for pair in env for word in ("--set", f"env_config.{pair}")]
    done = command("train", f"{__name__}:Broken-v0", "--env-runners", 1, *env, "--out", "a", code=1)
    for text in (done.err, pathlib.Path("a/log.txt").read_text()):
        assert "in reset" in text and "ConnectionError: the simulator has no licence" in text
    own, rays = map(pathlib.Path, (tmp_path / "notes").read_text().splitlines())
    assert own == pathlib.Path.home() != rays and (rays / "ray_bootstrap_config.yaml").exists()
