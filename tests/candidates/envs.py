"""Envs whose observations hold rows, in each form, and the actions that they may be given."""

import gymnasium as gym
import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.utils.spaces.repeated import Repeated

ROW = spaces.Box(-9, 9, (3,))
RECORD = spaces.Dict(kind=spaces.Discrete(2), x=spaces.Box(-9, 9, (2,)))
FORMS = {
    "box": lambda n: spaces.Box(-9, 9, (n, 3), np.float64),
    "columns": lambda n: spaces.Dict(kind=spaces.MultiDiscrete([2] * n), x=spaces.Box(-9, 9, (n,))),
    "sequence": lambda n: spaces.Sequence(RECORD),
    "stacked": lambda n: spaces.Sequence(ROW, stack=True),
    "stacked records": lambda n: spaces.Sequence(RECORD, stack=True),
    "repeated": lambda n: Repeated(ROW, n),
    "graph": lambda n: spaces.Graph(ROW, spaces.Discrete(2)),
}
FIXED = ("box", "columns")


def rows_in(form, x, links=None):
    """`x` has three numbers for each row, of which the first is its worth. `links` has edges."""
    kinds = np.int64(x[:, 2] > 0)
    if form == "graph":
        return spaces.GraphInstance(x, links[:, 2], links[:, :2])
    if form == "sequence":
        return tuple({"kind": kind, "x": row[:2]} for kind, row in zip(kinds, x, strict=True))
    if form in ("columns", "stacked records"):
        return {"kind": kinds, "x": x[:, 0] if form == "columns" else x[:, :2]}
    return list(x) if form == "repeated" else x


def drawn(rng, count):
    links = rng.integers(max(count, 1), size=(2 * count, 3)) % [2**20, 2**20, 2]
    return rng.normal(size=(count, 3)).astype(np.float32), links


def one_pick(n):
    return spaces.Discrete(n + 1, start=1)


def every_leaf(n):
    return spaces.Dict(
        bids=spaces.Box(2, 4, (n, 2)),
        kind=spaces.Discrete(2),
        orders=spaces.MultiDiscrete([3] * n, start=[1] * n),
        power=spaces.Box(0, 1, (1,)),
        queue=spaces.MultiDiscrete([n] * 2),
        target=spaces.Discrete(n + 1),
        team=spaces.MultiBinary(n),
    )


EVERY_LEAF = {
    "dist": {"queue": "slate", "team": ("subset", {"k": 2}), "bids": "beta"},
    "picks": dict.fromkeys(["queue", "target", "team"], "jobs"),
    "for_each": dict.fromkeys(["bids", "orders"], "jobs"),
    "given": {"power": "target", "orders": ["target", "team"], "queue": "kind"},
}


class Jobs(gym.Env):
    """It pays the worth of the picked row. A last value of the pick waits, and pays nothing.

    It checks each action against the rows and the mask, which rules out each row of the worst kind.
    """

    def __init__(self, config):
        self.form, self.n = config.get("form", "box"), config.get("n", 5)
        self.is_nest, n = config.get("nest", False), self.n
        self.action_space = (every_leaf if self.is_nest else one_pick)(n)
        legal = spaces.MultiBinary(n + 1)
        if self.is_nest:
            legal = spaces.Dict(target=legal, orders=spaces.MultiBinary([n, 3]))
        self.observation_space = spaces.Dict(jobs=FORMS[self.form](n), clock=spaces.Discrete(4))
        self.is_masked = config.get("masked", True)
        if self.is_masked:
            self.observation_space["legal"] = legal

    def observe(self):
        count = self.n if self.form in FIXED else self.np_random.integers(2, self.n + 1)
        self.x, links = drawn(self.np_random, count)
        self.legal = np.ones(self.n + 1, np.int8)  # It allows the absent rows too.
        self.legal[:count] = (self.x[:, 1] > -1) | (not self.is_masked)
        self.orders = np.zeros((self.n, 3), np.int8)  # It allows the absent rows nothing.
        self.orders[:count] = self.x * [1, 1, 0] >= 0
        obs = {"jobs": rows_in(self.form, self.x, links), "clock": self.t}
        legal = {"target": self.legal, "orders": self.orders} if self.is_nest else self.legal
        return obs | ({"legal": legal} if self.is_masked else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        count, target = len(self.x), action["target"] if self.is_nest else action - 1
        assert self.legal[target] and (target < count or target == self.n)
        if self.is_nest:
            assert len(set(action["queue"])) == 2 and action["queue"].max() < count
            assert action["team"][:count].sum() == action["team"].sum() == 2
            assert self.orders[range(count), action["orders"][:count] - 1].all()
            assert (action["orders"][count:] == 1).all() and (action["bids"][count:] == 3).all()
        reward, self.t = self.x[target, 0] if target < count else 0.0, self.t + 1
        return self.observe(), float(reward), self.t == 3, False, {}

    def best(self):
        worths = np.where(self.legal[: len(self.x)], self.x[:, 0], -9)
        return 1 + (int(worths.argmax()) if worths.max() > 0 else self.n)


def feeds_for(env, obs):
    """The inputs of an export, for a batch of one. Rows that vary are padded with rubbish."""
    named = {"_".join(path): x for path, x in tree.flatten_with_path({**obs, "jobs": {}})}
    parts = {"jobs": obs["jobs"]}
    if env.form == "graph":
        parts = {f"jobs_{key}": x for key, x in obs["jobs"]._asdict().items()}
    for name, x in parts.items():
        if env.form not in FIXED:
            named[f"{name}_count"], size = len(x), 2 * env.n if "edge" in name else env.n
            x = np.concatenate([x, np.ones((size - len(x), *np.shape(x)[1:]))])
        named[name] = x
    return {name: np.asarray(x)[None] for name, x in named.items()}
