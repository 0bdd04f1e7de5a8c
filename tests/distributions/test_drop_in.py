"""What a program written for RLlib's classes relies on, and the errors for wrong arguments."""

import inspect
import types

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.models.tf import tf_action_dist as stock
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import stats

import tf_action_dists as tfad
from tests.modes import MODES, f32, run, with_gradient

INT_BOX = spaces.Box(2, 4, (2,), np.int32)
PAIR = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(-1, 1, (2,)))
ALL = ("deterministic_sample", "logp", "entropy", "kl", "multi_entropy", "multi_kl")


def nest(module):
    children = [module.Categorical, module.DiagGaussian]
    return {"child_distributions": children, "input_lens": [2, 4], "action_space": PAIR}


@pytest.mark.parametrize(
    ("name", "arguments", "methods", "attributes"),
    [
        ("Categorical", {"temperature": 0.5}, ALL, ()),
        ("MultiCategorical", {"input_lens": [2, 4]}, ALL, ()),
        ("MultiCategorical", {"input_lens": [3, 3], "action_space": INT_BOX}, ALL, ()),
        ("GumbelSoftmax", {"temperature": 2.0}, ALL[:2], ("probs",)),
        ("DiagGaussian", {}, ALL, ("mean", "log_std", "std")),
        ("SquashedGaussian", {}, ALL[:2], ("low", "high")),
        ("Beta", {}, ALL[:2], ("low", "high")),
        ("Deterministic", {}, ALL[:1], ()),
        ("Dirichlet", {}, ALL[1:], ("epsilon",)),
        ("MultiActionDistribution", nest, ALL, ("input_lens",)),
    ],
)
def test_same_numbers_as_rllib(name, arguments, methods, attributes):
    x, y = tf.constant(np.random.default_rng(0).normal(0, 0.4, (2, 5, 6)), tf.float32)

    def make(module, x, **more):
        return getattr(module, name)(
            x, {}, **(arguments(module) if callable(arguments) else arguments), **more
        )

    action = make(tfad, x, seed=0).sample()
    results = []
    for module in (tfad, stock):
        d, given = (
            make(module, x),
            {"logp": [action], "kl": [make(module, y)], "multi_kl": [make(module, y)]},
        )
        results.append(
            [getattr(d, m)(*given.get(m, [])) for m in methods]
            + [getattr(d, a) for a in attributes]
        )
    for ours, theirs in zip(*map(tree.flatten, results), strict=True):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, atol=1e-4)
    assert all(hasattr(make(tfad, x), attribute) for attribute in vars(make(stock, x)))


@pytest.mark.parametrize(
    "name",
    [
        n
        for n, c in vars(stock).items()
        if isinstance(c, type) and issubclass(c, stock.TFActionDistribution)
    ],
)
def test_same_leading_arguments(name):
    ours, theirs = (list(inspect.signature(getattr(m, name)).parameters) for m in (tfad, stock))
    theirs = [p for p in theirs if p != "kwargs"]
    assert ours[: len(theirs)] == theirs
    assert issubclass(getattr(tfad, name), stock.TFActionDistribution)


def test_tfp_attributes_agree():
    x = f32([0.2, -0.3])
    assert_allclose(tfad.Beta(x).dist.entropy()[0], tfad.Beta(x).entropy(), atol=1e-5)
    assert_allclose(tfad.Dirichlet(x).dist.entropy(), tfad.Dirichlet(x).entropy(), atol=1e-5)
    assert_allclose(tfad.SquashedGaussian(x).distr.stddev(), np.exp(-0.3), rtol=1e-6)
    assert_allclose(tfad.GumbelSoftmax(x, None, 0.5).dist.temperature, 0.5)


def test_class_with_temperature():
    cls, x = tfad.get_categorical_class_with_temperature(0.5), f32([0, 1])
    assert_allclose(cls(x).entropy(), 0.365334, atol=1e-6)
    assert_allclose(cls(x, None, 1.0).entropy(), 0.582203, atol=1e-6)


class Laplace(tfad.TFActionDistribution):
    def _build_sample_op(self):
        u = tf.random.stateless_uniform(tf.shape(self.inputs), [1, 2], -1, 1)
        return tf.exp(self.inputs) * tf.sign(u) * tf.math.log1p(-tf.abs(u))

    def logp(self, x):
        return tf.reduce_sum(-tf.abs(x) / tf.exp(self.inputs) - self.inputs - np.log(2), -1)


@pytest.mark.parametrize("mode", MODES)
def test_a_minimal_subclass_has_every_method(mode):
    def outputs(x):
        d = Laplace(x, None)
        entropy = with_gradient(lambda x: Laplace(x, None).multi_entropy(), x)
        return (
            *d.sample_logp(),
            d.sampled_action_logp(),
            d.deterministic_sample(),
            d.kl(Laplace(x + 1, None)),
            *entropy,
        )

    x, logp, drawn, greedy, kl, entropy, gradient = run(mode, outputs, np.zeros((50_000, 1), "f"))
    assert_allclose([logp, drawn], [stats.laplace.logpdf(x[:, 0])] * 2, atol=1e-5)
    assert greedy.shape == x.shape
    assert_allclose(
        [kl.mean(), entropy.mean(), gradient.mean()], [np.exp(-1), 1 + np.log(2), 1], atol=0.06
    )
    assert Laplace.required_model_output_shape(spaces.Discrete(3), {}) == 3


@pytest.mark.parametrize("mode", MODES)
def test_overrides_of_a_concrete_class_are_honoured(mode):
    class First(tfad.Categorical):
        def _build_sample_op(self):
            return 0 * super()._build_sample_op()

    assert_allclose(run(mode, lambda x: First(x).sampled_action_logp(), f32([0, 9])), -9, atol=1e-3)


def test_eager_objects_draw_on_demand_and_only_once():
    d = tfad.Categorical(np.zeros((50, 9)))
    d.entropy()
    assert "sample_op" not in vars(d)
    assert_array_equal(tf.function(lambda: d.sample())(), d.sample())


def test_a_call_outside_the_tape_does_not_cut_the_gradient():
    x = tf.constant([[0.0, 1.0]])
    d = tfad.Categorical(x)
    d.entropy()
    assert np.all(with_gradient(lambda _: d.entropy(), x)[1])


def test_the_global_seed_is_honoured():
    draws = []
    for _ in range(2):
        tf.random.set_seed(5)
        draws.append([tfad.Beta(np.zeros((3, 2))).sample() for _ in range(2)])
    tf.random.set_seed(None)
    assert_array_equal(*draws)
    assert not np.array_equal(*draws[0])


def test_nested_children_and_every_action_format():
    space = spaces.Dict(
        z=spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiDiscrete([2, 2])]), a=spaces.Discrete(2)
    )
    d = tfad.MultiActionDistribution(
        tf.zeros([3, 8]),
        types.SimpleNamespace(action_space=space),
        child_distributions={
            "z": (tfad.Beta, lambda x, model: stock.MultiCategorical(x, model, [2, 2])),
            "a": stock.Categorical,
        },
        input_lens={"z": (2, 4), "a": 2},
    )
    action = d.sample()
    flat = np.column_stack(tree.flatten(action))
    for form in (action, tree.flatten(action), flat, tf.constant(flat, tf.float32)):
        assert_allclose(d.logp(form), d.sampled_action_logp(), atol=1e-6)
    assert d.required_model_output_shape(space, {}) == 8
    assert_allclose(d.log_probs_tuple(action).discrete, np.full((3, 3), -np.log(2)), atol=1e-6)


def test_classes_registered_directly_find_their_width():
    assert tfad.Dirichlet.required_model_output_shape(spaces.Box(0, 1, (3,)), {}) == 3
    assert tfad.MultiActionDistribution.required_model_output_shape(PAIR, {}) == 6
    d = tfad.MultiActionDistribution(np.zeros((1, 6)), types.SimpleNamespace(action_space=PAIR))
    assert_allclose(d.entropy(), np.log(2) + 2 * stats.norm.entropy())


X2, X3, X4 = (np.zeros((1, n), "f") for n in (2, 3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfad.DiagGaussian(X3), "even width, not 3"),
        (lambda: tfad.Beta(X3), "even width"),
        (lambda: tfad.MultiCategorical(X3, None, [2, 2]), "width 4.*not 3"),
        (
            lambda: tfad.MultiCategorical(X4, None, [2, 2], spaces.MultiDiscrete([1, 3])),
            r"\[2, 2\].*\[1, 3\]",
        ),
        (lambda: tfad.MultiCategorical(X4), "needs input_lens"),
        (lambda: tfad.Categorical(1.0), "shape"),
        (lambda: tfad.Categorical(X2, None, 0), "temperature.*greater than 0"),
        (lambda: tfad.Categorical(X2, None, tf.constant(-1.0)), "temperature"),
        (lambda: tfad.Categorical(X2, seed="a"), "seed"),
        (lambda: tfad.GumbelSoftmax(X2, None, 0.0), "temperature"),
        (lambda: tfad.get_categorical_class_with_temperature(np.nan), "temperature"),
        (lambda: tfad.DiagGaussian(X2, std_scale=0), "std_scale"),
        (lambda: tfad.Beta(X2, None, 1, 1), "low < high"),
        (lambda: tfad.Beta(X2, None, [0, 0], [1, 1]), "2 entries"),
        (lambda: tfad.SquashedGaussian(X2, None, 0, np.inf), "finite bounds"),
        (lambda: tfad.Beta(X2).kl(tfad.DiagGaussian(X2)), "one family"),
        (lambda: tfad.DiagGaussian(X2).kl(tfad.SquashedGaussian(X2)), "one family"),
        (lambda: tfad.Beta(X2).kl(tfad.Beta(X2, None, 0, 2)), "equal sizes and bounds"),
        (lambda: tfad.Categorical(X2).kl(tfad.Categorical(X3)), "equal sizes"),
        (lambda: tfad.DiagGaussian(X4).logp(X3), r"shape \[1, 3\]"),
        (lambda: tfad.Categorical(np.zeros((2, 3))).logp([0, 1, 2]), "do not broadcast"),
        (lambda: tfad.Beta.required_model_output_shape(spaces.Discrete(2), {}), "cannot serve"),
        (lambda: tfad.Categorical.required_model_output_shape(Simplex((2,)), {}), "cannot serve"),
        (
            lambda: tfad.SlateMultiCategorical(X2, action_space=spaces.MultiDiscrete([2, 3])),
            "one n",
        ),
        (
            lambda: tfad.SlateMultiCategorical(X2, action_space=spaces.MultiDiscrete([2] * 3)),
            "3 distinct items of 2",
        ),
        (
            lambda: tfad.SlateMultiCategorical(X2, None, 1, spaces.MultiDiscrete([2]), [[0], [0]]),
            "twice",
        ),
        (
            lambda: tfad.SlateMultiCategorical(X2, None, 1, spaces.MultiDiscrete([2]), [[0], [2]]),
            "out of range",
        ),
        (
            lambda: tfad.distribution_for(PAIR)(np.zeros((1, 6))).logp({"p": [0], "q": X2}),
            r"\['p', 'q'\].*\['a', 'b'\]",
        ),
        (lambda: tfad.mask_logits(X3, [1, 0]), "2 entries.*3 logits"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
