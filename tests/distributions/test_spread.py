"""`initial_std`, and the Beta whose spread is an input of its own."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.modes import with_gradient
from tf_action_dists import ActionHead, distribution_for
from tf_action_dists._heads import HeadSpec, head_for

BOX = spaces.Box(np.float32([-2, -50]), np.float32([2, 50]))
LINE = spaces.Box(-np.inf, np.inf, (2,))


@pytest.mark.parametrize(
    ("space", "name", "units"),
    [
        *(
            (BOX, name, [2, 50])
            for name in ("squashed_gaussian", "truncated_gaussian", "beta", "mixture", "von_mises")
        ),
        (
            spaces.Box(np.float32([-50, -np.inf]), np.float32([50, np.inf])),
            "diag_gaussian",
            [50, 1],
        ),
        (LINE, "mixture", [1, 1]),
        (spaces.MultiDiscrete([101, 1000]), "ordinal", [50, 499.5]),
    ],
)
@pytest.mark.parametrize("std", [0.02, 0.4])
def test_initial_std_is_that_of_the_draws_at_inputs_of_zero(space, name, units, std):
    cls = distribution_for(space, name, initial_std=std)
    draws = cls(np.zeros((20_000, cls.required_model_output_shape(space)), "f"), seed=0).sample()
    assert_allclose(np.std(draws, 0), std * np.array(units), 0.02)


def test_each_leaf_has_its_own_initial_std():
    space = spaces.Tuple([LINE, LINE, spaces.Discrete(2)])
    head = ActionHead(space, [("auto", {"initial_std": 3.0}), None, None], initial_std=0.1)
    draws = head(np.zeros((20_000, head.width), "f")).sample()
    assert_allclose(np.std(draws[:2], (1, 2)), [3, 0.1], 0.03)


@pytest.mark.parametrize("std", [None, 0.002])
def test_a_betas_sum_depends_on_its_spread_inputs_alone(std):
    head = head_for(BOX, HeadSpec("beta", {"state_independent_std": True, "initial_std": std}))
    x, y = np.random.default_rng(0).normal(0, 0.3, (2, 5, 4)).astype("f")

    def oracle(x):
        logit, log_std = np.split(x.astype(float), 2, 1)
        excess = (std**-2 - 3 if std else 2 * np.log(2)) * np.exp(-2 * log_std)
        shapes = 1 + excess * special.expit([logit, -logit])
        return stats.beta(*shapes, BOX.low, BOX.high - BOX.low)

    draws, logp = map(np.asarray, head(x, seed=0).sample_logp())
    assert_allclose(logp, oracle(x).logpdf(np.float64(draws)).sum(1), atol=1e-5)
    assert_allclose(head(x).entropy(), oracle(x).entropy().sum(1), atol=1e-5)
    (a, b), (c, d) = oracle(x).args[:2], oracle(y).args[:2]
    logs = special.digamma([a, b]) - special.digamma(a + b)
    kl = special.betaln(c, d) - special.betaln(a, b) + (a - c) * logs[0] + (b - d) * logs[1]
    assert_allclose(head(x).kl(head(y)), kl.sum(1), 1e-5, 1e-5)
    gradient = with_gradient(lambda x: head(x).logp(draws), tf.constant(x))[1]
    for i, step in enumerate(1e-5 * np.eye(4)):
        rise = oracle(x + step).logpdf(np.float64(draws)) - oracle(x - step).logpdf(
            np.float64(draws)
        )
        assert_allclose(gradient[:, i], rise.sum(1) / 2e-5, 1e-3, 1e-2 if std else 1e-5)


def test_a_head_says_that_it_has_no_variable_for_a_spread():
    with pytest.raises(ValueError, match="holds no weights"):
        ActionHead(BOX, "beta", state_independent_std=True)
    with pytest.raises(TypeError, match="'initial_std' does not apply"):
        ActionHead(BOX, "discretized", initial_std=0.1)
    with pytest.raises(ValueError, match="initial_std must be finite and greater than 0"):
        ActionHead(BOX, initial_std=0)
