"""Run a converted file beside TensorFlow, before it is written."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .frozen import Frozen, tf1
from .step import Examples

Arrays = dict[str, np.ndarray]
NOISE = "policy.noise"  # A runtime gives its random op's draws under this name, which is no output.
_ROWS, _FEWEST_AGREEING = 32, 28  # A few rows may be ties.
_NUDGE = 1e-4


def _inputs(lowered: Frozen, examples: Examples, rng: np.random.Generator) -> Arrays:
    """As a mask, the first row of floats allows a third of its entries and the last nearly all."""
    feeds = {}
    for name, x in lowered.inputs.items():
        shape, most = examples[name].shape, examples[name].most
        values = (rng.normal(size=[*shape, _ROWS]) + np.linspace(-0.5, 2.5, _ROWS)).T
        typed = values if x.dtype.is_floating else values > 1
        chosen = rng.integers(most // 2, most, _ROWS, endpoint=True) if most else typed
        feeds[name] = chosen.reshape(_ROWS, *shape).astype(x.dtype.as_numpy_dtype, "C")
    return feeds


def try_out(
    lowered: Frozen, examples: Examples, runtime: str, run: Callable[[Arrays], Arrays]
) -> None:
    """A file that converts may still lack a kernel for some type or shape, or compute wrongly.

    TensorFlow is given the runtime's own random numbers, so drawn actions are compared too.
    """
    rng = np.random.default_rng(0)
    feeds = _inputs(lowered, examples, rng)
    try:
        found = run(feeds)
    except Exception as error:  # The runtimes' classes have no common base.
        raise NotImplementedError(f"what {runtime} refuses ({error})") from error
    random = [op for op in lowered.graph.get_operations() if op.type == "RandomUniform"]
    noise = {op.outputs[0]: found[NOISE] for op in random if NOISE in found}
    with tf1.Session(graph=lowered.graph) as session:

        def reference(nudge: float) -> Arrays:
            given = {
                lowered.inputs[k]: x + x * nudge * rng.random(x.shape) for k, x in feeds.items()
            }
            return session.run(lowered.outputs, given | noise)

        expected, nudged = reference(0), [reference(_NUDGE) for _ in range(4)]
    for name, value in expected.items():
        # A narrow density magnifies rounding, as much as it magnifies a nudge to the inputs.
        with np.errstate(invalid="ignore"):
            wobble = np.max([np.abs(1.0 * each[name] - value) for each in nudged], 0)
            is_near = np.abs(1.0 * found[name] - value) < 4 * np.nan_to_num(wobble, posinf=0)
        agree = is_near | np.isclose(found[name], value, 0.01, 0.01, equal_nan=True)
        is_spoiled = (np.isfinite(value) & ~np.isfinite(found[name])).any()
        if is_spoiled or agree.reshape(_ROWS, -1).all(1).sum() < _FEWEST_AGREEING:
            raise ValueError(f"{runtime} computes another {name} than TensorFlow. Use savedmodel.")
