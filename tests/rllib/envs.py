"""Small envs with a known best action. They refuse any action that is not in their space."""

import copy

import gymnasium as gym
import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.spaces.simplex import Simplex
from ray.rllib.utils.spaces.space_utils import flatten_space

f32 = np.float32

# A name: a space, the distribution to ask for, and the best action.
TASKS = {
    "Discrete": (spaces.Discrete(4), "auto", 2),
    "Discrete, start": (spaces.Discrete(3, start=-1), "auto", 0),
    "Discrete, gumbel_softmax": (spaces.Discrete(4), "gumbel_softmax", 3),
    "MultiDiscrete, start": (spaces.MultiDiscrete([3, 4], start=[5, -2]), "auto", [7, -1]),
    "MultiDiscrete, 2-D": (spaces.MultiDiscrete([[2, 3], [3, 2]]), "auto", [[1, 0], [2, 1]]),
    "slate": (spaces.MultiDiscrete([4, 4]), "slate", [3, 1]),
    "MultiBinary": (spaces.MultiBinary(3), "auto", [1, 0, 1]),
    "int Box": (spaces.Box(np.array([-1, 2]), np.array([1, 5]), dtype=np.int32), "auto", [1, 2]),
    "uint8 Box": (spaces.Box(1, 3, (2,), np.uint8), "auto", [3, 1]),
    "Box": (spaces.Box(-2, 2, (2,)), "auto", [-1.2, 1.2]),
    "Box, beta": (spaces.Box(f32([-2, 10]), f32([2, 14])), "beta", [-1.2, 13.2]),
    "Box, squashed_gaussian": (spaces.Box(35, 39, (2,)), "squashed_gaussian", [35.8, 38.2]),
    "Box, half-bounded": (spaces.Box(0, np.inf, (2,)), "auto", [1.2, 1.2]),
    "Box, scalar": (spaces.Box(-2, 2, ()), "auto", 1.2),
    "Box, 2-D float64": (spaces.Box(-2.1, 2.1, (2, 1), np.float64), "auto", [[-1.2], [1.2]]),
    "Simplex": (Simplex((3,)), "auto", [0.1, 0.1, 0.8]),
    "Simplex, 2-D": (Simplex((2, 2)), "auto", [[0.1, 0.9], [0.9, 0.1]]),
    "Tuple": (
        spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(3, start=1)]),
        ("beta", "categorical"),
        ([1.2], 3),
    ),
    "Dict, nested": (
        spaces.Dict(
            steer=spaces.Box(-2, 2, ()),
            more=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(2, 4, (1,), np.int8)]),
        ),
        {"steer": "squashed_gaussian"},
        {"steer": -1.2, "more": ([1, 0], [4])},
    ),
}
# With those, the rows of the table that matrix.py prints.
ROWS = TASKS | {
    "Box, discretized": (spaces.Box(-2, 2, (2,)), "discretized", [-1.2, 1.2]),
    "MultiDiscrete, 15,625 actions": (spaces.MultiDiscrete([5] * 6), "auto", [0, 3, 1, 4, 2, 0]),
    "Dict of Boxes": (
        spaces.Dict(a=spaces.Box(-2, 2, ()), b=spaces.Box(10, 14, (2, 1))),
        "auto",
        {"a": 1.2, "b": [[10.8], [13.2]]},
    ),
    "Dict, all discrete": (
        spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.MultiBinary(2)),
        "auto",
        {"a": 3, "b": [1, 0]},
    ),
}


def split(space, action):
    """An array for each leaf; lists are values, not structure."""
    if isinstance(space, spaces.Dict):
        return [x for key in sorted(space) for x in split(space[key], action[key])]
    if isinstance(space, spaces.Tuple):
        return [x for pair in zip(space, action, strict=True) for x in split(*pair)]
    return [np.asarray(action)]


def closeness(space, action, best):
    """1 for the best action, and less than 0.7 for a policy that has learned nothing."""
    scores = []
    for leaf, a, b in zip(
        flatten_space(space), split(space, action), split(space, best), strict=True
    ):
        if a.dtype.kind == "f":
            scores += np.ravel(
                1 - np.abs(a - b) / (1.0 if isinstance(leaf, Simplex) else 2.0)
            ).tolist()
        else:
            scores += np.ravel(a == b).tolist()
    return float(np.mean(scores))


def as_array(leaf):
    # Under NumPy 1, RLlib's rescaling of a scalar Box gives a float64 scalar, whatever the policy
    # emitted. Gymnasium accepts that as it is, but not as an array.
    if np.__version__.startswith("1.") and isinstance(leaf, np.float64):
        return leaf
    return np.asarray(leaf)


def check_action(space, action):
    as_arrays = tree.map_structure(as_array, action)
    if isinstance(space, spaces.OneOf):  # whose index must be a scalar
        as_arrays = action[0], as_arrays[1]
    assert space.contains(as_arrays), f"{action!r} is not in {space}"


class Bandit(gym.Env):
    """Rewards closeness to the best action. Config: `task`, or `space` and `best`; `length`."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, config):
        if "task" in config:
            self.action_space, _, self.best = ROWS[config["task"]]
        else:
            self.action_space, self.best = config["space"], config.get("best")
        self.length = config.get("length", 8) + getattr(config, "vector_index", 0) * config.get(
            "stagger", 0
        )
        self.episodes = []  # the actions received

    def observe(self):
        return np.ones(2, f32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return self.observe(), {}

    def reward(self, action):
        return 0.0 if self.best is None else closeness(self.action_space, action, self.best)

    def step(self, action):
        check_action(self.action_space, action)
        self.episodes[-1].append(action)
        reward = self.reward(action)
        return self.observe(), reward, len(self.episodes[-1]) >= self.length, False, {}


class Masked(Bandit):
    """Discrete(5, start=1), three allowed at random, and none at the end. The highest pays."""

    def __init__(self, config):
        super().__init__({"space": spaces.Discrete(5, start=1), **config})
        # Unsorted keys and a small 3-D board, as in PettingZoo's games.
        self.observation_space = spaces.Dict(
            observation=spaces.Box(0, 1, (2, 2, 1), np.int8),
            action_mask=spaces.Box(0, 1, (5,), config.get("dtype", np.int8)),
        )

    def observe(self):
        self.mask = self.np_random.permutation([1, 1, 1, 0, 0]) * (
            len(self.episodes[-1]) < self.length
        )
        mask = self.mask.astype(self.observation_space["action_mask"].dtype)
        return {"observation": np.zeros((2, 2, 1), np.int8), "action_mask": mask}

    def reward(self, action):
        assert self.mask[action - 1], f"{action} is masked"
        return float(action - 1 == np.flatnonzero(self.mask)[-1])


class Car(Bandit):
    """The middle gear is masked."""

    observation_space = spaces.Dict(legal=spaces.MultiBinary(3), x=Bandit.observation_space)

    def __init__(self, config=None):
        space = spaces.Dict(
            gear=spaces.Discrete(3, start=-1),
            move=spaces.Box(10, 14, (2,)),
            push=spaces.Box(-2, 2, (1,)),
        )
        super().__init__({"space": space, "best": {"gear": 1, "move": [10.8, 13.2], "push": [0.0]}})

    def observe(self):
        return {"legal": np.int8([1, 0, 1]), "x": super().observe()}

    def reward(self, action):
        assert action["gear"] != 0
        return super().reward(action)


class Tools(gym.Env):
    """The sign that it shows says which tool pays, and how to set it. The third is masked."""

    action_space = spaces.OneOf(
        [spaces.Box(0, 4, (1,)), spaces.Discrete(3, start=1), spaces.Discrete(2)]
    )
    observation_space = spaces.Dict(sign=spaces.Box(-1, 1, (1,)), legal=spaces.MultiBinary(8))

    def __init__(self, config=None):
        self.steps = 0

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return {"sign": np.float32([self.sign]), "legal": np.int8([1, 1, 0, 1, 1, 1, 1, 1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space and action[0] != 2
        tool, x = action
        reward = (x == 3) * (self.sign < 0) if tool else (1 - abs(x[0] - 3) / 3) * (self.sign > 0)
        self.steps += 1
        return self.observe(), float(reward), self.steps % 8 == 0, False, {}


class Spoiled(Bandit):
    """Goes wrong once, at its step number `at`, in the way that `spoils` names."""

    def __init__(self, config=None, **more):
        config = {**(config or {}), **more}
        super().__init__(config)
        self.spoils, self.countdown = config["spoils"], config["at"]

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.countdown -= 1
        if self.countdown:
            return obs, reward, *rest
        if self.spoils == "an error":
            raise ValueError("3 is not in list")
        return (obs, np.nan, *rest) if self.spoils == "a reward" else (obs * np.nan, reward, *rest)


class Wanderer(Bandit):
    """Random observations of the space `sees`, and episodes that end or are cut at random.

    Config besides Bandit's: `ends`, the chance per step; `raises_at`, the steps at which the
    second env raises; `untrained`, whether some episodes ask to be kept out of training.
    """

    def __init__(self, config):
        super().__init__({"task": "Box", **config} if "space" not in config else config)
        self.config, self.index = config, getattr(config, "vector_index", 0)
        self.observation_space = copy.deepcopy(config.get("sees", Bandit.observation_space))
        self.observation_space.seed(self.index)
        self.random, self.steps = np.random.default_rng(self.index), 0

    def observe(self):
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"began": self.steps}

    def step(self, action):
        obs, *_ = super().step(action)
        self.steps += 1
        if self.index == 1 and self.steps in self.config.get("raises_at", ()):
            raise ValueError("the simulator fell over")
        ended, cut = self.random.random(2) < self.config.get("ends", 0.08)
        info = {"steps": self.steps}
        if self.config.get("untrained"):
            info["training_enabled"] = len(self.episodes) % 3 != 0
        return obs, self.random.normal(), bool(ended), bool(cut), info


class Team(MultiAgentEnv):
    """A Bandit per agent. Config: `agents`, a mapping from ids to Bandit configs."""

    def __init__(self, config):
        super().__init__()
        self.members = {agent: Bandit(own) for agent, own in config["agents"].items()}
        self.agents = self.possible_agents = list(self.members)
        self.observation_spaces = {a: env.observation_space for a, env in self.members.items()}
        self.action_spaces = {a: env.action_space for a, env in self.members.items()}

    def reset(self, *, seed=None, options=None):
        return {a: env.reset()[0] for a, env in self.members.items()}, {}

    def step(self, actions):
        steps = {a: self.members[a].step(action) for a, action in actions.items()}
        obs, rewards, dones = ({a: step[i] for a, step in steps.items()} for i in range(3))
        return obs, rewards, {**dones, "__all__": all(dones.values())}, {"__all__": False}, {}
