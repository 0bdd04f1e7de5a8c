"""`train --demonstrations`, from a table."""

import pathlib

import pandas as pd
from numpy.testing import assert_allclose

from tests.command.runs import QUICK, rows_of

COLUMNS = "--observations", "place,speed", "--actions", "push", "--episode-ids", "lap"


def test_a_log_guides_a_run_and_its_resumption(command):
    log = {"lap": [1, 2, 1], "place": -0.5, "speed": [0, 0.01, 0.02], "push": 2, "reward": -1}
    pd.DataFrame(log).to_csv("log.csv", sep=";", decimal=",")
    train = "train", "MountainCar-v0", *QUICK, "--episodes", 0, "--out", "run"
    assert "need --demonstrations" in command(*train, *COLUMNS, code=2).err
    done = command(*train, "--demonstrations", "log.csv", *COLUMNS, "--steps", 512)
    assert "The demonstrations' mean return is -1.50" in done.out
    pathlib.Path("log.csv").rename("moved.csv")
    resume = "train", "--resume", "run", "--steps", 128, "--episodes", 0
    assert "log.csv does not exist" in command(*resume, code=2).err
    pathlib.Path("moved.csv").rename("log.csv")
    command(*resume)
    rows = rows_of("run/progress.csv")
    assert_allclose([row["demonstrations/weight"] for row in rows], [0.5, 0, 0, 0, 0], atol=0.01)
    assert rows[-1]["demonstrations/return"] == -1.5
    assert rows[1]["learner/cloning_loss"] < rows[0]["learner/cloning_loss"]
