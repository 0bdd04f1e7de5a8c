"""The commands on envs with several agents, and on a cluster."""

import re
import socket

import numpy as np
from PIL import Image
from scipy import stats

import tf_action_dists as tfad
from tests.command.runs import QUICK, rows_of, state_in
from tests.processes import script
from tests.rllib.games import Whisper
from tests.runtimes import opened
from tf_action_dists._cli import games
from tf_action_dists._cli.chance import Chance
from tf_action_dists._cli.episodes import Terms
from tf_action_dists._cli.evaluate import FIRST_SEED
from tf_action_dists._cli.lineup import Lineup
from tf_action_dists._rllib.envs import make_env

NIM = ["tests.rllib.games.Nim", "--mask", "action_mask", *QUICK, "--set", "fcnet_hiddens=[16]"]


def test_a_game_is_learned_by_self_play_and_judged_against_others(command, tmp_path):
    """Nim raises at an illegal move."""
    done = command("train", *NIM, "--steps", 256, "--episodes", 8, "--out", "nim")
    assert "so this is self-play" in done.out
    assert re.search(r"Mean return \S+ against random play after 256", done.out)
    assert re.search(r"against random play \S+, earlier selves", done.err)
    command("train", "--resume", "nim", "--steps", 128, "--episodes", 8)
    assert len(state_in("nim/checkpoint")["worker"]["tfad_pool"].selves) == 3
    assert all({"mean_return", "against_selves"} < set(x) for x in rows_of("nim/progress.csv"))

    out = command(
        "evaluate", "nim", "--against", "random", "--episodes", 40, "--video", "a.gif"
    ).out
    assert out.startswith("Mean return")
    wins, low, high, losses = map(
        int, re.search(r"Wins (\d+) \(.*?, (\d+)% to (\d+)%\), draws 0.*losses (\d+)", out).groups()
    )
    interval = stats.binomtest(wins, 40).proportion_ci(method="wilson")
    assert (wins + losses, low, high) == (40, *np.rint(100 * np.array(interval)))
    assert abs(float(out.split()[2]) - (wins - losses) / 40) < 1e-3
    assert Image.open("a.gif").n_frames > 1

    # A run against itself wins in one seat what it loses in the other.
    env = make_env({"env": NIM[0], "env_config": {"sticks": (9, 10)}, "remote_worker_envs": False})
    run = Lineup(tmp_path / "nim/checkpoint")
    env, terms = run.fitted(env), Terms(60, 0)
    chance = Chance(env, run, 0).player("first")
    moves = [chance({"action_mask": np.float32([1, 0, 1])}, 0.0) for _ in range(400)]
    assert set(moves) == {0, 2}
    assert stats.binomtest(moves.count(0), 400).pvalue > 0.01
    run.player = lambda agent, explore: lambda obs, reward: 0  # Nine moves of one stick each.
    drawn = games.against(env, run, run, terms)
    assert "first move was drawn" in str(drawn)
    assert set(drawn.lengths) == {5, 6, 7, 8, 9}
    del run.player
    env = run.fitted(make_env({"env": NIM[0], "env_config": {}, "remote_worker_envs": False}))
    returns = games.against(env, run, run, terms).returns
    assert (returns[::2] == -returns[1::2]).all()

    other = "evaluate", "nim", "--env", "tests.rllib.games.Whisper", "--against", "random"
    assert "The policy for 'left' acts in Discrete(3)" in command(*other, code=2).err


def test_each_policy_of_a_team_is_trained_reported_exported_and_inherited(command, tmp_path):
    team = "tests.rllib.games.Whisper", "--policies", "separate", *QUICK, "--steps", 128
    done = command("train", *team, "--set", "central_critic=true", "--out", "team")
    assert "self-play" not in done.out
    assert {"mean_return/left", "entropy/right/action"} < set(rows_of("team/progress.csv")[0])

    env, returns = Whisper(), np.zeros((10, 2))
    for episode in returns:  # Its rewards follow from its own generator alone.
        env.reset(seed=FIRST_SEED)
        episode += np.sum([list(env.step({})[1].values()) for _ in range(4)], 0)
    out = command("evaluate", "team").out
    found = re.findall(r"[Mm]ean return (\S+)", out)
    assert np.allclose(np.float64(found), [returns.sum(1).mean(), *returns.mean(0)], atol=0.01)
    assert "Policy right: mean" in out

    assert "Name one of: left, right" in command("export", "team", code=2).err
    command("export", "team", "--policy", "right", "--out", "right.tflite")
    right, rows = tfad.load_policy("team", policy_id="right"), np.linspace(-1, 1, 9, dtype="f")
    exported = opened("tflite", tmp_path / "right.tflite")(observation=rows[:, None])["action"]
    assert exported.tolist() == [right(x[None]) for x in rows]

    assert (
        "--policies conflicts"
        in command("train", "--resume", "team", "--policies", "shared", code=2).err
    )
    still = "--set", "lr=1e-12", "--episodes", 0
    command("train", "--init-from", "team", *QUICK, "--steps", 128, *still, "--out", "heir")
    ours, theirs = (tfad.load_policy(x, policy_id="right")._policy for x in ("heir", "team"))
    for name, x in theirs.get_weights().items():
        assert "moments" in name or np.allclose(ours.get_weights()[name], x, atol=1e-6)


def test_an_address_without_a_cluster_is_refused_at_once(command, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        done = command("train", "CartPole-v1", "--ray-address", address, code=2)
    assert f"No Ray cluster answers at {address}" in done.err
    assert "HOST:PORT" in command("train", "CartPole-v1", "--ray-address", "ray://x:1", code=2).err


def test_a_run_on_two_nodes_outlives_one_of_them(tmp_path):
    code = """
        import pathlib, signal, subprocess, sys, time
        import ray
        from ray.cluster_utils import Cluster

        small = {"num_cpus": 1, "object_store_memory": 2**27}
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        head = {**small, "include_dashboard": False, "_system_config": quick}
        cluster = Cluster(True, head_node_args=head)
        ray.init(cluster.address, log_to_driver=False)  # Later, it might join through the second.
        second = cluster.add_node(**small)
        journal = pathlib.Path("run/progress.jsonl")
        command = "-m", "tf_action_dists", "train", *sys.argv[1:], "--ray-address", cluster.address

        def wait_for(rows):
            for _ in range(3000):
                assert run.poll() is None
                if (found := journal.exists() and journal.read_text().count("\\n")) >= rows:
                    return found
                time.sleep(0.1)
            raise TimeoutError

        with subprocess.Popen([sys.executable, *command]) as run:
            try:
                wait_for(1)
                print("free", ray.available_resources().get("CPU", 0), flush=True)
                cluster.remove_node(second, allow_graceful=False)
                while sum(node["Alive"] for node in ray.nodes()) > 1:
                    time.sleep(0.1)
                wait_for(wait_for(1) + 4)
            finally:
                run.send_signal(signal.SIGTERM)
        print("code", run.returncode, "alive", sum(node["Alive"] for node in ray.nodes()))
        ray.shutdown()
        cluster.shutdown()
    """
    out = script(code, *NIM, "--steps", "1e6", "--episodes", 0, "--out", "run", cwd=tmp_path)
    assert "Sampling with 2 runners, in a cluster of 2." in out
    assert re.search(r"free 0\n.*Mean return.*code 143 alive 1", out, re.DOTALL), out
    steps = [row["steps"] for row in rows_of(tmp_path / "run/progress.csv")]
    assert len(steps) >= 5
    assert (np.diff(steps) > 0).all()
