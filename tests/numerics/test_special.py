import mpmath
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import special as sp

from tf_action_dists._numerics import special


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-6), (np.float64, 1e-12)])
def test_stirling_remainders(dtype, atol):
    grid = np.concatenate([np.geomspace(1e-7, 1e22, 60), np.linspace(0.1, 40, 60)]).astype(dtype)
    with mpmath.workdps(70):
        expected = [
            [
                mpmath.loggamma(a) - (a - 0.5) * mpmath.log(a) + a - mpmath.log(2 * mpmath.pi) / 2,
                a * (mpmath.digamma(a) - mpmath.log(a)),
                a * a * mpmath.polygamma(1, a) - a,
            ]
            for a in map(mpmath.mpf, grid.tolist())
        ]
    assert_allclose(
        np.transpose(special.stirling(tf.constant(grid))), np.array(expected, float), atol=atol
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_log_normal_cdf(dtype, tolerance):
    z = np.concatenate([np.linspace(-60, 10, 141), [-1e6]]).astype(dtype)
    assert_allclose(
        special.log_normal_cdf(tf.constant(z)),
        sp.log_ndtr(z.astype(float)),
        rtol=tolerance,
        atol=tolerance,
    )


def test_the_mixture_reproduces_the_tanh_slope():
    z = tf.constant(np.linspace(-40, 40, 4001)[:, None])
    expected = -2 * np.log(np.cosh(z))
    assert_allclose(special.tanh_log_slope(z), expected, atol=1e-12)
    assert_allclose(special.mean_tanh_log_slope(z, 0 * z), expected, atol=1e-6)
