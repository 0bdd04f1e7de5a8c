"""Small envs with several agents."""

import copy

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from tests.rllib.envs import TASKS


class Crowd(MultiAgentEnv):
    """Agents join, leave and skip turns at random, and earn rewards in between.

    Config: `tasks`, the task of the agents a0, b0, a1 and b1 by their letter; `raises_at`, the
    steps at which the second env raises; `forgets`, whether an end leaves some agents out.
    """

    def __init__(self, config):
        super().__init__()
        self.config, self.index = config, getattr(config, "vector_index", 0)
        tasks = config.get("tasks", {"a": "Box", "b": "Discrete"})
        self.agents = self.possible_agents = ["b0", "a0", "b1", "a1"]
        self.action_spaces = {a: copy.deepcopy(TASKS[tasks[a[0]]][0]) for a in self.agents}
        self.observation_spaces = {a: spaces.Box(-9, 9, (2 + (a < "b"),)) for a in self.agents}
        self.random, self.steps = np.random.default_rng(self.index), 0
        self.episodes, self.moves = [], []  # A move is [agent, all that it earned afterwards].

    def observe(self, agents):
        shapes = {a: self.observation_spaces[a].shape for a in agents}
        obs = {a: np.float32(self.random.uniform(-9, 9, shape)) for a, shape in shapes.items()}
        return obs, {a: {"steps": self.steps} for a in agents}

    def reset(self, *, seed=None, options=None):
        self.live, self.waiting, self.latest = ["b0", "a0", "b1"], ["a1"], {}
        self.episodes.append([])
        return self.observe(self.live)

    def step(self, actions):
        self.episodes[-1].append(dict(sorted(actions.items())))
        self.steps, draw = self.steps + 1, self.random.random
        if self.index == 1 and self.steps in self.config.get("raises_at", ()):
            raise ValueError("the simulator fell over")
        for agent in actions:
            self.latest[agent] = [agent, 0.0]
            self.moves.append(self.latest[agent])
        rewards = {a: self.random.normal() for a in self.live}
        for agent, reward in rewards.items():
            self.latest[agent][1] += reward
        ended, cut = map(bool, draw(2) < 0.04)
        leaving = [a for a in self.live[1:] if draw() < 0.05]
        is_whole = (ended or cut) and not self.config.get("forgets")
        seen = [a for a in self.live if is_whole or a in leaving or draw() < 0.7]
        self.live = [a for a in self.live if a not in leaving]
        if self.waiting and draw() < 0.2:
            self.live.append(self.waiting.pop())
            seen.append(self.live[-1])
        obs, infos = self.observe(seen)
        terminateds = {**dict.fromkeys(leaving, True), "__all__": ended}
        return obs, rewards, terminateds, {"__all__": cut}, infos


class Nim(AECEnv):
    """Take up to `most` sticks in turn. Who takes the last one wins. The mask is in the infos."""

    metadata = {"render_fps": 4}  # noqa: RUF012

    def __init__(self, most=(3, 3), sticks=(5, 9), render_mode=None):
        super().__init__()
        self.possible_agents, self.sticks = ["first", "second"], sticks
        self.most = dict(zip(self.possible_agents, most, strict=True))
        self.random, self.log = np.random.default_rng(0), []

    def observation_space(self, agent):
        return spaces.Discrete(10)

    def action_space(self, agent):
        return spaces.Discrete(self.most[agent])

    def observe(self, agent):
        return self.left

    def render(self):
        return np.full((4, 4, 3), 25 * self.left, np.uint8)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.left = list(self.possible_agents), int(self.random.integers(*self.sticks))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.pass_to("first")

    def pass_to(self, agent):
        self.agent_selection, self.infos = agent, {a: {} for a in self.agents}
        self.infos[agent] = {"action_mask": np.arange(self.most[agent]) < self.left}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        assert self.infos[agent]["action_mask"][action], "an illegal move"
        self.log.append((agent, self.left, int(action)))
        self.left -= int(action) + 1
        if not self.left:
            self.rewards = {a: 1 if a == agent else -1 for a in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return self.pass_to(next(a for a in self.agents if a != agent))


class Whisper(ParallelEnv):
    """Each step pays a number that only the other agent has seen, or that only `state` holds."""

    possible_agents, metadata = ("left", "right"), {}

    def __init__(self, has_state=False, length=4):
        self.random, self.has_state, self.length = np.random.default_rng(0), has_state, length

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.float32(self.numbers) if self.has_state else super().state()

    def observe(self):
        self.numbers = self.random.uniform(-1, 1, 2)
        shown = np.float32(self.numbers[:, None] * (not self.has_state))
        return dict(zip(self.possible_agents, shown, strict=True))

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self.observe(), {}

    def step(self, actions):
        rewards, self.steps = (
            dict(zip(self.agents, self.numbers[::-1], strict=True)),
            self.steps + 1,
        )
        cuts = dict.fromkeys(self.agents, self.steps == self.length)
        self.agents = self.agents if self.steps < self.length else []
        return self.observe(), rewards, dict.fromkeys(cuts, False), cuts, {}
