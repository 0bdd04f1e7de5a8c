"""What depends on the state of a whole process: imports, Keras, and the manual's examples."""

import re

from tests import repeats
from tests.conftest import ROOT
from tests.processes import python, script


def examples(*pages):
    """The blocks marked `python`. Those marked `py` are fragments."""
    text = "".join((ROOT / page).read_text() for page in pages)
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    return code if hasattr(AlgorithmConfig, "build_algo") else code.replace("build_algo", "build")


def test_the_manuals_examples_run(tmp_path):
    """Other tests run the README's, and those of action-head.md and extending.md."""
    names = "distributions families dependent-actions hybrid-actions exploration rllib"
    names += " demonstrations learning"
    pages = [f"docs/{name}.md" for name in names.split()]
    assert script(examples(*pages) + "\nprint('finished')", cwd=tmp_path).endswith("finished\n")


def test_a_head_needs_no_ray_and_changes_nothing():
    before = """
import os, pickle, sys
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
print("ray" in sys.modules, state() == before)
"""
    code = before + examples("docs/action-head.md") + after
    assert script(code).splitlines()[-1] == "False True"


def test_the_readmes_example_trains_with_remote_runners(tmp_path):
    code = "import ray; ray.init(num_cpus=3, include_dashboard=False)\n" + examples("README.md")
    assert script(
        code + "\nprint('steps', algo._counters['num_env_steps_trained'])", cwd=tmp_path
    ).count("steps 4000")


def test_graph_mode_with_rllib_imported_first():
    tests = [
        f"tests/distributions/test_{name}.py" for name in ("conformance", "discrete", "continuous")
    ]
    selection = "graph and not (differences or unbiased or mpmath or whole_range or types)"
    if not repeats.ARE_WANTED:
        selection += " and not (nan_stays or empty_batch)"
    done = python(
        "-m",
        "pytest",
        "-n0",
        "-q",
        *tests,
        "-k",
        selection,
        cwd=ROOT,
        TFAD_TEST_RLLIB_FIRST="1",
    )
    assert re.search(r"\d{3} passed", done.stdout)


def test_light_imports_stay_light():
    code = """
        import sys
        import tf_action_dists as tfad, tf_action_dists.demonstrations, tf_action_dists._cli.main
        tfad.ActionSpec(1, (2,)).to_space()
        print(sorted({"ray", "tensorflow"} & set(sys.modules)))
        for name in tfad.__all__:
            getattr(tfad, name)
        tfad.register(), tfad.register()
        import ray, tensorflow
        print(ray.is_initialized(), tensorflow.executing_eagerly())
    """
    assert script(code).splitlines() == ["[]", "False True"]


def test_a_process_that_loaded_keras_3_is_saved_or_told(tmp_path):
    code = """
        from ray.rllib.algorithms.dqn import DQNConfig
        from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
        import keras, pathlib, pytest, sys, tensorflow as tf
        import tf_action_dists as tfad
        from tests.rllib.training import built, small_config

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


def test_the_speed_benchmark_runs_and_never_falls_back_to_the_cpu(tmp_path):
    arguments = [
        "benchmarks/speed.py",
        "--cases",
        "multi_ragged",
        "--modes",
        "graph",
        "--rounds",
        "1",
        "--out",
        tmp_path,
    ]
    assert "| multi_ragged | graph | learn | 4096 |" in python(*arguments, cwd=ROOT).stdout
    assert {path.name for path in tmp_path.iterdir()} == {"speed.json", "speed.png"}
    done = python(*arguments, "--device", "gpu", cwd=ROOT, check=False, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "sees no GPU" in done.stderr
