"""Seeded random spaces of dependent leaves, with random masks, and what enumeration says of them.

Nothing here knows how a head lays its inputs out, or how it looks ahead.
"""

import itertools

import numpy as np
from gymnasium import spaces

import tf_action_dists as tfad


class Tree:
    """Actions are dicts of indices `[..., elements]`, and a Discrete may start anywhere."""

    def __init__(self, seed, rows=2):
        rng = self.rng = np.random.default_rng(seed)
        self.names = rng.permutation(list("abcde"))[: rng.integers(2, 6)].tolist()  # by turn
        self.sizes, self.leaves, self.dist, self.given, self.only_if = {}, {}, {}, {}, {}
        for place, name in enumerate(self.names):
            self._add_leaf(name)
            self._add_rules(name, self.names[:place])
        if not (self.given or self.only_if):
            self.given[self.names[1]] = [self.names[0]]
        self.head = tfad.ActionHead(
            spaces.Dict(self.leaves), self.dist, given=self.given, only_if=self.only_if
        )
        self.masks = {name: self._mask(name, rows) for name in self.names if rng.random() < 0.7}
        self.inputs = rng.normal(size=(2, rows, self.head.width))
        each = [itertools.product(*map(range, self.sizes[name])) for name in self.names]
        columns = zip(*itertools.product(*each), strict=True)
        self.actions = dict(zip(self.names, map(np.array, columns), strict=True))

    def _add_leaf(self, name):
        kind = self.rng.choice(["one", "chain", "several", "bits"], p=[0.7, 0.14, 0.08, 0.08])
        n = int(self.rng.integers(2, 4))
        self.sizes[name] = {"one": (n,), "bits": (2, 2)}.get(kind, (2, n))
        if kind == "one":
            self.leaves[name] = spaces.Discrete(n, start=int(self.rng.integers(-2, 3)))
        else:
            is_bits = kind == "bits"
            self.leaves[name] = spaces.MultiBinary(2) if is_bits else spaces.MultiDiscrete([2, n])
        if kind == "chain":
            self.dist[name] = "autoregressive"

    def _add_rules(self, name, earlier):
        rng = self.rng
        if parents := [p for p in rng.permutation(earlier).tolist() if rng.random() < 0.55][:2]:
            self.given[name] = parents
        free = [key for key in earlier if self.is_maskable(key) and rng.random() < 0.3]
        for key in free[:2]:
            # The first value always passes, so that no two conditions contradict each other.
            listed = list(itertools.product(*map(range, self.sizes[key])))
            kept = np.array([x for x in listed[:-1] if not any(x) or rng.random() < 0.4])
            self.only_if.setdefault(name, {})[key] = self.in_env_units(key, kept).tolist()

    def is_maskable(self, name):
        return len(self.sizes[name]) == 1 or name in self.dist

    def _mask(self, name, rows):
        """The parents that it has axes for, whether it has one per element, and its entries."""
        parents = self.given.get(name, [])
        in_turn = sorted(parents, key=self.names.index)
        may = all(map(self.is_maskable, parents)) and all(
            early in self.given.get(late, []) for early, late in itertools.combinations(in_turn, 2)
        )
        axes = parents if may and self.rng.random() < 0.8 else []
        is_joint = name in self.dist and self.rng.random() < 0.7
        own = self.sizes[name] if is_joint else [sum(self.sizes[name])]
        shape = [rows, *(n for p in axes for n in self.sizes[p]), *own]
        return axes, is_joint, self.rng.random(shape) < (0.5 if axes or is_joint else 0.75)

    @property
    def mask(self):
        """One without axes for its parents gets them with a size of 1, which is unambiguous."""
        found = {}
        for name, (axes, _, allowed) in self.masks.items():
            ones = [
                1 for parent in self.given.get(name, []) if not axes for _ in self.sizes[parent]
            ]
            found[name] = allowed.reshape(len(allowed), *ones, *allowed.shape[1:])
        return found

    def in_env_units(self, name, x):
        leaf = self.leaves[name]
        return x[..., 0] + leaf.start if isinstance(leaf, spaces.Discrete) else x

    def indices(self, action):
        """The inverse of `in_env_units`, for a whole action."""
        return {
            name: np.asarray(action[name])[..., None] - leaf.start
            if isinstance(leaf, spaces.Discrete)
            else np.asarray(action[name])
            for name, leaf in self.leaves.items()
        }

    def counts(self, name, action):
        found = np.ones(action[name].shape[:-1], bool)
        for key, values in self.only_if.get(name, {}).items():
            x = self.in_env_units(key, action[key]).reshape(*found.shape, 1, -1)
            is_listed = (x == np.reshape(values, (len(values), -1))).all(-1).any(-1)
            found &= is_listed & self.counts(key, action)
        return found

    def classes(self, action):
        """A number for each action, equal for those that differ only where they do not count."""
        number = 0
        for name in self.names:
            own = np.ravel_multi_index(np.moveaxis(action[name], -1, 0), self.sizes[name])
            number = number * 7 + (1 + own) * self.counts(name, action)
        return number

    def is_legal(self, action, row):
        found = True
        for name, (axes, is_joint, allowed) in self.masks.items():
            where = tuple(x for p in axes for x in np.moveaxis(action[p], -1, 0))
            own, sizes = np.moveaxis(action[name], -1, 0), self.sizes[name]
            if is_joint:
                is_allowed = allowed[row][(*where, *own)]
            else:
                starts = np.cumsum([0, *sizes[:-1]])
                is_allowed = np.all(
                    [allowed[row][(*where, x + at)] for x, at in zip(own, starts, strict=True)], 0
                )
            found = found & (is_allowed | ~self.counts(name, action))
        return np.broadcast_to(found, action[self.names[0]].shape[:-1])

    @property
    def has_idle_axis(self):
        """Whether a mask has an axis for a parent that may be idle while its child counts."""
        return any(
            (self.counts(name, self.actions) & ~self.counts(parent, self.actions)).any()
            for name, (axes, *_) in self.masks.items()
            for parent in axes
        )
