import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tensorflow.python.framework import kernels

import tf_action_dists as tfad
from tests.distributions.cases import CASES, Case
from tests.modes import run, with_gradient

CLIPPED = Case("clipped", tfad.distribution_for(spaces.Box(0, 1, (2,))), 4, None, None)
every_case = pytest.mark.parametrize("case", [*CASES, CLIPPED], ids=lambda case: case.name)
kernels_of = functools.cache(kernels.get_registered_kernels_for_op)


def act_and_learn(case, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        d = case.make(x)
        loss = d.logp(d.sample()) + d.entropy() + d.kl(d)
    gradient = tape.gradient(loss, x, unconnected_gradients="zero")
    return (loss, tf.convert_to_tensor(gradient)), d.sampled_action_logp(), d.deterministic_sample()


def ops_without_gpu_kernel(build):
    with tf.Graph().as_default() as graph:
        build()

    def fits(kernel, op):
        return kernel.device_type in ("GPU", "DEFAULT") and all(
            op.node_def.attr[c.name].type in c.allowed_values.list.type
            for c in kernel.constraint
            if op.node_def.attr[c.name].WhichOneof("value") == "type"
        )

    return {
        (op.type, *(t.dtype.name for t in op.inputs))
        for op in graph.get_operations()
        if not any(fits(k, op) for k in kernels_of(op.type).kernel)
    }


needs_cuda_build = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels"
)


@needs_cuda_build
@every_case
def test_every_op_has_a_gpu_kernel(case):
    assert not ops_without_gpu_kernel(
        lambda: act_and_learn(case, tf.compat.v1.placeholder(tf.float32, [None, case.width]))
    )


@needs_cuda_build
def test_the_registry_check_catches_the_cpu_only_gamma_sampler():
    assert [op[0] for op in ops_without_gpu_kernel(lambda: tf.random.gamma([2], 1.0))] == [
        "RandomGamma"
    ]


def test_act_and_learn_compile_together():
    """`test_conformance` does this for the other cases."""
    case = CLIPPED
    (value, gradient), *_ = run("xla", lambda x: act_and_learn(case, x), case.inputs(4))
    assert np.isfinite(value).all() and np.isfinite(gradient).all()


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="no GPU")
@every_case
def test_gpu_agrees_with_cpu(case):
    x, results = case.inputs(64), []
    action = case.make(x, seed=0).sample()
    for device in ("/cpu:0", "/gpu:0"):
        with tf.device(device):
            results.append(with_gradient(lambda x: case.make(x).logp(action), tf.identity(x)))
    for cpu, gpu in zip(*results, strict=True):
        np.testing.assert_allclose(cpu, gpu, rtol=1e-4, atol=1e-4)
