import contextlib
import os
import pathlib
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests import haste, repeats
from tf_action_dists._cli.local_ray import local_ray, loopback_environment

ROOT = pathlib.Path(__file__).parents[1]

# Every process that the tests start inherits this, so no Ray looks beyond 127.0.0.1.
_home = tempfile.TemporaryDirectory()
os.environ.update(loopback_environment(_home.name), TF_CPP_MIN_LOG_LEVEL="3")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

haste.collect_less_often()

# RLlib switches TensorFlow's v2 behaviour off if it is the first to import it. The suite runs
# with TensorFlow first; test_processes.py runs part of it again the other way round.
if os.environ.get("TFAD_TEST_RLLIB_FIRST"):
    import ray.rllib  # noqa: F401
else:
    import tensorflow  # noqa: F401
haste.skip_op_stacks()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if repeats.is_repeat(item.name) and not repeats.ARE_WANTED:
            item.add_marker(pytest.mark.skip(reason="a repeat: set TFAD_TEST_REPEATS=1"))
    # Tests that start processes are long. Run last, they would leave one worker idle.
    items.sort(
        key=lambda item: (
            item.path.name not in ("test_processes.py", "test_cli.py")
            or item.path.parent != ROOT / "tests"
        )
    )


@pytest.fixture(scope="session")
def ray_started():
    from tf_action_dists._rllib.fast import program

    # Most runs here are too short to repay compiling. Set the variable to 0 to compile in them all.
    program.CALLS_BEFORE_COMPILING = int(os.environ.get("TFAD_TEST_COMPILE_AFTER", 10_000))
    with local_ray(num_cpus=2):
        yield


@pytest.fixture
def command(ray_started, monkeypatch, capfd, tmp_path):
    """Runs the command in this process and its Ray, which spares each run half a minute."""
    import tensorflow as tf

    from tf_action_dists._cli import main, run

    def call(*arguments, code=0):
        capfd.readouterr()
        found, done = main.main(list(map(str, arguments))), capfd.readouterr()
        assert found == code, done.out + done.err
        return done

    monkeypatch.setattr(run, "local_ray", contextlib.nullcontext)
    monkeypatch.chdir(tmp_path)
    yield call
    tf.random.set_seed(None)
