import contextlib
import gc
import os
import pathlib
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests import haste
from tests.startup import sitecustomize  # noqa: F401  (This process began without it.)
from tf_action_dists._cli.local_ray import local_ray, loopback_environment

ROOT = pathlib.Path(__file__).parents[1]
_MATHEMATICS = ("distributions", "exploration", "heads", "q_learning")

# Every process that the tests start inherits this, so no Ray looks beyond 127.0.0.1.
_home = tempfile.TemporaryDirectory()
os.environ.update(loopback_environment(_home.name), TF_CPP_MIN_LOG_LEVEL="3")
_paths = str(ROOT), str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))

haste.before_imports()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """RLlib switches TensorFlow's v2 behaviour off if it is the first to import it.

    The suite runs with TensorFlow first, and test_processes.py checks the other order. The process
    that only deals out the tests needs neither.
    """
    if not config.getoption("numprocesses"):
        import tensorflow  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share traced kernels go to one worker."""
    for item in items:
        if item.path.parent.name in _MATHEMATICS:
            item.add_marker(pytest.mark.xdist_group("mathematics"))
    # Tests that start processes are long. Run last, they would leave one worker idle.
    items.sort(
        key=lambda item: item.path.name not in ("test_processes.py", "test_cli.py", "test_games.py")
    )
    haste.after_imports()


@pytest.fixture(autouse=True, scope="module")
def _forget_kernels(request):
    """These tests trace the kernels of hundreds of families, which would all be kept."""
    yield
    if request.path.parent.name in _MATHEMATICS:
        from tf_action_dists._heads import batch

        for each in (x for x in gc.get_objects() if type(x) is batch.Kernels):
            each.traces._known.clear()
        gc.collect()


@pytest.fixture(autouse=True)
def _grappler(request):
    """Rewriting a policy's graph takes longer than these short runs do.

    It stays on for the mathematics, where it can change a result, and where compiling is tested.
    """
    path = request.path
    is_spared = path.parent.name in ("command", "rllib", "stored") and "compiling" not in path.name
    with haste.without_grappler() if is_spared else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def ray_started():
    from tf_action_dists._calls import program

    # Most runs here are too short to repay compiling. Set the variable to 0 to compile in them all.
    program.CALLS_BEFORE_COMPILING = int(os.environ.get("TFAD_TEST_COMPILE_AFTER", 10_000))
    with local_ray(num_cpus=2):
        yield


@pytest.fixture
def untraced_kernels(monkeypatch):
    """Eager heads run op by op. That is quicker for a call or two, and leaves no cached kernel."""
    from tf_action_dists._heads.batch import Batch

    monkeypatch.setattr(Batch, "run", lambda self, job, *args: job(self, *args))


@pytest.fixture
def op_by_op():
    """No function is traced."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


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
