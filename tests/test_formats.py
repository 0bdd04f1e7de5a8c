"""Every family in LiteRT and ONNX Runtime, against TensorFlow. No Ray."""

import contextlib
import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import special, stats

import tf_action_dists as tfad
from tests.runtimes import opened
from tf_action_dists._export import formats, formulas, frozen, lowering, trial
from tf_action_dists._export.step import Input
from tf_action_dists._names import NAMES
from tf_action_dists._numerics.ops import PORTABLE
from tf_action_dists._spaces.masks import flat_sizes

BOX, BITS = spaces.Box(-2, 3, (2,)), spaces.MultiBinary(5)
FLOATS = {
    **{name: (BOX, name) for name in ("beta", "diag_gaussian", "squashed_gaussian", "von_mises")},
    **{name: (BOX, name) for name in ("truncated_gaussian", "mixture", "deterministic")},
    "narrow": (BOX, ("beta", {"initial_std": 0.1})),
    "budget": (BOX, ("allocation", {"at_most": 1.5})),
    "shares": (Simplex((3,)), "dirichlet"),
}
CHOICES = {
    "bins": (BOX, "discretized"),
    "units": (spaces.MultiDiscrete([3, 4, 2]), ("allocation", {"total": 3})),
    "bits": (BITS, "bernoulli"),
    "few": (BITS, ("subset", {"k": 2})),
    "one": (spaces.Discrete(4), ("categorical", {"temperature": 0.5})),
    "ragged": (spaces.MultiDiscrete([3, 4, 2]), "multi_categorical"),
    "rough": (spaces.MultiDiscrete([2, 3] * 6), "auto"),
    "slate": (spaces.MultiDiscrete([5, 5]), "slate"),
    "small": (spaces.Box(-3, 1, (2,), np.int8), "auto"),
    "soft": (spaces.Discrete(3), "gumbel_softmax"),
}
DEPENDENT = {
    "a": (spaces.Discrete(3), "auto"),
    "b": (spaces.Discrete(4), "auto"),
    "c": (BOX, "auto"),
    "d": (spaces.MultiDiscrete([2, 3]), "autoregressive"),
    "level": (spaces.Discrete(5, start=-2), "ordinal"),
}
GROUPS = {
    "floats": (FLOATS, {}),
    "choices": (CHOICES, {}),
    "dependent": (DEPENDENT, {"given": {"b": "a"}, "only_if": {"c": {"a": [0, 1]}}}),
}
ROWS = 4000
SLACK = {"Exp": 1e-37, "Sigmoid": 2e-7, "Tanh": 2e-7}  # These are the runtimes' own kernels.
each_format = pytest.mark.parametrize("format", ["tflite", "onnx"])


def lowered_from(specs, function):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        (graph,) = frozen.from_session(session, specs, portable(function))
    return lowering.lower(graph, examples_of(graph))


def examples_of(graph):
    return {name: Input((), tuple(x.shape[1:]), x.dtype) for name, x in graph.inputs.items()}


def converted(format, lowered):
    return opened(format, getattr(formats, format)(lowered, examples_of(lowered)))


def test_no_family_is_left_out():
    dists = [dist for leaves, _ in GROUPS.values() for _, dist in leaves.values()]
    used = {dist if isinstance(dist, str) else dist[0] for dist in dists}
    assert used == set(NAMES) - {"multi_action"}


@functools.cache
def case(group):
    """A head's lowered graph, two batches of inputs, and a function for TensorFlow's results."""
    leaves, rules = GROUPS[group]
    space = spaces.Dict({key: space for key, (space, _) in leaves.items()})
    head = tfad.ActionHead(space, {key: dist for key, (_, dist) in leaves.items()}, **rules)
    rng, size = np.random.default_rng(0), sum(flat_sizes(space, head.mask_sizes).values())
    x = np.float32(rng.normal(size=(40, head.width)))
    feeds = {"x": x, **({"mask": np.float32(rng.random((40, size)) < 0.85)} if size else {})}
    if size:
        feeds["mask"][:4] = 1
    alike = {key: np.repeat(x[3:5], ROWS, 0) for key, x in feeds.items()}

    def function(*inputs):
        d = head(*inputs)
        greedy = d.deterministic_sample()
        found = {"greedy_logp": d.logp(greedy), "logp": d.sampled_action_logp(), **d.sample()}
        return found | {f"greedy_{key}": value for key, value in greedy.items()}

    with tf.Graph().as_default():
        tf.compat.v1.set_random_seed(0)
        inputs = {
            k: tf.compat.v1.placeholder(tf.float32, [None, x.shape[1]]) for k, x in feeds.items()
        }
        drawn = function(*inputs.values())
        actions = {k: tf.compat.v1.placeholder(drawn[k].dtype, drawn[k].shape) for k in leaves}
        fetches, session = (
            drawn | {"score": head(*inputs.values()).logp(actions)},
            tf.compat.v1.Session(),
        )

    def reference(feeds, names):
        given = {x: feeds[key] for key, x in (inputs | actions).items() if key in feeds}
        return session.run({name: fetches[name] for name in names}, given)

    specs = {key: tf.TensorSpec([None, x.shape[1]]) for key, x in feeds.items()}
    return lowered_from(specs, function), feeds, alike, reference


@pytest.mark.xdist_group("formats")
@each_format
@pytest.mark.parametrize("group", GROUPS)
def test_families_act_and_draw_as_in_tensorflow(group, format):
    lowered, feeds, alike, reference = case(group)
    run, keys = converted(format, lowered), list(GROUPS[group][0])
    for rows in (slice(None), slice(1)):
        given = {key: x[rows] for key, x in feeds.items()}
        found = run(**given)
        for name, value in reference(given, [k for k in found if "greedy" in k]).items():
            assert_allclose(
                found[name], value, rtol=1e-4, atol=1e-3 if "logp" in name else 1e-5, err_msg=name
            )
        assert_allclose(
            found["logp"], reference(given | found, ["score"])["score"], rtol=1e-3, atol=0.02
        )

    # The runtimes cannot be seeded. Each limit is passed by chance less than once in 10⁸ runs.
    drawn, again, expected = run(**alike), run(**alike), reference(alike, keys)
    for half in (slice(ROWS), slice(ROWS, None)):
        ours, theirs, later = (
            np.hstack([d[key][half].reshape(ROWS, -1) for key in keys]).round(4)
            for d in (drawn, expected, again)
        )
        varies = theirs.std(0) > 1e-3
        assert_allclose(ours[:, ~varies].mean(0), theirs[:, ~varies].mean(0), atol=0.01)
        pairs = zip(ours.T[varies], theirs.T[varies], strict=True)
        assert max(stats.ks_2samp(*pair).statistic for pair in pairs) < 0.08
        wide = theirs.std(0) > 0.2
        ranks = [stats.spearmanr(x[:, wide]).statistic for x in (ours, theirs)]
        assert np.abs(np.subtract(*ranks)).max() < 0.16 and (ours != later).any()


@pytest.mark.parametrize("fault", [None, "logp", "masked logp", "draw", "one NaN"])
def test_the_trial_run_finds_a_runtime_that_is_wrong(fault):
    def function(x, mask):
        d = tfad.ActionHead(spaces.Discrete(4))(x, mask)
        return {"action": d.sample(), "logp": d.sampled_action_logp()}

    lowered = lowered_from(dict.fromkeys(["x", "mask"], tf.TensorSpec([None, 4])), function)

    def run(feeds):
        (noise,) = (op for op in lowered.graph.get_operations() if op.type == "RandomUniform")
        with tf.compat.v1.Session(graph=lowered.graph) as session:
            given = {lowered.inputs[name]: x for name, x in feeds.items()}
            found = session.run(lowered.outputs | {trial.NOISE: noise.outputs[0]}, given)
        found["logp"] += {"logp": 0.1, "masked logp": (feeds["mask"] <= 0).any(1)}.get(fault, 0)
        found["logp"][0] *= np.nan if fault == "one NaN" else 1
        found["action"] *= fault != "draw"
        return found

    refusal = pytest.raises(ValueError, match=r"It computes another (logp|action)")
    with refusal if fault else contextlib.nullcontext():
        trial.try_out(lowered, examples_of(lowered), "It", run)


def portable(function):
    def scoped(*inputs):
        with tf.name_scope(PORTABLE):
            return function(*inputs)

    return scoped


@each_format
def test_formulas_against_scipy(format):
    oracles = {
        "Atan2": (lambda x: np.arctan2(x, np.cos(x)), -30, 30),
        "BesselI0e": (special.i0e, 0, 1e8),
        "Erf": (special.erf, -6, 6),
        "Erfc": (special.erfc, -9, 9),
        "Exp": (np.exp, -1e30, 80),
        "Expm1": (np.expm1, -30, 30),
        "Lgamma": (special.gammaln, 3, 1e6),
        "Log1p": (np.log1p, -0.99, 1e9),
        "Sigmoid": (special.expit, -1e30, 1e30),
        "Softplus": (lambda x: np.logaddexp(0, x), -80, 200),
        "Tanh": (np.tanh, -1e30, 1e30),
    }
    spread = np.r_[-1e30, -np.geomspace(1e-9, 1e9, 2000), 0, np.geomspace(1e-9, 1e9, 2000), 1e30]
    x = np.float32([np.clip(spread, *ends) for _, *ends in oracles.values()]).T

    def function(x):
        columns = dict(zip(oracles, tf.unstack(x, axis=1), strict=True))
        extra = {"Atan2": [tf.cos(columns["Atan2"])]}
        return {op: formulas.BY_OP[op](y, *extra.get(op, [])) for op, y in columns.items()}

    found = converted(format, lowered_from({"x": tf.TensorSpec([None, len(oracles)])}, function))(
        x=x
    )
    for column, (op, (oracle, *_)) in zip(np.float64(x.T), oracles.items(), strict=True):
        assert_allclose(found[op], oracle(column), rtol=1e-5, atol=SLACK.get(op, 0), err_msg=op)
