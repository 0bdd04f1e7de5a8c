"""Invariants over extreme inputs."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.distributions.cases import FAMILY_CASES, row
from tests.distributions.test_conformance import contains


@pytest.mark.parametrize("case", FAMILY_CASES, ids=lambda case: case.name)
@settings(max_examples=25)
@given(data=st.data(), scale=st.sampled_from([1, 20, 1000]))
def test_finite_inputs_give_legal_actions_and_finite_scores(case, data, scale):
    values = arrays(np.float32, (2, 2, case.width), elements=st.floats(-scale, scale, width=32))
    x, y = tf.constant(data.draw(values))
    action = case.make(x, seed=0).sample()
    with tf.GradientTape() as tape:
        tape.watch(x)
        d = case.make(x, seed=0)
        scores = [d.logp(action), d.entropy(), case.make(y, seed=0).kl(d)]
    assert contains(case.space, row(action, 0))
    assert contains(case.space, row(d.deterministic_sample(), 0))
    assert np.isfinite(scores).all()
    assert np.min(scores[2]) >= 0 or case.name == "mixture"  # whose KL is a draw's log ratio
    assert np.min(scores[0]) > -1e29
    np.testing.assert_allclose(d.sampled_action_logp(), scores[0], rtol=1e-5, atol=1e-5)
    if scale < 1000:
        assert np.isfinite(tape.gradient(scores, x)).all()
