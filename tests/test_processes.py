"""What depends on the state of a whole process: imports, Keras, and the manual's examples."""

import re
import runpy
import sys

import pytest
import tensorflow as tf

from tests import haste
from tests.conftest import ROOT
from tests.processes import script


def examples(*pages):
    """The blocks marked `python`. Those marked `py` are fragments."""
    text = "".join((ROOT / page).read_text() for page in pages)
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    return code if hasattr(AlgorithmConfig, "build_algo") else code.replace("build_algo", "build")


@pytest.mark.parametrize(
    "pages",
    [
        "reference/families how-to/choose-a-family how-to/dependent-actions how-to/explore",
        "how-to/train",
        "how-to/demonstrations",
    ],
)
def test_the_manuals_examples_run(pages, tmp_path, monkeypatch, ray_started):
    """Other tests run those of the README, the tutorial, own-loop.md and own-family.md."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    with haste.without_grappler():
        exec(examples(*(f"docs/{name}.md" for name in pages.split())), names)
    running = [
        x for x in names.values() if hasattr(x, "env_runner_group") and not isinstance(x, type)
    ]
    for algo in running:
        algo.stop()
    tf.random.set_seed(None)
    assert running or "head" in names


def test_the_tutorial_works_as_written(command, tmp_path, monkeypatch):
    """It trains for fewer steps than the tutorial does."""
    text = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "stall.py").write_text(re.search(r'"stall.py"\n(.*?)```', text, re.DOTALL)[1])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    lines = re.findall(r"^tf-action-dists (.*)", text.replace("60000", "4000"), re.MULTILINE)
    trained, evaluated, exported = (command(*line.split()).out for line in lines)
    assert "run" in trained and "100" in evaluated and "in_stock" in exported
    exec(examples("docs/tutorial.md"), names := {})
    assert names["env"].action_space.contains(names["action"])


def test_imports_stay_light_and_a_head_needs_no_ray_and_changes_nothing():
    before = """
import os, pickle, sys
import tf_action_dists as tfad, tf_action_dists.demonstrations, tf_action_dists._cli.main
tfad.ActionSpec(1, (2,)).to_space()
assert not {"ray", "tensorflow"} & set(sys.modules)
import tensorflow as tf
def state():
    return dict(os.environ), tf.executing_eagerly(), tf.keras.layers.Layer, sys.meta_path[:]
before = state()
"""
    after = """
tfad.EpsilonGreedy(0.5)(pickle.loads(pickle.dumps(head))(tf.zeros([1, head.width])))
from examples.keras_loop import train
returns = train(updates=8)
assert sum(returns[-20:]) > 1.5 * sum(returns[:20])
print("ray" in sys.modules, state() == before, end=" ")
for name in tfad.__all__:
    getattr(tfad, name)
tfad.register(), tfad.register()
print(sys.modules["ray"].is_initialized(), tf.executing_eagerly())
"""
    code = before + examples("docs/how-to/own-loop.md") + after
    assert script(code).splitlines()[-1] == "False True False True"


def test_the_readmes_example_trains_with_remote_runners(ray_started):
    exec(examples("README.md"), names := {})
    algo = names["algo"]
    assert algo.env_runner_group.num_healthy_remote_workers() == 2
    algo.stop()
    assert algo._counters["num_env_steps_trained"] == 4000


def test_a_process_that_loaded_keras_3_is_saved_or_told(tmp_path):
    """It also imports RLlib first, which switches eager mode and v2 control flow off."""
    code = """
        from ray.rllib.algorithms.dqn import DQNConfig
        from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
        import keras, pathlib, pytest, sys, tensorflow as tf
        import tf_action_dists as tfad
        from tests.rllib.training import built, small_config

        from tests.distributions import test_conformance as contract
        import tests.haste; tests.haste.after_imports()

        class Early(FullyConnectedNetwork):
            def __init__(self, *args):
                super().__init__(*args)
                self.extra = keras.layers.Dense(1)

        noisy = small_config("DQN", task="Discrete").training(noisy=True)
        lstm = small_config("PPO", task="Box").training(model={"use_lstm": True})
        for config in (noisy, lstm):
            with built(tfad.configure(config)) as algo:
                algo.train()
                assert algo.get_weights()["default_policy"]
                path = pathlib.Path(sys.argv[1], type(algo).__name__)
                tfad.export_policy(algo.get_policy(), path, format="tflite")  # with eager mode off
        for case in contract.SOME:
            contract.test_a_graph_takes_nan_zero_padding_no_rows_and_actions_of_unknown_shape(case)
            contract.test_graph_draw_is_shared_between_cond_branches(case)
        if keras.__version__.startswith("3"):
            config = small_config("PPO", task="Box").training(model={"custom_model": Early})
            with pytest.raises(RuntimeError, match="Dense from Keras 3.*TF_USE_LEGACY_KERAS=1"):
                built(tfad.configure(config)).__enter__()
        tf.constant(0)
        with pytest.raises(RuntimeError, match="Import tensorflow before ray"):
            tfad.configure(DQNConfig().framework("tf2"))
        print("finished")
    """
    assert "finished" in script(code, tmp_path)


def test_the_speed_benchmark_runs_and_never_falls_back_to_the_cpu(tmp_path, monkeypatch, capsys):
    def benchmark(*more):
        arguments = ["--cases", "multi_ragged", "--modes", "graph", "--rounds", "1", *more]
        monkeypatch.setattr(sys, "argv", ["speed.py", *arguments, "--out", str(tmp_path)])
        runpy.run_path(str(ROOT / "benchmarks/speed.py"), run_name="__main__")

    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(
        tf.config, "set_visible_devices", lambda *_: None
    )  # It is too late for that.
    benchmark()
    assert "| multi_ragged | graph | learn | 4096 |" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"speed.json", "speed.png"}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [])
    with pytest.raises(SystemExit, match="sees no GPU"):
        benchmark("--device", "gpu")
