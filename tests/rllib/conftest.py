import pytest
import tensorflow as tf


@pytest.fixture(autouse=True)
def _ray(ray_started, untraced_kernels):
    yield
    tf.random.set_seed(None)  # RLlib sets it for the whole process


@pytest.fixture(params=["tf", "tf2"])
def framework(request):
    return request.param
