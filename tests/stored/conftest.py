import pathlib
import sys
import tarfile
import warnings

import pytest
import ray
import tensorflow as tf
from packaging.version import Version

import tf_action_dists as tfad


@pytest.fixture(scope="module")
def archive(request):
    """The newest one of the module's `FORMAT` that this Ray can read."""
    paths = pathlib.Path(__file__).parent.glob(f"format-{request.module.FORMAT}-*.xz")
    archives = {Version(path.name.split("-")[3]): path for path in paths}
    return archives[max(v for v in archives if v <= Version(ray.__version__))]


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(archive) as file:
        file.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        file.extractall(folder)
    return folder


@pytest.fixture
def opening(archive, unpacked, monkeypatch, ray_started, untraced_kernels):
    """Within the test, the archive's checkpoints open, and must not warn of other classes."""
    if not archive.name.endswith(f"python-3.{sys.version_info.minor}.tar.xz"):
        pytest.skip(f"RLlib pickled another Python's bytecode into {archive.name}")
    monkeypatch.chdir(unpacked)
    tfad.register()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The checkpoint")
        warnings.filterwarnings("ignore", ".*(behaviour log-prob|model_config)")
        yield
    tf.random.set_seed(None)
