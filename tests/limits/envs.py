"""Envs with limits, which raise at any action that breaks them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PLANT = spaces.Dict(
    cash=spaces.Box(0, 40, (3,)),
    order=spaces.Box(-2, 6, (2,), np.int32),
    power=spaces.Box(-300, 500, (2,)),
    tool=spaces.Discrete(3),
    units=spaces.MultiDiscrete([5] * 3),
)
LIMITED = {
    "dist": {"cash": ("allocation", {"at_most": "money"}), "units": ("allocation", {"total": 6})},
    "action_bounds": "limits",
    "action_mask": "legal",
}


class Plant(gym.Env):
    """It pays for power near its high. Limits are in float64, and come in the way that is asked."""

    def __init__(self, config):
        self.source, self.leaves = config.get("source", "info"), config.get("leaves", list(PLANT))
        self.action_space = spaces.Dict({key: PLANT[key] for key in self.leaves})
        self.observation_space = spaces.Box(-1, 1, (2,))
        if self.source == "observation":
            pair = spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,))] * 2)
            limits = spaces.Dict(power=pair, order=spaces.Box(-2, 6, (2, 2), np.int32))
            legal = spaces.Dict(tool=spaces.MultiBinary(3), units=spaces.MultiBinary(15))
            self.observation_space = spaces.Dict(
                x=self.observation_space, limits=limits, legal=legal
            )
        if self.source == "method":
            self.limits = lambda: self.now["limits"]
        self.actions = []

    def observe(self):
        rng = self.np_random
        low = rng.uniform(-300, 400, 2)
        power = low, low + rng.choice([0, 0.1, 100], 2)
        power = tuple(np.where(power[0] == power[1], np.float32(low), end) for end in power)
        order = np.sort(rng.integers(-2, 7, (2, 2)), 0)
        limits = {"power": power, "order": order, "cash": (0, rng.uniform(0, 40, 3))}
        legal = {
            "tool": np.arange(3) != rng.integers(3),
            "units": np.arange(15) != rng.integers(15),
        }
        if self.source == "observation":
            del limits["cash"]
        self.now = {
            "limits": {key: x for key, x in limits.items() if key in self.leaves},
            "legal": {key: x for key, x in legal.items() if key in self.leaves},
            "money": rng.uniform(0, 60),
        }
        x, info = np.float32([self.t / 8, 1]), dict(self.now)
        if self.source == "observation":
            return {"x": x, "limits": info.pop("limits"), "legal": info.pop("legal")}, info
        if self.source == "method":
            del info["limits"]
        return x, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def check(self, action):
        assert self.action_space.contains(action), action
        for key, (low, high) in self.now["limits"].items():
            assert ((low <= action[key]) & (action[key] <= high)).all(), (key, low, action, high)
        legal = self.now["legal"]
        assert "tool" not in action or legal["tool"][action["tool"]]
        assert "cash" not in action or action["cash"].sum() <= self.now["money"]
        if "units" in action:
            assert action["units"].sum() == 6
            assert legal["units"][action["units"] + [0, 5, 10]].all()

    def step(self, action):
        self.check(action)
        self.actions.append(action)
        low, high = self.now["limits"]["power"]
        reward = float(np.sum((action["power"] - low) / np.maximum(high - low, 1)))
        self.t += 1
        obs, info = self.observe()
        return obs, reward, self.t == 8, False, {} if self.t == 8 else info

    def expert(self, obs):
        """It takes every high that it can."""
        limits, legal = self.now["limits"], self.now["legal"]
        units = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
        caps = limits["cash"][1] if "cash" in limits else np.full(3, 40.0)
        action = {
            "cash": np.float32(0.9 * caps * min(1, self.now["money"] / caps.sum())),
            "order": np.int32(limits["order"][1]),
            "power": np.float32(0.1 * limits["power"][0] + 0.9 * limits["power"][1]),
            "tool": int(np.argmax(legal["tool"])),
            "units": next(
                x for x in np.array(units) if legal["units"][x + np.arange(0, 15, 5)].all()
            ),
        }
        return {key: action[key] for key in self.leaves}


class Depots(gym.Env):
    """Each depot is a row, with a cap on its units and a range for its price."""

    def __init__(self, config):
        self.n = n = config.get("n", 4)
        self.action_space = spaces.Dict(
            price=spaces.Box(1, 9, (n,)), units=spaces.MultiDiscrete([6] * n)
        )
        row = spaces.Box(-9, 9, (2,))
        self.observation_space = spaces.Dict(depots=spaces.Sequence(row, stack=True))

    def observe(self):
        rng, n = self.np_random, self.n
        self.count = count = rng.integers(2, n + 1)
        self.caps, self.prices = rng.integers(1, 6, n), np.sort(rng.uniform(1, 9, (2, n)), 0)
        self.prices[:, count:] = [[5], [-1]]  # An absent row's bounds may be anything.
        self.stock = int(rng.integers(min(self.caps[:count].sum(), 9) + 1))
        limits = {"price": self.prices, "units": (0, self.caps)}
        obs = {"depots": rng.normal(size=(count, 2)).astype(np.float32)}
        return obs, {"limits": limits, "stock": self.stock}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        (low, high), price = self.prices[:, : self.count], action["price"][: self.count]
        assert self.action_space.contains(action), action
        assert ((low <= price) & (price <= high)).all()
        assert (action["units"] <= self.caps).all()
        assert action["units"].sum() == action["units"][: self.count].sum() == self.stock
        self.t += 1
        obs, info = self.observe()
        return obs, float(price.sum()), self.t == 8, False, info


class Moves(gym.Env):
    """Each move has its parameter in one Box, and a Box of its own with no elements."""

    observation_space = spaces.Box(-1, 1, (1,))
    nothing = spaces.Box(0, 1, (0,))
    action_space = spaces.Tuple(
        [
            spaces.Discrete(2),
            spaces.Box(0, 4, (2,)),
            nothing,
            spaces.OneOf([nothing, spaces.Discrete(2)]),
        ]
    )

    def __init__(self, config):
        pass

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action[2].shape == (0,)
        return np.zeros(1, np.float32), float(action[1][action[0]]), True, False, {}


class Ramped(gym.Wrapper):
    """Gymnasium's Pendulum, whose torque may change by 1 in a step."""

    def __init__(self, config=None):
        super().__init__(gym.make("Pendulum-v1"))

    def after(self, torque):
        self.now = np.clip(np.float64(torque) + np.array([[-1], [1]]), -2, 2)
        return {"limits": self.now}

    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], self.after(0)

    def step(self, action):
        assert self.now[0] <= action <= self.now[1]
        return *self.env.step(action)[:4], self.after(action)
