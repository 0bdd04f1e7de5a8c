import numpy as np
import pytest
from scipy import special, stats

from tests.modes import run
from tf_action_dists._numerics import noise
from tf_action_dists._numerics.ops import IMPOSSIBLE


@pytest.mark.parametrize("n", [1, 2, 18, 49, 1001])
def test_compiled_draws_follow_the_softmax_and_never_take_a_masked_value(n):
    rng = np.random.default_rng(n)
    allowed = rng.random(n) < 0.6
    allowed[: n // 4] = allowed[-1] = False  # Whole blocks are masked, and so is the end.
    allowed[(n - 1) // 2] = True
    logits = np.where(allowed, 0.5 * rng.normal(size=n), IMPOSSIBLE).astype(np.float32)
    rows = np.vstack([np.full((1, n), np.nan, np.float32), np.tile(logits, (20_000, 1))])

    of_nan, *draws = run("xla", noise.categorical, rows, np.int32([3, n]))[:, 0]
    seen = np.bincount(draws, minlength=n)
    assert 0 <= of_nan <= n and len(seen) == n and not seen[~allowed].any()
    expected = len(draws) * special.softmax(logits[allowed].astype(float))
    assert allowed.sum() == 1 or stats.chisquare(seen[allowed], expected).pvalue > 1e-3
