"""Every class, beside an oracle made of SciPy and enumeration. An oracle describes one row."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import integrate, special, stats

import tf_action_dists as tfad
from tf_action_dists._families.gumbel_softmax import Concrete


class Finite:
    """A distribution given as {action: probability}."""

    def __init__(self, table):
        self.table = table

    def logp(self, x):
        return np.log(self.table[tuple(np.ravel(x).tolist())])

    def entropy(self):
        return stats.entropy(list(self.table.values()))

    def kl(self, other):
        return stats.entropy(list(self.table.values()), list(other.table.values()))

    def fit(self, draws):
        """The p-value of the draws."""
        rows = [tuple(np.ravel(x).tolist()) for x in draws]
        expected = len(rows) * np.array(list(self.table.values()))
        return stats.chisquare([rows.count(a) for a in self.table], expected).pvalue


def branches(sizes, start=0, temperature=1.0):
    def oracle(x):
        probs = [special.softmax(z / temperature) for z in np.split(x, np.cumsum(sizes)[:-1])]
        return Finite(
            {
                tuple(np.add(a, start).tolist()): np.prod(
                    [p[i] for p, i in zip(probs, a, strict=True)]
                )
                for a in itertools.product(*map(range, sizes))
            }
        )

    return oracle


def bits(x):
    return branches([2] * len(x))(np.stack([0 * x, x], 1).ravel())


def plackett_luce(k):
    def oracle(x):
        def probability(slate):
            left, p = list(range(len(x))), 1.0
            for item in slate:
                z = x[left] if np.isfinite(x[left]).any() else np.zeros(len(left))
                p *= special.softmax(z)[left.index(item)]
                left.remove(item)
            return p

        return Finite({s: probability(s) for s in itertools.permutations(range(len(x)), k)})

    return oracle


class Product:
    """Independent scalars, each a SciPy distribution under an increasing map."""

    def __init__(self, parts, inverse=lambda x: x, log_slope=lambda z: 0 * z):
        self.parts, self.inverse, self.log_slope = parts, inverse, log_slope

    def logp(self, x):
        z = self.inverse(np.ravel(x).astype(float))
        return sum(p.logpdf(v) - self.log_slope(v) for p, v in zip(self.parts, z, strict=True))

    @staticmethod
    def mean(part, f):
        grid = part.ppf([1e-15, 0.5, 1 - 1e-15])
        return sum(
            integrate.tanhsinh(lambda z: part.pdf(z) * f(z), a, b).integral
            for a, b in itertools.pairwise(grid)
        )

    def entropy(self):
        return sum(p.entropy() + self.mean(p, self.log_slope) for p in self.parts)

    def kl(self, other):
        pairs = zip(self.parts, other.parts, strict=True)
        return sum(-p.entropy() - self.mean(p, q.logpdf) for p, q in pairs)

    def fit(self, draws):
        z = self.inverse(draws.reshape(len(draws), -1).astype(float))
        return min(stats.kstest(z[:, i], p.cdf).pvalue for i, p in enumerate(self.parts))


def normals(x, std_scale=1.0):
    return [stats.norm(m, std_scale * np.exp(s)) for m, s in zip(*np.split(x, 2), strict=True)]


def squashed(x):
    return Product(
        normals(x, 0.7), lambda a: np.arctanh((a - 1) / 3), lambda z: np.log(3 / np.cosh(z) ** 2)
    )


def betas(x):
    a, b = np.split(1 + np.logaddexp(0, x), 2)
    return Product([stats.beta(a[0], b[0], -2, 4), stats.beta(a[1], b[1], 0, 5)])


class Dirichlets:
    def __init__(self, n, x):
        self.a = np.exp(x).reshape(-1, n) + 1e-7

    def logp(self, x):
        x = np.reshape(x, self.a.shape).astype(float)
        return sum(stats.dirichlet(a).logpdf(v / v.sum()) for a, v in zip(self.a, x, strict=True))

    def entropy(self):
        return sum(stats.dirichlet(a).entropy() for a in self.a)

    def kl(self, other):
        a, b = self.a, other.a
        mean_log = special.digamma(a) - special.digamma(a.sum(1, keepdims=True))
        log_norm = special.gammaln(b.sum(1)).sum() - special.gammaln(b).sum()
        return -self.entropy() - log_norm - ((b - 1) * mean_log).sum()

    def fit(self, draws):
        rest = self.a.sum(1, keepdims=True) - self.a
        return Product(list(map(stats.beta, self.a.ravel(), rest.ravel()))).fit(draws)


class Relaxed:
    def __init__(self, x):
        self.x, self.categorical = x, branches([len(x)])(x)
        self.table, self.entropy = self.categorical.table, self.categorical.entropy
        self.kl = self.categorical.kl

    def logp(self, x):
        return np.dot(x, special.log_softmax(self.x))

    def fit(self, draws):
        # The log ratio of two entries is logistic, with scale 1 / temperature.
        ratio = 0.5 * np.log(draws[:, 0] / draws[:, 1]) - self.x[0] + self.x[1]
        return min(self.categorical.fit(draws.argmax(1)), stats.kstest(ratio, "logistic").pvalue)


class Point:
    def __init__(self, x):
        self.x = x

    def logp(self, *_):
        return 0.0

    entropy = kl = logp

    def fit(self, draws):
        return float(np.allclose(draws, self.x))


class Nest:
    def __init__(self, x):
        self.parts = [branches([3], -1)(x[:3]), Product(normals(x[3:7])), bits(x[7:])]

    def logp(self, x):
        return sum(p.logp(v) for p, v in zip(self.parts, tree.flatten(x), strict=True))

    def entropy(self):
        return sum(p.entropy() for p in self.parts)

    def kl(self, other):
        return sum(p.kl(q) for p, q in zip(self.parts, other.parts, strict=True))

    def fit(self, draws):
        return min(p.fit(v) for p, v in zip(self.parts, tree.flatten(draws), strict=True))


def truncated(x):
    (mean, log_std), (middle, half) = np.split(x, 2), np.array([[0, 2.5], [2, 2.5]])
    std = np.exp(log_std)
    ends = (-1 - mean) / std, (1 - mean) / std
    return Product(list(map(stats.truncnorm, *ends, middle + half * mean, half * std)))


def angles(x):
    """On Box(0, 360). SciPy's lie around their centre, so they are taken from there."""
    right, up, log_std = np.split(x, 3)
    centre = np.arctan2(up, 1 + right)
    found = Product(
        [stats.vonmises(kappa) for kappa in np.exp(-2 * log_std)],
        lambda a: (np.radians(a) - centre) % (2 * np.pi) - np.pi,
        lambda z: np.log(180 / np.pi) + 0 * z,
    )
    grid = np.linspace(0, 2 * np.pi, 400, endpoint=False)[:, None]
    found.heights = stats.vonmises.pdf(grid, np.exp(-2 * log_std), centre)
    found.kl = lambda other: stats.entropy(found.heights, other.heights).sum()
    return found


class Blend:
    """Two components on Box(-1, 1, (2,)), which start at ±0.5 sqrt(0.5), with that as their std."""

    def __init__(self, x):
        self.weights, (mean, log_std) = special.softmax(x[:2]), x[2:].reshape(2, 2, 2)
        mean, std = mean + np.array([[-1, 1], [1, -1]]) / 8**0.5, np.exp(log_std) / 8**0.5
        self.parts = stats.truncnorm((-1 - mean) / std, (1 - mean) / std, mean, std)

    def logp(self, x):
        return special.logsumexp(self.parts.logpdf(np.float64(x)).sum(1), b=self.weights)

    def fit(self, draws):
        cells = np.diff(self.parts.cdf(np.linspace(-1, 1, 5)[:, None, None]), axis=0)
        expected = np.einsum("k,ik,jk->ij", self.weights, cells[..., 0], cells[..., 1])
        seen = np.histogram2d(*draws.T, 4, [[-1, 1]] * 2)[0]
        return stats.chisquare(seen.ravel(), len(draws) * expected.ravel()).pvalue


def ordinal_bins(x):
    """Tang and Agrawal's formula, with three bins in each dimension of BOUNDED."""
    s = special.expit(x.reshape(2, 3))
    logits = [np.log(r[: i + 1]).sum() + np.log(1 - r[i + 1 :]).sum() for r in s for i in range(3)]
    table = branches([3, 3])(np.array(logits)).table
    return Finite({(2.0 * i - 2, 2.5 * j): p for (i, j), p in table.items()})


def peaks(sizes, start):
    def oracle(x):
        logits = [
            stats.norm.logpdf(np.linspace(-1, 1, n), peak, np.exp(log_std) / 2)
            for n, peak, log_std in zip(sizes, *np.split(x, 2), strict=True)
        ]
        return branches(sizes, start)(np.concatenate(logits))

    return oracle


def subsets(k):
    def oracle(x):
        bits = [b for b in itertools.product((0, 1), repeat=len(x)) if sum(b) == k]
        logits = [np.sum(x, where=np.bool_(b)) for b in bits]
        return Finite(dict(zip(bits, special.softmax(logits), strict=True)))

    return oracle


def allocations(sizes, total, *, at_most=False, allowed=None):
    """List every allocation, with the weight that the manual gives it. Values count from zero."""
    allowed = [np.ones(n, bool) for n in sizes] if allowed is None else allowed
    values = list(map(np.flatnonzero, allowed))
    lowest, highest = (np.array([end(v) for v in values]) for end in (min, max))
    moves, room = highest > lowest, min(total, highest.sum()) - lowest.sum()

    def oracle(x):
        logits, log_stds = np.split(np.asarray(x, float), 2)
        shares = special.softmax([*np.where(moves, logits, -np.inf), 0 if at_most else -np.inf])
        std = np.maximum(0.5 * max(room / (moves.sum() + at_most), 1) * np.exp(log_stds), 0.05)
        each = np.array(list(itertools.product(*values)))
        each = each[each.sum(1) <= total if at_most else each.sum(1) == total]
        logs = stats.norm(lowest + room * shares[:-1], std).logpdf(each).sum(1)
        found = Finite(dict(zip(map(tuple, each.tolist()), special.softmax(logs), strict=True)))
        found.actions, found.logps = each, special.log_softmax(logs)
        return found

    return oracle


@dataclasses.dataclass
class Case:
    name: str
    make: Callable
    width: int
    space: spaces.Space
    oracle: Callable
    dist: object = "auto"  # the same for a head
    estimated: bool = False  # entropy and KL
    skip: tuple = ()  # checks of check_family

    def inputs(self, *lead, seed=0, dtype=np.float32):
        return np.random.default_rng(seed).normal(0, 0.6, (*lead, self.width)).astype(dtype)


def bound(name, space, width, oracle, dist="auto", **options):
    return Case(
        name, tfad.distribution_for(space, dist, **options), width, space, oracle, (dist, options)
    )


P = functools.partial
SLATES = [(0, 1), (2, 0), (1, 3), (3, 2), (1, 0)]
SLATE_SPACE = spaces.MultiDiscrete([4, 4])
NEST = spaces.Dict(
    b=spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.MultiBinary(2)]),
    a=spaces.Discrete(3, start=-1),
)
LINE = spaces.Box(-np.inf, np.inf, (2,))
BOUNDED = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))

CASES = [
    Case(
        "categorical",
        P(tfad.Categorical, temperature=0.7),
        4,
        spaces.Discrete(4),
        branches([4], 0, 0.7),
        ("categorical", {"temperature": 0.7}),
    ),
    bound("wide_categorical", spaces.Discrete(50, start=3), 50, branches([50], 3)),
    Case(
        "even",
        P(tfad.MultiCategorical, input_lens=[3, 3]),
        6,
        spaces.MultiDiscrete([3, 3]),
        branches([3, 3]),
    ),
    bound(
        "ragged",
        spaces.Box(np.array([-1, 2, 5]), np.array([0, 5, 5]), dtype=np.int8),
        7,
        branches([2, 4, 1], [-1, 2, 5]),
    ),
    bound("equal_runs", spaces.MultiDiscrete([2, 2, 3, 3]), 10, branches([2, 2, 3, 3])),
    bound("many_runs", spaces.MultiDiscrete([2, 1, 3, 1, 2, 3]), 12, branches([2, 1, 3, 1, 2, 3])),
    Case("bernoulli", tfad.Bernoulli, 3, spaces.MultiBinary(3), bits),
    Case("one_bit", tfad.Bernoulli, 1, spaces.MultiBinary(1), bits),
    Case(
        "slate",
        P(tfad.SlateMultiCategorical, action_space=spaces.MultiDiscrete([4] * 3)),
        4,
        spaces.MultiDiscrete([4] * 3),
        plackett_luce(3),
        "slate",
        estimated=True,
    ),
    Case(
        "slate_table",
        P(tfad.SlateMultiCategorical, action_space=SLATE_SPACE, all_slates=SLATES),
        5,
        SLATE_SPACE,
        lambda x: Finite(dict(zip(SLATES, special.softmax(x), strict=True))),
        ("slate", {"all_slates": SLATES}),
    ),
    Case(
        "gumbel_softmax",
        P(tfad.GumbelSoftmax, temperature=0.5),
        3,
        Simplex((3,)),
        Relaxed,
        (Concrete, {"temperature": 0.5}),
        skip=("mass", "draws", "entropy", "kl", "draw_gradients"),  # its logp is the categorical's
    ),
    Case(
        "diag_gaussian",
        P(tfad.DiagGaussian, std_scale=1.5),
        4,
        LINE,
        lambda x: Product(normals(x, 1.5)),
        ("diag_gaussian", {"std_scale": 1.5}),
    ),
    Case(
        "squashed_gaussian",
        P(tfad.SquashedGaussian, low=-2, high=4, std_scale=0.7),
        4,
        spaces.Box(-2, 4, (2,)),
        squashed,
        ("squashed_gaussian", {"std_scale": 0.7}),
    ),
    Case("beta", P(tfad.Beta, low=BOUNDED.low, high=BOUNDED.high), 4, BOUNDED, betas, "beta"),
    Case("deterministic", tfad.Deterministic, 2, LINE, Point, "deterministic"),
    Case("dirichlet", tfad.Dirichlet, 3, Simplex((3,)), P(Dirichlets, 3)),
    bound("dirichlets", Simplex((2, 3)), 6, P(Dirichlets, 3)),
    bound("truncated_gaussian", BOUNDED, 4, truncated, "truncated_gaussian"),
    bound("von_mises", spaces.Box(0, 360, (2,)), 6, angles, "von_mises"),
    dataclasses.replace(
        bound("mixture", spaces.Box(-1, 1, (2,)), 10, Blend, "mixture", components=2),
        estimated=True,
    ),
    bound("discretized", BOUNDED, 6, ordinal_bins, "discretized", bins=3, ordinal=True),
    bound(
        "ordinal", spaces.MultiDiscrete([3, 4], start=[1, -2]), 4, peaks([3, 4], [1, -2]), "ordinal"
    ),
    bound("subset", spaces.MultiBinary(5), 5, subsets(2), "subset", k=2),
    bound(
        "allocation",
        spaces.MultiDiscrete([3, 4, 2]),
        6,
        allocations([3, 4, 2], 3),
        "allocation",
        total=3,
    ),
    bound("multi_action", NEST, 9, Nest),
]

# The others vary a size or a layout, which the oracles check more cheaply.
_VARIANTS = "wide_categorical even equal_runs many_runs one_bit slate_table dirichlets multi_action"
FAMILY_CASES = [case for case in CASES if case.name not in _VARIANTS.split()]


def row(nest, index):
    return tree.map_structure(lambda x: np.asarray(x)[index], nest)
