import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.demonstrations.files import demo_bytes, record
from tests.processes import environment, python
from tf_action_dists._cli.main import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "Pendulum-v1", "--dist", "betta"], "Did you mean 'beta'.*squashed_gaussian"),
        (["train", "Pendulum-v1", "--algo", "pop"], "ppo, appo, impala, sac, dqn"),
        (["train", "Pendulum-v1", "--steps", "0"], "whole number"),
        (["train", "Pendulun-v1"], "Did you mean 'Pendulum-v1'"),
        (["inspect", "missing.demo"], "does not exist"),
        (["clone", __file__], r"not a \.demo"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(arguments))
    assert re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_leaves_a_checkpoint_and_a_curve(tmp_path):
    (tmp_path / "curve.png").write_text("from an earlier run")
    command = [sys.executable, "-m", "tf_action_dists", "train", "CartPole-v1", "--out", tmp_path]
    with subprocess.Popen(
        command,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        shown = []
        for line in process.stderr:
            shown.append(line.strip())
            if "mean return" in line:
                break
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does, to Ray's processes too
        out, err = process.communicate(timeout=120)
    assert process.returncode == 130 and "(interrupted)" in out and "Traceback" not in err
    assert all("step" in line or "Loading" in line for line in filter(None, shown))
    assert (tmp_path / "checkpoint-2" / "rllib_checkpoint.json").exists()
    assert Image.open(tmp_path / "curve-2.png").format == "PNG"
    assert (tmp_path / "curve.png").read_text() == "from an earlier run"


@pytest.fixture
def demo(tmp_path):
    """Each action follows from the observation of the record before."""
    obs = np.random.default_rng(0).uniform(-1, 1, 401)
    records = [
        record([[x]], [0.8 * before], [1 + (before > 0)], reward=0.5, mask=[True, False, False])
        for x, before in zip(obs, [0, *obs[:-1]], strict=True)
    ]
    (path := tmp_path / "é x.demo").write_bytes(demo_bytes(records, continuous=1, branches=[3]))
    return path


def test_inspect(demo, capsys):
    assert main(["inspect", str(demo)]) == 0
    out = capsys.readouterr().out
    for fact in (
        "detected alignment: recorder",
        "1 continuous, branches (3,)",
        "1 unfinished",
        "sum 200",
    ):
        assert fact in out


def test_clone_beats_its_baseline(demo, tmp_path):
    out = python(
        "-m", "tf_action_dists", "clone", demo, "--steps", 400, "--out", tmp_path / "out"
    ).stdout
    rows = {
        label: (float(a), float(b))
        for label, a, b in re.findall(r"^(.+?) +(-?\d+\.\d+) +(-?\d+\.\d+)$", out, re.M)
    }
    ours, baseline = rows["log-likelihood per step"]
    assert baseline == pytest.approx(-0.65 - np.log(2), abs=0.15) and ours > baseline + 1.5
    assert rows["branch 0: accuracy"][0] > 0.9 and rows["continuous 0: RMS error"][0] < 0.1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "checkpoint",
        "curve.png",
        "log.txt",
    }
