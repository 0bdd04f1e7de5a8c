"""The network, the head and the filter over rows, without an algorithm."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms import cql, dqn, ppo, sac
from ray.rllib.utils.spaces.repeated import Repeated
from scipy import special, stats

import tf_action_dists as tfad
from tests.candidates.envs import EVERY_LEAF, FIXED, FORMS, ROW, drawn, every_leaf, rows_in
from tf_action_dists._agent import RowFilter
from tf_action_dists._heads import Part, metrics
from tf_action_dists._rllib import observations
from tf_action_dists._rllib.algorithms.ppo import PPO
from tf_action_dists._rllib.candidates.networks import CandidateNetwork, Design
from tf_action_dists._rllib.config.settings import ParsedConfig

pytestmark = pytest.mark.usefixtures("untraced_kernels")


def configured(observed, acted, cls=ppo.PPOConfig, model=None, **settings):
    config = cls().environment(observation_space=observed, action_space=acted)
    config.model.update({"fcnet_hiddens": [8, 8], **(model or {})})
    return tfad.configure(config, **settings)


class Network:
    """Its weights are large, and depend only on their shapes."""

    def __init__(self, observed, acted, **settings):
        config = ParsedConfig(configured(observed, acted, **settings).to_dict())
        observed = observations.space_for(config, observed, acted)
        self.head = PPO._head_for(config, observed, acted)
        self.candidates = observations.candidates_for(config, observed, self.head)
        design = Design(self.candidates, config.settings.row_attention)
        self.model = CandidateNetwork(observed, acted, None, config["model"], "m", design=design)
        rng = np.random.default_rng(0)
        for variable in self.model.variables():
            variable.assign(rng.normal(size=variable.shape) / 2)

    def __call__(self, obs):
        inputs = self.model({"obs": tf.constant(self.candidates.encoding([obs]))})[0]
        return self.head(inputs, seed=1), self.model.value_function().numpy()


def for_jobs(form, n, acted, **settings):
    observed = spaces.Dict(jobs=FORMS[form](n), legal=spaces.MultiBinary(n + 1), clock=ROW)
    extra = {} if form in (*FIXED, "repeated") else {"fixed_actions": 1}
    return Network(observed, acted, action_mask="legal", **extra, **settings)


def observation(form, x, links, legal):
    return {"jobs": rows_in(form, x, links), "legal": legal, "clock": np.float32([1, 2, 3])}


@pytest.mark.parametrize(
    ("form", "attends"), [*((form, False) for form in FORMS), ("box", True), ("graph", True)]
)
def test_permuting_the_rows_permutes_the_probabilities(form, attends):
    """With more room, the same weights give the same."""
    (x, links), order = drawn(np.random.default_rng(0), 5), np.array([3, 0, 4, 1, 2])
    legal, settings = np.int8([1, 0, 1, 1, 1, 1]), {"picks": "jobs", "row_attention": attends}
    network = for_jobs(form, 5, spaces.Discrete(6), **settings)
    dist, value = network(observation(form, x, links, legal))
    probs = dist.probs().numpy()[0]
    assert probs[1] == 0 and len(set(probs)) == 6
    moved = np.column_stack([np.argsort(order)[links[:, :2]], links[:, 2]])[::-1]
    other, same = network(observation(form, x[order], moved, legal[[*order, 5]]))
    assert_allclose(other.probs()[0], probs[[*order, 5]], rtol=1e-4)
    assert_allclose(same, value, rtol=1e-4)
    if form == "graph":
        assert not np.allclose(network(observation(form, x, moved, legal))[0].probs(), probs, 1e-2)
    if form not in FIXED:
        larger = for_jobs(form, 70, spaces.Discrete(71), **settings)
        other, same = larger(observation(form, x, links, np.append(legal, np.ones(65))))
        assert_allclose(other.probs()[0], [*probs[:5], *[0] * 65, probs[5]], rtol=1e-4)
        assert_allclose([same[0], other.entropy()[0]], [value[0], stats.entropy(probs)], rtol=1e-4)


def test_every_kind_of_leaf_follows_its_rows_and_not_their_places():
    x, order = drawn(np.random.default_rng(1), 4)[0], np.array([2, 0, 3, 1])
    small, large = (
        Network(spaces.Dict(jobs=Repeated(ROW, n)), every_leaf(n), **EVERY_LEAF) for n in (4, 7)
    )
    dist = small({"jobs": x})[0]
    action = tree.map_structure(np.asarray, dist.sample()) | {"target": np.array([3])}
    moved = {key: np.argsort(order)[action[key]] for key in ("queue", "target")}
    for key, rubbish in {"bids": 9, "orders": 1, "team": 0}.items():
        tail = np.full((1, 3, *action[key].shape[2:]), rubbish)
        moved[key] = np.concatenate([action[key][:, order], tail], 1)
    expected, found = (
        dist.logp_parts(action),
        large({"jobs": x[order]})[0].logp_parts(action | moved),
    )
    assert_allclose(tree.flatten(found), tree.flatten(expected), rtol=1e-4, atol=1e-5)
    # The leaves that are given the target see which row it is.
    other = dist.logp_parts(action | {"target": np.array([0])})
    assert {key for key in other if other[key] != expected[key]} == {"target", "power", "orders"}


@pytest.mark.parametrize(
    ("space", "dist"),
    [
        *((spaces.Box(-1, 1, (5, 2)), x) for x in ("diag_gaussian", "squashed_gaussian", "beta")),
        *((spaces.Box(-1, 1, (5,)), x) for x in ("truncated_gaussian", "von_mises", "discretized")),
        (spaces.Box(0, 1, (5,)), "dirichlet"),
        (spaces.Box(0, 3, (5, 2), int), "ordinal"),
        (spaces.MultiDiscrete([[2, 3]] * 5), "auto"),
        (spaces.MultiBinary([5, 2]), "auto"),
    ],
    ids=str,
)
def test_absent_rows_add_nothing_to_any_score(space, dist):
    """The oracle is the family itself, on a space with only the present rows."""
    x, shape = drawn(np.random.default_rng(2), 3)[0], (3, *space.shape[1:])
    if isinstance(space, spaces.Box):
        exact = spaces.Box(space.low[:3], space.high[:3], dtype=space.dtype)
    else:
        exact = spaces.MultiDiscrete(space.nvec[:3]) if space.dtype == int else type(space)(shape)
    small = Network(spaces.Box(-9, 9, (3, 3)), exact, dist=dist, for_each="observation")
    large = Network(spaces.Sequence(ROW, stack=True), space, dist=dist, for_each="observation")
    plain = small.head.parts[0].family
    plain = Part("", type(plain), {}, plain.leaf, getattr(plain, "family", plain))
    p, q = (large(rows)[0] for rows in (x, x / 2))
    a, b = (
        plain.distribution(small(rows)[0].inputs[:, : plain.family.width], None, None, None)
        for rows in (x, x / 2)
    )
    action = p.sample()
    found = [p.sampled_action_logp(), p.logp(action), p.entropy(), p.kl(q)]
    logp = a.logp(action[:, :3])
    assert_allclose(found, [logp, logp, a.entropy(), a.kl(b)], rtol=2e-3, atol=1e-4)
    assert_allclose(
        large(x[::-1])[0].deterministic_sample()[0, 2::-1], a.deterministic_sample()[0], atol=1e-5
    )
    assert np.ptp(action[0, 3:]) == 0


def test_metrics_count_only_the_present_rows():
    observed, acted = spaces.Sequence(ROW, stack=True), spaces.Box(-1, 1, (4,))
    dist = Network(observed, acted, dist="beta", for_each="observation")(np.ones((1, 3)))[0]
    (found,) = metrics.by_leaf(*metrics.measure(dist))
    assert_allclose(found["max_entropy"], np.log(2), rtol=1e-6)
    assert_allclose(found["spread"], found["spread"][0], rtol=1e-6)


def test_a_free_spread_is_one_for_all_rows():
    observed, acted = spaces.Box(-9, 9, (4, 3)), spaces.Box(-1, 1, (4, 2))
    network = Network(observed, acted, for_each="observation", state_independent_std=True)
    rng = np.random.default_rng(0)
    first, second = (network(drawn(rng, 4)[0])[0].inputs.numpy().reshape(3, 4, 2) for _ in "ab")
    assert (first[0] != second[0]).all() and (first[1] == second[1, 0]).all() and first[1].all()


def test_a_pick_that_has_no_row_is_never_made_active():
    observed = spaces.Dict(jobs=spaces.Sequence(ROW), walls=spaces.Sequence(ROW))
    acted = spaces.Dict(kind=spaces.Discrete(2), target=spaces.Discrete(3))
    settings = {"picks": {"target": "jobs"}, "only_if": {"target": {"kind": 1}}}
    network = Network(observed, acted, max_rows={"walls": 2}, **settings)
    network.candidates.check(network.candidates.encoding([obs := {"jobs": (), "walls": ()}]))
    dist, value = network(obs)
    assert dist.probs()["kind"].numpy().tolist() == [[1, 0]] and dist.entropy() == 0
    assert np.isfinite(value) and network(obs | {"walls": (np.ones(3),)})[1] != value


def test_a_mask_has_an_axis_for_a_picked_parent():
    observed = spaces.Dict(
        jobs=FORMS["box"](3), legal=spaces.Dict(order=spaces.MultiBinary([4, 2]))
    )
    acted = spaces.Dict(order=spaces.Discrete(2), unit=spaces.Discrete(4))
    settings = {"picks": {"unit": "jobs"}, "given": {"order": "unit"}, "action_mask": "legal"}
    legal = np.int8([[1, 0], [0, 0], [0, 1], [1, 1]])
    obs = {"jobs": drawn(np.random.default_rng(0), 3)[0], "legal": {"order": legal}}
    dist = Network(observed, acted, **settings)(obs)[0]
    units, orders = np.indices(legal.shape).reshape(2, -1)
    logps = [dist.logp({"order": [o], "unit": [u]})[0] for u, o in zip(units, orders, strict=True)]
    assert ((np.exp(logps) > 0) == legal.ravel()).all()
    assert_allclose(special.logsumexp(logps), 0, atol=1e-5)


def test_rows_that_are_tuples_read_alike_as_lists_and_stacked():
    observed = Repeated(spaces.Tuple([spaces.Box(0, 9, ())] * 2), 2)
    encoding = Network(observed, spaces.Discrete(2), picks="observation").candidates.encoding
    forms = [((1, 2), (3, 4)), ([1, 2], [3, 4]), (np.array([1, 3]), np.array([2, 4]))]
    assert encoding(forms).tolist() == [[2, 1, 2, 3, 4]] * 3


def test_the_filter_is_shared_among_the_present_rows():
    candidates = for_jobs("stacked", 6, spaces.Discrete(7), picks="jobs").candidates
    rng, legal = np.random.default_rng(0), np.ones(7)
    each = [100 + drawn(rng, count)[0] for count in (0, 6, 1, 3, 5, 2)]
    x = candidates.encoding([observation("stacked", rows, None, legal) for rows in each])
    together, apart, shared = (RowFilter(candidates) for _ in range(3))
    found = together.batch(x, update=True)
    assert_allclose([apart(row) for row in x], found, atol=1e-5)
    shared.apply_changes(together)
    rows, table = np.concatenate(each, dtype=float), candidates.rows["jobs"].nodes
    expected = (each[-1] - rows.mean(0)) / rows.std(0, ddof=1)
    for filtered in (found[-1], shared(x[-1], update=False)):
        assert_allclose(filtered[table.columns[:2]], expected, rtol=1e-4)
        assert filtered[table.count] == 2 and (filtered[candidates.masks[0].columns] == 1).all()
    # A feature that never varied, such as the instance's size, must not explode on another.
    assert not shared(x[-1] * 3, update=False)[candidates.context.columns].any()


BOX = spaces.Dict(jobs=FORMS["box"](4), clock=spaces.Discrete(3))
FOUR, PICKS = spaces.Discrete(4), {"picks": "jobs"}
PAIR = spaces.Dict(a=FOUR, b=spaces.MultiBinary(4))
REFUSALS = [
    (BOX, FOUR, {"picks": "job"}, r"Discrete\(4\), needs the rows 'job'.*Did you mean 'jobs'"),
    (BOX, FOUR, {"picks": "clock"}, r"'action': 'clock'.*Discrete\(3\) at 'clock' has none"),
    (BOX, spaces.Discrete(3), PICKS, r"Discrete\(3\), needs .* the 4 rows of 'jobs', but it has 3"),
    (BOX, spaces.MultiBinary(5), {"for_each": "jobs"}, "the 4 rows of 'jobs', but it has 5"),
    (BOX, spaces.MultiDiscrete([4, 4]), PICKS, "'jobs'.*cannot use multi_categorical.*slate"),
    (BOX, spaces.MultiDiscrete([2, 2, 2, 3]), {"for_each": "jobs"}, "same number of values"),
    (BOX, spaces.Box(0, 1, (4,)), {"for_each": "jobs", "dist": "mixture"}, "cannot use mixture"),
    (BOX, FOUR, {**PICKS, "for_each": "jobs"}, "twice"),
    (BOX, FOUR, {**PICKS, "fixed_actions": 1}, "has 0 values after its rows"),
    (BOX, FOUR, {**PICKS, "max_rows": {"walls": 3}}, "max_rows needs the rows 'walls'"),
    (BOX, FOUR, {"row_attention": True}, "row_attention needs picks"),
    (BOX, PAIR, PICKS, "Say which one is over the rows 'jobs'"),
    (BOX, PAIR, {"picks": {"c": "jobs"}}, "the rows 'jobs' names 'c'"),
    (BOX, PAIR, {"for_each": {"b": "jobs"}, "given": {"a": "b"}}, "cannot be a parent"),
    (BOX, PAIR, {"picks": {"a": "jobs"}, "only_if": {"b": {"a": 1}}}, "cannot decide only_if"),
    (BOX, PAIR, {"picks": {"a": "jobs"}, "cls": sac.SACConfig}, "cannot work with SAC"),
    (BOX, PAIR["b"], {"for_each": "jobs", "cls": dqn.DQNConfig}, "cannot work with DQN"),
    (BOX, FOUR, {**PICKS, "cls": cql.CQLConfig}, "CQL takes neither"),
    (BOX, FOUR, {**PICKS, "model": {"use_attention": True}}, "the model's use_attention"),
    (BOX, FOUR, {**PICKS, "model": {"custom_model": "mine"}}, "the model's custom_model"),
    (spaces.Dict(jobs=FORMS["graph"](4)), FOUR, {}, "is a Graph.*name it in picks"),
    (FORMS["graph"](4), spaces.Discrete(16_385), {"picks": "observation"}, "limit of 16,384"),
    (
        FORMS["stacked"](4),
        spaces.Discrete(1025),
        {"picks": "observation", "row_attention": True},
        "row_attention takes at most 1,024",
    ),
]


@pytest.mark.parametrize(("observed", "acted", "settings", "message"), REFUSALS)
def test_configure_names_what_cannot_work(observed, acted, settings, message):
    config = settings.get("cls", ppo.PPOConfig)().environment(
        Spaces, env_config={0: observed, 1: acted}
    )
    config.model.update(settings.get("model", {}))
    with pytest.raises(ValueError, match=message):
        tfad.configure(config, **{k: x for k, x in settings.items() if k not in ("cls", "model")})


def test_a_part_that_would_tie_the_policy_to_its_size_is_named():
    observed = spaces.Dict(jobs=FORMS["box"](8), prices=spaces.Box(0, 1, (8,)))
    config = ppo.PPOConfig().environment(Spaces, env_config={0: observed, 1: spaces.Discrete(8)})
    with pytest.warns(UserWarning, match="at 'prices' has an entry for each row of 'jobs'"):
        tfad.configure(config, picks="jobs")


class Spaces(gym.Env):
    def __init__(self, config):
        self.observation_space, self.action_space = config[0], config[1]


def test_an_observation_that_cannot_be_acted_on_is_named():
    candidates = for_jobs("graph", 3, spaces.Discrete(4), picks="jobs").candidates
    x, links = drawn(np.random.default_rng(0), 2)
    for obs, message in [
        ((x, links, [0, 0, 1, 0]), r"Discrete\(4\), has no candidate.*'jobs' has 2 rows"),
        (
            (x, links + np.array([0, 2, 0]), [1, 1, 1, 1]),
            "'jobs' has the edge .* to a node it lacks",
        ),
        ((np.tile(x, (2, 1)), links, [1, 1, 1, 1]), "4 items at 'jobs/nodes'.* holds 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            candidates.check(candidates.encoding([observation("graph", *obs)]))
    with pytest.warns(UserWarning, match="say how many with fixed_actions="):
        candidates.check(
            candidates.encoding([observation("graph", x[:1], 0 * links, [1, 0, 1, 0])])
        )
