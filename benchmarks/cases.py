"""The benchmark's cases and jobs, for this package, RLlib and TensorFlow Probability."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tree
from gymnasium import spaces
from ray.rllib.models.tf import tf_action_dist as stock

import tf_action_dists as tfad

tfd = tfp.distributions
Maker = Callable[[tf.Tensor], Any]


class Tfp:
    """Independent TFP distributions, behind RLlib's method names. Its actions are a list."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def sample(self) -> list[tf.Tensor]:
        self.drawn = [part.sample() for part in self.parts]
        return self.drawn

    def sampled_action_logp(self) -> tf.Tensor:
        return self.logp(self.drawn)

    def logp(self, action: Any) -> tf.Tensor:
        actions = tree.flatten(action)
        if len(actions) < len(self.parts):
            actions = tf.unstack(action, axis=1)
        return tf.add_n([p.log_prob(a) for p, a in zip(self.parts, actions, strict=True)])

    def entropy(self) -> tf.Tensor:
        return tf.add_n([part.entropy() for part in self.parts])

    def kl(self, other: Tfp) -> tf.Tensor:
        return tf.add_n([p.kl_divergence(q) for p, q in zip(self.parts, other.parts, strict=True)])


def _normal(x: tf.Tensor) -> Any:
    mean, log_std = tf.split(x, 2, 1)
    return tfd.Independent(tfd.Normal(mean, tf.exp(log_std)), 1)


def _squashed(x: tf.Tensor) -> Tfp:
    mean, log_std = tf.split(x, 2, 1)
    normal = tfd.Normal(mean, tf.exp(tf.clip_by_value(log_std, -5, 2)))
    return Tfp(tfd.Independent(tfd.TransformedDistribution(normal, tfp.bijectors.Tanh()), 1))


def _beta(x: tf.Tensor) -> Tfp:
    shapes = 1 + tf.nn.softplus(tf.clip_by_value(x, -13.8155, 13.8155))
    return Tfp(tfd.Independent(tfd.Beta(*tf.split(shapes, 2, 1)), 1))


def _branches(sizes: list[int], x: tf.Tensor) -> Tfp:
    if len(set(sizes)) == 1:  # as one tensor, which is how a TFP user would write it
        return Tfp(tfd.Independent(tfd.Categorical(tf.reshape(x, [-1, len(sizes), sizes[0]])), 1))
    return Tfp(*map(tfd.Categorical, tf.split(x, sizes, 1)))


@dataclasses.dataclass
class Case:
    name: str
    width: int
    makers: dict[str, Maker]
    has_entropy: bool = True  # in RLlib; if not, "learn" is logp alone for all three
    has_kl: bool = True  # in TFP
    in_targets: bool = True

    def arguments(self, job: str, rows: int) -> list[Any]:
        x, old = np.random.default_rng(0).normal(0, 0.3, (2, rows, self.width)).astype(np.float32)
        if job == "act":
            return [x]
        return [x, old, tree.map_structure(np.asarray, self.makers["ours"](old, seed=0).sample())]  # type: ignore[call-arg]

    def job(self, job: str, library: str) -> Callable[..., Any]:
        if library == "floor":
            return lambda x, *rest: tf.identity(x)
        make = self.makers[library]

        def act(x: tf.Tensor) -> Any:
            dist = make(x)
            return dist.sample(), dist.sampled_action_logp()

        def learn(x: tf.Tensor, old: tf.Tensor, action: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                dist = make(x)
                value = dist.logp(action)
                if self.has_entropy:
                    value = value + dist.entropy()
                if self.has_entropy and self.has_kl:
                    value = value + make(old).kl(dist)
            return value, tape.gradient(value, x)

        return act if job == "act" else learn


def _case(name: str, width: int, cls: str, peer: Maker, arguments: Any = (), **flags: bool) -> Case:
    ours, rllib = (
        functools.partial(getattr(m, cls), model=None, **dict(arguments)) for m in (tfad, stock)
    )
    return Case(name, width, {"ours": ours, "rllib": rllib, "tfp": peer}, **flags)


def multi_categorical(name: str, sizes: list[int], **flags: bool) -> Case:
    peer = functools.partial(_branches, sizes)
    return _case(name, sum(sizes), "MultiCategorical", peer, {"input_lens": sizes}, **flags)


def _truncated(x: tf.Tensor) -> Tfp:
    mean, log_std = tf.split(x, 2, 1)
    return Tfp(tfd.Independent(tfd.TruncatedNormal(mean, tf.exp(log_std), -1.0, 1.0), 1))


def _von_mises(x: tf.Tensor) -> Tfp:
    right, up, log_std = tf.split(x, 3, 1)
    return Tfp(tfd.Independent(tfd.VonMises(tf.atan2(up, 1 + right), tf.exp(-2 * log_std)), 1))


def _mixture(x: tf.Tensor) -> Tfp:
    """Five truncated components on Box(-1, 1, (6,)), which start where ours do."""
    logits, mean, log_std = tf.split(x, [5, 30, 30], 1)
    start = np.float32([np.roll(np.arange(-2, 3) / 4, i) for i in range(6)]).T
    mean, std = tf.reshape(mean, [-1, 5, 6]) + start, tf.exp(tf.reshape(log_std, [-1, 5, 6]))
    parts = tfd.Independent(tfd.TruncatedNormal(mean, std / 8**0.5, -1.0, 1.0), 1)
    return Tfp(tfd.MixtureSameFamily(tfd.Categorical(logits), parts))


class _Bins(Tfp):
    """Eleven values on [-1, 1], as a TFP user would scale a categorical's."""

    def __init__(self, x: tf.Tensor) -> None:
        super().__init__(*_branches([11] * (x.shape[1] // 11), x).parts)

    def sample(self) -> list[tf.Tensor]:
        self.drawn = [tf.cast(self.parts[0].sample(), tf.float32) / 5 - 1]
        return self.drawn

    def logp(self, action: Any) -> tf.Tensor:
        return super().logp(tf.cast(tree.flatten(action)[0] * 5 + 5.5, tf.int32))


def _ordinal(x: tf.Tensor) -> Tfp:
    peak, log_std = tf.split(x, 2, 1)
    curve = tfd.Normal(peak, tf.exp(log_std) / 2)
    return Tfp(tfd.Categorical(curve.log_prob(np.linspace(-1, 1, 1001, dtype=np.float32))))


def _named(
    name: str, space: spaces.Space, dist: Any, peer: Maker | None = None, **flags: bool
) -> Case:
    """A family that RLlib lacks."""
    cls = tfad.distribution_for(space, dist)
    makers = {"ours": cls, **({"tfp": peer} if peer else {})}
    return Case(name, cls.required_model_output_shape(space), makers, in_targets=False, **flags)


def _mixed_dict() -> Case:
    kinds = [
        (spaces.Discrete(6), 6, "Categorical"),
        (spaces.Box(-1, 1, (3,)), 6, "DiagGaussian"),
    ] * 8
    space = spaces.Dict({f"{i:02}": kind[0] for i, kind in enumerate(kinds)})

    def maker(module: Any) -> Maker:
        return functools.partial(
            module.MultiActionDistribution,
            model=None,
            child_distributions=[getattr(module, kind[2]) for kind in kinds],
            input_lens=[kind[1] for kind in kinds],
            action_space=space,
        )

    def peer(x: tf.Tensor) -> Tfp:
        return Tfp(
            *(_normal(z) if i % 2 else tfd.Categorical(z) for i, z in enumerate(tf.split(x, 16, 1)))
        )

    return Case(
        "dict_16", 96, {"ours": maker(tfad), "rllib": maker(stock), "tfp": peer}, in_targets=False
    )


# Neither peer can draw and score 10 items of 10,000.
_SLATE = functools.partial(
    tfad.SlateMultiCategorical, action_space=spaces.MultiDiscrete([10_000] * 10)
)

CASES = {
    case.name: case
    for case in [
        _case("categorical_18", 18, "Categorical", lambda x: Tfp(tfd.Categorical(x))),
        multi_categorical("multi_32x7", [7] * 32),
        multi_categorical("multi_ragged", [6, 4, 4, 4, 4, 7, 49]),
        _case("diag_gaussian_17", 34, "DiagGaussian", lambda x: Tfp(_normal(x))),
        _case("squashed_gaussian_17", 34, "SquashedGaussian", _squashed, has_entropy=False),
        _case("beta_17", 34, "Beta", _beta, has_entropy=False),
        _case("dirichlet_32", 32, "Dirichlet", lambda x: Tfp(tfd.Dirichlet(tf.exp(x) + 1e-7))),
        _case(
            "categorical_1000",
            1000,
            "Categorical",
            lambda x: Tfp(tfd.Categorical(x)),
            in_targets=False,
        ),
        Case("slate_10_of_10000", 10_000, {"ours": _SLATE}, has_entropy=False, in_targets=False),
        _mixed_dict(),
        _named(
            "truncated_gaussian_17",
            spaces.Box(-1, 1, (17,)),
            "truncated_gaussian",
            _truncated,
            has_kl=False,
        ),
        _named("discretized_17", spaces.Box(-1, 1, (17,)), "discretized", _Bins),
        _named("von_mises_17", spaces.Box(-np.pi, np.pi, (17,)), "von_mises", _von_mises),
        _named("mixture_5x6", spaces.Box(-1, 1, (6,)), "mixture", _mixture, has_entropy=False),
        _named("ordinal_1001", spaces.Discrete(1001), "ordinal", _ordinal),
        _named("subset_10_of_1000", spaces.MultiBinary(1000), ("subset", {"k": 10})),
        multi_categorical("multi_2x50_5000", [2] * 50 + [5000], in_targets=False),
    ]
}


def check_agreement(case: Case) -> None:
    """Raise unless the peers' values and gradients match ours."""
    arguments = tree.map_structure(tf.constant, case.arguments("learn", 16))
    results = {library: case.job("learn", library)(*arguments) for library in case.makers}
    for library, result in results.items():
        for ours, theirs in zip(results["ours"], result, strict=True):
            np.testing.assert_allclose(ours, theirs, 2e-3, 2e-3, err_msg=f"{case.name}, {library}")
