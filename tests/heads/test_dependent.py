"""`given`, `only_if`, "autoregressive" and OneOf, case by case. The random trees have a file."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, OneOf, Tuple
from scipy import special, stats

import tf_action_dists as tfad
from tests.modes import run, with_gradient

ARMY = Dict(unit=Discrete(3, start=1), order=Discrete(4))
MOVE = Dict(kind=Discrete(3, start=-1), power=Box(0, 4, (2,)))
EITHER = OneOf([Discrete(2, start=5), Dict(aim=Box(-1, 1, (1,)), how=OneOf([Discrete(2)] * 2))])


def inputs(head, *lead, seed=0):
    return np.random.default_rng(seed).normal(size=(*lead, head.width))


def test_a_table_has_a_row_for_each_joint_value_in_the_order_listed():
    space = Dict(a=Box(-np.inf, np.inf, (1,)), b=Discrete(2, start=3), c=MultiDiscrete([2, 3]))
    head = tfad.ActionHead(space, given={"a": ["c", "b"]})
    assert head.width == 12 * 2 + 2 + 5
    x = inputs(head)
    mean, log_std = x[:24].reshape(2, 3, 2, 2)[1, 2, 0]
    parts = head(x).logp_parts({"a": [0.3], "b": 3, "c": [1, 2]})
    np.testing.assert_allclose(parts["a"], stats.norm.logpdf(0.3, mean, np.exp(log_std)))
    np.testing.assert_allclose(parts["b"], special.log_softmax(x[24:26])[0])


def test_the_low_rank_form_is_that_of_the_manual():
    """Checkpoints depend on it."""
    floats = Box(np.float32([2, -np.inf]), np.float32([6, np.inf]))
    head = tfad.ActionHead(Tuple([Discrete(5), Discrete(3), floats]), given={0: [2, 1]})
    x = inputs(head)
    base, slopes, bias, _, first, _, second = np.split(x, np.cumsum([5, 40, 8, 3, 24, 4]))
    features = np.array([0, 1, 0, 0.5, np.arcsinh(-7)])
    code = np.cos(2 * np.pi * np.arange(1, 6)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]))
    embedding = np.concatenate([first, second]).reshape(5, 8) + code
    logits = base + np.tanh(bias + features @ embedding / np.sqrt(3)) @ slopes.reshape(8, 5)
    found = head(x).logp_parts((np.arange(5), 1, [5.0, -7.0]))[0]
    np.testing.assert_allclose(found, special.log_softmax(logits))


@pytest.mark.parametrize(
    ("n", "m", "width"),
    [(64, 64, 64 + 4096), (64, 65, 64 * 9 + 65 * 9 + 8), (256, 256, 256 * 18 + 8)],
)
def test_a_table_ends_at_4096(n, m, width):
    assert tfad.ActionHead(Tuple([Discrete(n), Discrete(m)]), given={1: 0}).width == width
    assert tfad.ActionHead(MultiDiscrete([n, m]), "autoregressive").width == width


def test_a_leaf_of_256_learns_any_function_of_another():
    head = tfad.ActionHead(MultiDiscrete([256, 256]), "autoregressive")
    pairs = np.stack([np.arange(256), np.random.default_rng(0).permutation(256)], 1)
    x, optimizer = tf.Variable(tf.zeros([1, head.width])), tf.compat.v1.train.AdamOptimizer(0.1)

    @tf.function
    def update():
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(head(x).logp(pairs))
        optimizer.apply_gradients([(tape.gradient(loss, x), x)])
        return loss

    losses = [update() for _ in range(150)]
    assert losses[-1] < np.log(256) + 0.1  # independent leaves stay at twice that


def test_a_long_chain_has_an_exact_entropy():
    head = tfad.ActionHead(Tuple([Discrete(5)] * 30), given={i: i - 1 for i in range(1, 30)})
    x = inputs(head, 1)
    chances = special.softmax(x[0, :5])
    expected = stats.entropy(chances)
    for table in special.softmax(x[0, 5:].reshape(29, 5, 5), -1):
        expected, chances = expected + chances @ stats.entropy(table, axis=1), chances @ table
    np.testing.assert_allclose(run("graph", lambda x: head(x).entropy(), x), [expected])


def test_a_continuous_parent_gives_a_density_and_unbiased_estimates():
    head = tfad.ActionHead(Dict(x=Box(2, 4, (1,)), k=Discrete(3)), {"x": "beta"}, given={"k": "x"})
    x, y = inputs(head, 2, 1) * 0.7
    nodes, weights = np.polynomial.legendre.leggauss(200)
    grid = {"x": np.repeat(3 + nodes, 3)[:, None], "k": np.tile(np.arange(3), 200)}

    def by_quadrature(x):
        ours = head(x).logp(grid)
        mass = np.repeat(weights, 3) * tf.exp(ours)
        np.testing.assert_allclose(np.sum(mass), 1, rtol=1e-4)
        return tf.reduce_sum(mass * (0.5 * ours - head(y).logp(grid)))

    def estimated(x):
        return (d := head(x, seed=1)).kl(head(y)) + 0.5 * d.entropy()

    truths = with_gradient(by_quadrature, tf.constant(x))
    draws = with_gradient(estimated, tf.repeat(x, 20_000, 0))
    for found, truth in zip(draws, truths, strict=True):
        error = np.abs(np.mean(found, 0) - truth) - 5 * np.std(found, 0) / np.sqrt(20_000)
        assert error.max() < 1e-3
    assert head(x).probs() == {"k": None, "x": None}


@pytest.mark.parametrize("stored", [1.0, np.nan, -np.inf, 1e30])
def test_a_leaf_that_does_not_count_adds_nothing_whatever_was_stored(stored):
    head = tfad.ActionHead(MOVE, {"power": "beta"}, only_if={"power": {"kind": [0, 1]}})
    x = inputs(head, 1)
    action = {"kind": [-1], "power": np.full((1, 2), stored)}
    logp, gradient = with_gradient(lambda x: head(x, validate=True).logp(action), tf.constant(x))
    np.testing.assert_allclose(logp, special.log_softmax(x[0, :3])[0])
    np.testing.assert_array_equal(gradient[0, 3:], 0)
    assert not head(x).log_probs_tuple(action).continuous.any()


def test_the_env_gets_the_greedy_value_and_scores_are_weighed_by_the_chance_of_counting():
    head = tfad.ActionHead(MOVE, {"power": "beta"}, only_if={"power": {"kind": {0, 1}}})
    free = tfad.ActionHead(MOVE, {"power": "beta"})
    x, y = inputs(head, 2, 1)
    action, logp = head(x, seed=0).sample_logp(50)
    is_idle = np.ravel(action["kind"] == -1)
    is_greedy = np.all(action["power"] == free(x).deterministic_sample()["power"], (1, 2))
    assert is_idle.any() and (is_idle == is_greedy).all() and logp.shape == (50, 1)
    chance, parts = 1 - special.softmax(x[0, :3])[0], free(x).entropy_parts()
    np.testing.assert_allclose(head(x).entropy_parts()["power"], chance * parts["power"])
    of_kind = stats.entropy(*special.softmax([x[0, :3], y[0, :3]], -1))
    np.testing.assert_allclose(
        head(x).kl(head(y)) - of_kind, chance * (free(x).kl(free(y)) - of_kind)
    )


def test_noise_on_a_parent_reaches_its_child():
    space = Dict(x=Box(-1, 1, (1,)), k=Discrete(2))
    head = tfad.ActionHead(space, {"k": "categorical"}, given={"k": "x"})
    d = head(np.repeat(inputs(head, 1, seed=2) * 3, 200, 0))
    action = tfad.EpsilonGreedy(1.0)(d, seed=0).action
    assert np.ptp(action["x"]) > 1.9
    step = tfad.OrnsteinUhlenbeck(sigma=10)(d, seed=0)
    assert step.state["k"] == () and step.state["x"].noise.shape == (200, 1)
    np.testing.assert_allclose(step.logp, d.logp(step.action))  # whose k is scored given that x


def test_a_dead_end_is_masked_through_any_depth_and_any_family():
    space = Dict(a=Discrete(3), b=Discrete(2), c=MultiDiscrete([3, 3]))
    head = tfad.ActionHead(space, {"c": "slate"}, given={"b": "a", "c": "b"})
    mask = {"b": [[1, 0], [1, 1], [0, 0]], "c": [[0, 0, 1], [1, 1, 0]]}  # a slate takes two items
    d = head(np.zeros((1, head.width), np.float16), mask)
    assert d.inputs.shape == (1, head.width)
    np.testing.assert_array_equal(d.probs()["a"], [[0, 1, 0]])
    np.testing.assert_array_equal(d.probs()["b"], [[0, 1]])


def test_a_child_masks_its_parent_only_where_it_counts():
    space = Dict(kind=Discrete(2), unit=Discrete(2), order=Discrete(2))
    head = tfad.ActionHead(space, given={"order": "unit"}, only_if={"order": {"kind": 1}})
    d = head(np.zeros((1, head.width)), {"order": [[0, 0], [1, 0]]}, validate=True, seed=0)
    action = d.sample(400)
    pairs = set(zip(*(np.ravel(action[key]).tolist() for key in ("kind", "unit")), strict=True))
    assert pairs == {(0, 0), (0, 1), (1, 1)}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_mask_too_large_for_a_table_travels_in_the_inputs(dtype):
    cls = tfad.distribution_for(MultiDiscrete([100, 100], start=[1, 1]), "autoregressive")
    head = tfad.ActionHead(MultiDiscrete([100, 100], start=[1, 1]), "autoregressive")
    allowed = np.random.default_rng(0).random((100, 100)) < 0.01
    d = head(inputs(head, 1).astype(dtype), allowed)
    assert d.inputs.shape == (1, head.width + 100 * 5)
    every = np.argwhere(np.ones((100, 100))) + 1
    mass = np.exp(cls(d.inputs).logp(every))
    np.testing.assert_array_equal(mass > 0, allowed.ravel())
    np.testing.assert_allclose(mass.sum(), 1, rtol=1e-4)
    again = head(d.inputs, np.r_[np.ones(100), np.arange(100) < 50])  # a second mask joins it
    np.testing.assert_array_equal(again.logp(every) > -1e20, allowed.ravel() & (every[:, 1] <= 50))


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
def test_a_mask_means_the_same_at_every_batch_size_or_is_refused(rows):
    head, by_unit = tfad.ActionHead(ARMY, given={"order": "unit"}), np.eye(3, 4)

    def probs(mask):
        return head(np.zeros((rows, head.width)), {"order": mask}).probs()["order"]

    for mask, spelled, expected in [
        (by_unit, by_unit[None], [[1 / 3, 1 / 3, 1 / 3, 0]] * rows),
        (np.eye(rows, 4), np.eye(rows, 4)[:, None], np.eye(rows, 4)),
    ]:
        np.testing.assert_allclose(probs(spelled), expected)
        if rows != 3:
            np.testing.assert_allclose(probs(mask), expected)
            continue
        both = r"'order'.*\[3, 1, 4\] \(mask\[:, None\]\).*\[1, 3, 4\] \(mask\[None\]\)"
        with pytest.raises(ValueError, match=both):
            probs(mask)


def test_one_of_is_a_tuple_whose_alternatives_count_in_turn():
    head = tfad.ActionHead(EITHER, {2: {"aim": "beta"}})
    inner = Dict(aim=Box(-1, 1, (1,)), how=Tuple([Discrete(2)] * 3))
    assert head.space == Tuple([Discrete(2), Discrete(2, start=5), inner])
    d = head(np.zeros((1, head.width), np.float32))
    np.testing.assert_allclose(d.entropy(), np.log(2) * 2.5 - 0.077459 / 2 + np.log(2) / 2, 1e-5)
    blocked = head(d.inputs, {2: {"how": (None, [0, 0], [0, 0])}})
    np.testing.assert_array_equal(blocked.probs()[0], [[1, 0]])
    boxes = tfad.ActionHead(OneOf([Box(0, 1, (1,))] * 2), "beta")
    assert [part.name for part in boxes.parts] == ["categorical", "beta", "beta"]


def test_an_action_tuple_takes_and_gives_gymnasiums_form():
    spec = tfad.ActionSpec.from_space(EITHER)
    assert spec == tfad.ActionSpec(1, (2, 2, 2, 2, 2)) and spec.to_space() is EITHER
    EITHER.seed(0)
    for action in (EITHER.sample() for _ in range(10)):
        back = spec.from_tuple(spec.to_tuple(action), batched=False)
        assert back in EITHER
        np.testing.assert_equal(back, action)
    d = tfad.distribution_for(EITHER)(inputs(tfad.ActionHead(EITHER), 4))
    assert d.action_tuple(d.sample()) == spec.to_tuple(d.sample())
    parts = d.log_probs_tuple(d.sample())
    np.testing.assert_allclose(
        np.hstack([parts.continuous, parts.discrete]).sum(1), d.logp(d.sample()), 1e-5
    )
    with pytest.raises(ValueError, match="2 is no index"):
        spec.to_tuple((2, 5))


def test_paths_are_written_as_for_exploration():
    space = Dict(arm=Dict(a=Discrete(2), b=Discrete(3)), go=Tuple([Discrete(2), Discrete(2)]))
    spellings = [
        ({"arm": "go/1"}, {"arm/b": {"go/0": 1}}),
        ({("arm",): ("go", 1)}, {("arm", "b"): {("go", 0): [1]}}),
        ({"arm": {"a": ["go/1"], "b": [("go", 1)]}}, {"arm": {"b": {"go": {0: range(1, 2)}}}}),
    ]
    heads = {tfad.ActionHead(space, given=a, only_if=b) for a, b in spellings}
    assert len(heads) == 1 and tfad.ActionHead(space, given={"arm": "go/1"}) not in heads
    assert tfad.ActionHead(space, given={"go": ("arm/a", "arm/b")}) == tfad.ActionHead(
        space, given={"go": "arm"}
    )


@pytest.mark.parametrize(
    ("space", "dist", "rules"),
    [
        (ARMY, "auto", {"given": {"order": "unit"}, "only_if": {"order": {"unit": [2]}}}),
        (spaces.MultiDiscrete([[2, 3], [3, 2]], np.int8), "autoregressive", {"temperature": 2}),
        (Box(-100, 100, (2,), np.int8), "autoregressive", {}),
        (EITHER, "auto", {"given": {"2/aim": "2/how/0"}}),
    ],
)
def test_heads_and_classes_pickle_and_draw_legal_actions(space, dist, rules):
    head, cls = tfad.ActionHead(space, dist, **rules), tfad.distribution_for(space, dist, **rules)
    assert pickle.loads(pickle.dumps(head)) == head
    assert cls.required_model_output_shape(space) == head.width
    x = np.float32(inputs(head, 3))
    d, twin = head(x, seed=1), pickle.loads(pickle.dumps(cls))(x, seed=1)
    tf.nest.map_structure(np.testing.assert_array_equal, d.sample(), twin.sample())
    assert tf.nest.map_structure(lambda x: x.numpy()[0], d.sample()) in head.space
    columns = np.hstack([np.reshape(x, (3, -1)) for x in tf.nest.flatten(d.sample())])
    np.testing.assert_allclose(twin.logp(np.float32(columns)), d.sampled_action_logp(), 1e-5)


def test_autoregressive_passes_the_conformance_suite():
    tfad.testing.check_family("autoregressive", MultiDiscrete([3, 2]), skip=["xla"])


THREE = Dict(a=Discrete(2), b=Discrete(3), c=Discrete(4))


@pytest.mark.parametrize(
    ("space", "arguments", "message"),
    [
        (ARMY, {"given": {"order": "unit", "unit": "order"}}, "cycle.*'order' depends on 'unit'"),
        (ARMY, {"given": {"order": "order"}}, "'order' depends on 'order'"),
        (ARMY, {"given": {"order": "unit"}, "only_if": {"unit": {"order": 0}}}, "cycle"),
        (ARMY, {"given": {"odrer": "unit"}}, r"names 'odrer'.*\['order', 'unit'\]"),
        (ARMY, {"given": {"order": ["unit", "x"]}}, "for 'order', names 'x'"),
        (ARMY, {"given": {"order": []}}, "a path or a list of paths for 'order'"),
        (ARMY, {"given": "unit"}, "given must be a mapping"),
        (ARMY, {"only_if": {"order": "unit"}}, "only_if must be a mapping.*for 'order'"),
        (ARMY, {"only_if": {"order": {"x": 1}}}, "for 'order', names 'x'"),
        (ARMY, {"only_if": {"order": {"unit": [1, 0]}}}, "'order', names 0, .* at 'unit'"),
        (ARMY, {"only_if": {"order": {"unit": 1.5}}}, "names 1.5"),
        (ARMY, {"only_if": {"order": {"unit": []}}}, "'order', needs an action of"),
        (MOVE, {"only_if": {"kind": {"power": 1}}}, "'power' is continuous"),
        (THREE, {"only_if": {"b": {"a": 0}, "c": {"a": 1, "b": 0}}}, "'c' would never be active"),
        (ARMY, {"dist": "autoregressive"}, "autoregressive cannot serve .* at 'order'"),
        (Discrete(2), {"given": {"a": "b"}}, "is the single leaf"),
    ],
)
def test_a_wrong_rule_is_refused_at_once(space, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfad.ActionHead(space, **arguments)


@pytest.mark.parametrize(
    ("space", "given", "mask", "message"),
    [
        (ARMY, {"order": "unit"}, {"order": (4, 3)}, r"'order' has shape \[5, 4, 3\].*\[3, 4\]"),
        (ARMY, {"order": "unit"}, {"order": (12,)}, r"'order'.*needs \[4\] or \[3, 4\]"),
        (ARMY, {"order": "unit"}, {"unit": (4, 3)}, r"'unit'.*needs \[3\]"),
        (THREE, {"c": ["a", "b"]}, {"c": (2, 3, 4)}, "'c'.*Say that 'b' is given 'a'"),
        (Tuple([MultiDiscrete([2, 3]), Discrete(4)]), {1: 0}, {1: (2, 3, 4)}, "autoregressive"),
        (MOVE, {"power": "kind"}, {"power": (3, 2)}, "'power' takes no mask"),
    ],
)
def test_a_wrong_mask_is_refused_at_once(space, given, mask, message):
    head = tfad.ActionHead(space, given=given)
    with pytest.raises(ValueError, match=message):
        head(inputs(head, 5), {key: np.ones((5, *shape)) for key, shape in mask.items()})


def test_validation_and_kl_name_what_is_wrong():
    head = tfad.ActionHead(ARMY, given={"order": "unit"}, validate=True)
    x = inputs(head, 1)
    with pytest.raises(ValueError, match="'order': an action is masked"):
        head(x, {"order": np.eye(3, 4)}).logp({"unit": [1], "order": [1]})
    with pytest.raises(ValueError, match="'order': the inputs hold NaN"):
        head(np.where(np.arange(head.width) == 5, np.nan, x))
    other = tfad.ActionHead(ARMY, only_if={"order": {"unit": 1}})
    with pytest.raises(ValueError, match="same given, only_if"):
        head(x).kl(other(inputs(other, 1)))
    with pytest.raises(ValueError, match=r"OneOf.*distribution_for"):
        tfad.MultiActionDistribution(x, action_space=EITHER)
