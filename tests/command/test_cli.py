import os
import re
import subprocess
import sys
import textwrap
from signal import SIGINT, SIGTERM

import gymnasium as gym
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy import stats

import tf_action_dists as tfad
from tests.command.runs import QUICK, rows_of, weights_in
from tests.demonstrations.files import demo_bytes, record
from tests.processes import environment, python
from tests.rllib.envs import Spoiled
from tf_action_dists._cli.arguments import parse
from tf_action_dists._cli.curve import Curve, point_at
from tf_action_dists._cli.main import main
from tf_action_dists._cli.report import baseline, report
from tf_action_dists._cli.selection import Average, merit
from tf_action_dists._cli.text import figure
from tf_action_dists._demonstrations.trajectory import Columns
from tf_action_dists.demonstrations import Scores

gym.register("Spoiled-v0", Spoiled, kwargs={"task": "Box", "at": 40, "spoils": None})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "Pendulum-v1", "--dist", "betta"], "Did you mean 'beta'.*squashed_gaussian"),
        (["train", "Pendulum-v1", "--algo", "pop"], "ppo, appo, impala, sac, dqn"),
        (["train", "Pendulum-v1", "--steps", "0"], "whole number"),
        (["train", "Pendulum-v1", "--steps", "1,5"], "whole number"),
        (["train", "Pendulum-v1", "--steps", "1.000"], "whole number"),
        (["train", "Pendulum-v1", "--steps", "1.25e1"], "whole number"),
        (["train", "Pendulun-v1", "--steps", "1e5", "--dist", "Squashed-Gaussian"], "Unknown env"),
        (["inspect", "a\x1b[2J\n\udcff.demo"], r"a\\x1b\[2J\\n\\udcff\.demo does not exist"),
        (["train", "Pendulun-v1"], "Did you mean 'Pendulum-v1'"),
        (["inspect", "missing.demo"], "does not exist"),
        (["inspect", "mujoco/hopper/expert-v9"], "minari download mujoco/hopper/expert-v9"),
        (["train"], "name an ENV"),
        (["train", "Taxi-v3", "--maks", "m"], "Did you mean '--mask'.*--resume"),
        (["train", "Taxi-v3", "--set", "gamma"], "expected KEY=VALUE"),
        (["train", "Taxi-v3", "--dist", "a=beta,b=ordinl"], "Did you mean 'ordinal'"),
        (["train", "--resume", "a", "--init-from", "b"], "not allowed with"),
        (["train", "--resume", "taxi"], "taxi does not exist"),
        (["evaluate", "."], "neither a checkpoint nor a run's folder"),
        (["export", ".", "--format", "onx"], "savedmodel, tflite, onnx"),
        (["evalute", "."], "train.*evaluate.*export"),
        (["clone", __file__], r"not a \.demo"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(arguments))
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        ("--set", "lr=1e-3", [("lr", 0.001)]),
        ("--set", " use-gae = False", [("use_gae", False)]),
        ("--set", "a=true", [("a", True)]),
        ("--set", "a=inf", [("a", np.inf)]),
        ("--set", "a=relu", [("a", "relu")]),
        ("--set", "a=64,64", [("a", [64, 64])]),
        ("--set", "a={b:[1e-2,null]}", [("a", {"b": [0.01, None]})]),
        ("--dist", "Beta", "beta"),
        ("--dist", "beta, ordinal", ["beta", "ordinal"]),
        ("--dist", "a/0=beta,b=slate", {"a": {0: "beta"}, "b": "slate"}),
        ("--dist", '{"a": ["subset", {"k": 2}]}', {"a": ["subset", {"k": 2}]}),
        ("--dist", "{a:beta}", {"a": "beta"}),
    ],
)
def test_values_are_read_as_people_type_them(flag, text, value):
    assert getattr(parse(["train", "Env-v0", flag, text]), flag[2:]) == value


def test_a_figure_has_three_significant_digits():
    found = [figure(x) for x in (0.951, -0.00123, 9.996, -196.34, 12345.67, 0, 3e-7, np.nan)]
    assert found == ["0.951", "-0.00123", "10.00", "-196.3", "12345.7", "0.00", "3.00e-07", "nan"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "minari", None)
    assert main(["inspect", "mujoco/hopper/expert-v0"]) == 2
    assert 'pip install "tf-action-dists[minari]"' in capsys.readouterr().err


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "tf_action_dists", *map(str, arguments)],
        env={k: v for k, v in environment().items() if k != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def test_two_runs_at_once_survive_ctrl_c_and_sigterm(tmp_path):
    (tmp_path / "curve.png").write_text("from an earlier run")
    (tmp_path / "own.py").write_text(
        "import ray\nassert not ray._private.ray_constants.ENABLE_RAY_CLUSTER  # so 127.0.0.1 only"
    )
    train = ["train", "own:CartPole-v1", *QUICK, "--out", tmp_path]
    stops = {start(*train, cwd=tmp_path): n for n in (SIGINT, SIGTERM)}
    helpers = []
    for process, number in stops.items():
        shown = []
        for line in process.stderr:
            shown.append(line.strip())
            if "mean return" in line:
                break
        assert list(tmp_path.glob("checkpoint*/algorithm_state.pkl"))  # which SIGKILL would leave
        helpers += psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)  # as a terminal does, to Ray's processes too
        assert all("step" in line or "Loading" in line for line in filter(None, shown))
    for process, number in stops.items():
        out, err = process.communicate(timeout=120)
        assert process.returncode == 128 + number
        assert "(interrupted)" in out and "Traceback" not in err
    _, left = psutil.wait_procs(helpers, timeout=10)
    assert helpers and all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    for n in (2, 3):
        best, last = (weights_in(tmp_path / f"{p}checkpoint-{n}") for p in ("best-", ""))
        assert np.isfinite([best, last]).all()
        assert Image.open(tmp_path / f"curve-{n}.png").format == "PNG"
    assert (tmp_path / "curve.png").read_text() == "from an earlier run"


@pytest.mark.parametrize("spoils", ["a reward", "an error"])
def test_failures_name_the_cause_and_keep_sound_weights(spoils, command, tmp_path):
    env = ["Spoiled-v0", "--set", f"env_config.spoils={spoils}"]
    err = command("train", *env, *QUICK, "--episodes", 0, "--out", "a", code=1).err
    if spoils == "a reward":
        assert "stopped, because a reward is NaN" in err and "Traceback" not in err
    else:
        assert "Traceback" in err and "error: 3 is not in list" in err
        assert "3 is not in list" in (tmp_path / "a/log.txt").read_text()
    assert str(tmp_path / "a/checkpoint") in err and len(rows_of("a/progress.csv")) == 2
    assert np.isfinite(weights_in("a/checkpoint")).all() and not os.path.exists("a/best-checkpoint")


@pytest.mark.parametrize(
    ("means", "collapsed"),
    [([15, 200, 11], True), ([15, 200, 120], False), ([15, 18, 14], False), ([15, 5, 2], False)],
)
def test_a_collapse_is_told_from_noise(means, collapsed):
    curve, noise = Curve(), np.random.default_rng(0).normal(0, 10, 32)
    for mean in means:
        curve.add(point_at(0, mean + noise))
    assert curve.has_collapsed == collapsed


def test_a_full_disk_is_named_and_spares_the_earlier_file(tmp_path):
    (path := tmp_path / "a.demo").write_text("earlier")
    code = """
        import resource, sys
        from tf_action_dists.demonstrations import record_demonstrations
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        record_demonstrations("Pendulum-v1", lambda obs: [0.0], sys.argv[1])
    """
    done = python("-B", "-c", textwrap.dedent(code), path, check=False)
    assert done.stderr.endswith(f"File too large: '{path}'\n")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.fixture
def demo(tmp_path):
    """Each action follows from the observation of the record before."""
    obs = np.random.default_rng(0).uniform(-1, 1, 401)
    records = [
        record([[x]], [0.8 * before], [1 + (before > 0)], reward=0.5, mask=[True, False, False])
        for x, before in zip(obs, [0, *obs[:-1]], strict=True)
    ]
    records[9] = record([[obs[9]]], [0], [0], reward=0.5)  # a masked action, as a human may take
    (path := tmp_path / "é $x^$.demo").write_bytes(demo_bytes(records, continuous=1, branches=[3]))
    return path


def test_inspect(demo, capsys):
    assert main(["inspect", str(demo)]) == 0
    out = capsys.readouterr().out
    for fact in (
        "detected alignment: recorder",
        "1 continuous, branches (3,)",
        "1 unfinished",
        "sum 200",
        "a reward of 0.5 on episodes' first records",
        "1 take a forbidden action",
    ):
        assert fact in out


def test_a_few_missed_switches_do_not_make_a_blurred_clone_the_best():
    actions = np.r_[np.zeros(495), np.ones(5)]
    sharp, blurred = (stats.norm(0, std).logpdf(actions) for std in (0.03, 0.3))
    assert sharp.mean() < blurred.mean() and merit(sharp) > merit(blurred)
    assert merit(np.array([-9.0, 1.0])) == -4


def test_a_clones_average_damps_noise_and_soon_forgets_the_start():
    average = Average()
    means = [average({"w": np.float32([(t > 0) + (-1) ** t])})["w"][0] for t in range(100)]
    assert means[0] == 1 and np.abs(np.subtract(means[40:], 1)).max() < 0.06
    average = Average()
    assert [average({"w": np.float32(t > 0)})["w"] for t in range(5)][-1] > 0.95


def test_a_nearly_constant_column_gains_a_clone_nothing():
    rng, spec = np.random.default_rng(0), tfad.ActionSpec(2, ())
    actions = np.c_[rng.uniform(-1, 1, 400), np.arange(400) % 50 == 0]
    none = np.zeros((400, 0), int)
    steps = Columns([], *np.zeros((3, 400)), actions, none, none > 0)

    def said(greedy, std):
        parts = stats.norm(greedy, [std, 0.002]).logpdf(actions).clip(-9)
        scores = Scores(parts.sum(1), tfad.LogProbsTuple(parts, none), tfad.ActionTuple(greedy))
        assert (scores.logp - baseline(spec, steps, steps).logp).mean() > 3
        return report(spec, steps, steps, scores)

    bad, good = said(np.tile([0.4, 0], (400, 1)), 0.7), said(actions * [1, 0], 0.2)
    assert "worse than the baseline's" in bad and "Gain" not in bad
    gain = np.log(actions[:, 0].std() / 0.2) + 0.5
    assert f"Gain: {gain:.3f}" in good and "left out of the log-likelihood: continuous 1" in good


def test_clone_beats_its_baseline(demo, tmp_path, command):
    done = command("clone", demo, "--steps", 400, "--out", tmp_path / "out")
    assert "Of 400 steps, 1 take an action that their mask forbids" in done.err
    out = done.out
    rows = {
        label: (float(a), float(b))
        for label, a, b in re.findall(r"^(.+?) +(-?\d+\.\d+) +(-?\d+\.\d+)$", out, re.M)
    }
    ours, level = rows["log-likelihood per step"]
    assert level == pytest.approx(-0.65 - np.log(2), abs=0.15) and ours > level + 1.5
    assert rows["branch 0: accuracy"][0] > 0.9 and rows["continuous 0: RMS error"][0] < 0.1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "checkpoint",
        "curve.png",
        "log.txt",
    }
