"""Several agents: their envs, their policies, their sampler, self-play and the central critic."""

import collections

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.rllib.policy.sample_batch import concat_samples

import tf_action_dists as tfad
from tests.rllib.games import Crowd, Nim, Whisper
from tests.rllib.test_sampler import FILTER, LSTM, PREVIOUS, WHOLE, assert_same, obstacle, record
from tests.rllib.training import built, first_update, sampled_envs, small_config, stats
from tf_action_dists._rllib.teams.assignment import Assignment
from tf_action_dists._rllib.teams.pettingzoo import adapted
from tf_action_dists._rllib.teams.pool import MOST_SELVES, Pool

NIM, WHISPER = "tests.rllib.games.Nim", "tests.rllib.games.Whisper"


def crowd(algorithm="PPO", framework="tf", ours=(), model=(), fields=(), **env_config):
    def make(fast):
        config = small_config(algorithm, framework, Crowd, **env_config).training(gamma=0.9)
        policies = {"a": (None, None, None, {"model": dict(model)}), "b": (None, None, None, {})}
        config.multi_agent(policies=policies, policy_mapping_fn=lambda agent, *_, **__: agent[0])
        config.update_from_dict({"rollout_fragment_length": 8, **dict(fields)})
        return tfad.configure(config, fast=fast, **dict(ours))

    return make


CASES = {
    "filter and failures": crowd(
        raises_at=(11,),
        fields={"restart_failed_sub_environments": True, "clip_rewards": 0.5, **FILTER},
        ours={"central_critic": True, "exploration": {(): tfad.EpsilonGreedy(0.3)}},
    ),
    "LSTM, by agent steps": crowd(
        "IMPALA",
        tasks={"a": "Tuple", "b": "Discrete"},
        model=LSTM | PREVIOUS,
        fields={"count_steps_by": "agent_steps", "rollout_fragment_length": 20},
    ),
    "whole episodes": crowd("DQN", "tf2", tasks=dict.fromkeys("ab", "Discrete"), fields=WHOLE),
}


@pytest.mark.parametrize("name", CASES)
def test_a_teams_batches_actions_metrics_and_filters_equal_rllibs(name):
    found = []
    for fast in (True, False):
        with built(CASES[name](fast)) as algo:
            found.append(record(algo, 4))
            assert not fast or obstacle(algo) is None
    assert found[0]["episodes"]
    assert_same(*found)


@pytest.mark.parametrize("fast", [True, False])
def test_each_move_is_sampled_once_with_all_that_it_earned_until_the_next(fast):
    with built(crowd(forgets=True, fields={"num_envs_per_env_runner": 1})(fast)) as algo:
        batch = concat_samples([algo.env_runner.sample() for _ in range(30)])
        moves = sampled_envs(algo)[0].moves
    for name, own in batch.policy_batches.items():
        earned = np.float32([reward for agent, reward in moves if agent[0] == name])
        assert len(earned) - 8 <= len(own) == len(set(own["rewards"])) > 150
        assert np.abs(own["rewards"][:, None] - earned).min(1).max() < 1e-6


def test_one_call_serves_all_agents_of_a_policy_and_a_callback_can_still_reach_the_collectors():
    class Curious(DefaultCallbacks):
        is_on, found = False, None

        def on_episode_end(self, *, episode, **_):
            if self.is_on:
                Curious.found = episode._agent_collectors

    config = small_config("PPO", env=WHISPER).callbacks(Curious)
    with built(tfad.configure(config)) as algo:
        agent, rows = algo.get_policy().agent, []
        step = agent.step
        agent.step = lambda inputs, *rest: rows.append(len(inputs["obs"])) or step(inputs, *rest)
        assert algo.env_runner.sample().agent_steps() == 256
        assert rows == [8] * 33
        Curious.is_on = True
        assert algo.env_runner.sample().agent_steps() == 256
        assert set(Curious.found) == {"left", "right"}


@pytest.mark.parametrize(("framework", "model"), [("tf", {}), ("tf2", {}), ("tf", LSTM)])
def test_vtrace_follows_each_agents_own_trajectory(framework, model):
    """With the policy that sampled, a target is the discounted return, and then the next value."""
    config = small_config("IMPALA", framework, WHISPER, length=7).training(gamma=0.9, model=model)
    config.env_runners(num_envs_per_env_runner=1, rollout_fragment_length=10)
    with built(tfad.configure(config.framework(eager_tracing=False))) as algo:
        policy, batch = algo.get_policy(), algo.env_runner.sample()["default_policy"]
        batch = batch[:17] if not model else batch
        targets, width = batch["rewards"].copy(), 5 if model else 10
        starts = set(np.cumsum(batch["seq_lens"])) if model else {10, 17}
        for i in reversed(range(len(batch))):
            goes_on = i + 1 not in starts and batch["t"][i + 1] == batch["t"][i] + 1
            goes_on = goes_on and batch["agent_index"][i + 1] == batch["agent_index"][i]
            targets[i] += 0.9 * (targets[i + 1] if goes_on else batch["values_bootstrapped"][i])
        lengths = batch["seq_lens"] if model else [10, 7]
        if framework == "tf":
            feeds = policy._get_loss_inputs_dict(batch, shuffle=False)
            found = policy.get_session().run(policy.vtrace_loss.vtrace_returns.vs, feeds)
        else:
            policy.learn_on_batch(batch)
            found = policy.vtrace_loss.vtrace_returns.vs.numpy()
    assert_allclose(found.T[np.arange(width) < np.c_[lengths]], targets, atol=1e-4)


def test_a_parallel_envs_agents_each_get_one_last_step():
    class Sloppy(Whisper):
        def step(self, actions):
            self.steps += 1
            self.agents = ["right"] if self.steps < 3 else []
            obs = {"right": [self.steps]} | ({"left": [9]} if self.steps > 1 else {})
            infos = {"left": {}, "nobody": {}}
            return obs, {"left": 1.0}, {"left": self.steps > 1}, {"right": self.steps == 3}, infos

    env = adapted(Sloppy())
    first = env.reset()[0]
    obs, rewards, terminateds, _, infos = env.step({})
    assert (obs["left"], rewards["left"]) == (first["left"], 1.0)
    assert terminateds == {"left": True, "right": False, "__all__": False}
    assert list(infos) == ["left", "right"]
    assert list(env.step({})[0]) == ["right"]
    assert env.step({})[3] == {"right": True, "__all__": True}


class RLlibsNim(PettingZooEnv):
    def __init__(self, config):
        super().__init__(Nim(**config))


class Nameless(MultiAgentEnv):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def __init__(self, config):
        super().__init__()

    def reset(self, *, seed=None, options=None):
        self.name = f"agent {np.random.randint(1000)}"
        return {self.name: 0}, {self.name: {"action_mask": [0, 0, 1]}}

    def step(self, actions):
        assert actions == {self.name: 2}
        return {self.name: 1}, {self.name: 1.0}, {"__all__": True}, {"__all__": False}, {}


@pytest.mark.parametrize("env", [RLlibsNim, Nameless])
def test_a_mask_in_the_infos_is_found_for_every_agent(env):
    """Both envs raise at an illegal move."""
    config = small_config("PPO", env=env, most=(2, 3))
    if env is RLlibsNim:
        config.multi_agent(policies=["first", "second"], policy_mapping_fn=lambda a, *_, **__: a)
    with pytest.warns(UserWarning, match="offers the mask 'action_mask' in its info"):
        tfad.configure(config)
    with built(tfad.configure(config, action_mask="action_mask")) as algo:
        assert set(algo.train()["info"]["learner"]) == set(config.policies)


def test_agents_with_the_same_spaces_share_a_policy():
    from mpe2 import simple_tag_v3

    config = tfad.recipe(simple_tag_v3, steps=1000)
    assert (config.env, list(config.policies)) == ("mpe2.simple_tag_v3", ["adversary", "agent_0"])
    assert config.policy_mapping_fn("adversary_2", None) == "adversary"
    assert config.lr_schedule[-1][0] == 4 * 1002  # PPO counts the steps of all four agents.
    assert list(tfad.recipe(WHISPER).policies) == ["default_policy"]
    assert list(tfad.recipe(WHISPER, policies="separate").policies) == ["left", "right"]
    named = tfad.recipe(Crowd, policies={"a0": "x", "a1": "y", "b0": "z", "b1": "z"})
    assert (list(named.policies), named.observation_filter) == (list("xyz"), "MeanStdFilter")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("mpe2.simple_spread_v9", {}, "mpe2 has no env 'simple_spread_v9'. Did you mean 'simple_"),
        ("pettingzoo.classic.connect_four_v2", {}, "Did you mean 'connect_four_v3'"),
        ("no_such.game_v0", {}, "there is no module 'no_such'"),
        ("os.path", {}, "neither env.. nor parallel_env"),
        ("mpe2.simple_v3", {"env_config": {"size": 3}}, "Cannot make mpe2.simple_v3: .*size"),
        (WHISPER, {"policies": {"lefty": "x"}}, "Unknown agent 'lefty'. Did you mean 'left'"),
        (WHISPER, {"policies": {"left": "x"}}, r"no policy for the agents \['right'\]"),
        (WHISPER, {"policies": "seperate"}, "Did you mean 'separate'"),
        (Crowd, {"policies": dict.fromkeys(["a0", "b0"], "x")}, "'a0' and 'b0' have other spaces"),
        ("CartPole-v1", {"policies": "separate"}, "needs an env that lists several agents"),
        ("CartPole-v1", {"self_play": True}, "self_play needs an env that lists at least two"),
        ("CartPole-v1", {"central_critic": True}, "central_critic needs an env that lists"),
        (NIM, {"self_play": True, "policies": "separate"}, "one policy in every seat"),
        (NIM, {"self_play": True, "central_critic": True}, "in self_play one agent learns"),
        (WHISPER, {"central_critic": True, "algo": "sac"}, "central_critic needs PPO"),
    ],
)
def test_what_cannot_work_is_refused_before_training(env, settings, message):
    with pytest.raises(ValueError, match=message):
        tfad.recipe(env, **settings)


def test_seats_with_other_spaces_and_unknown_agents_are_named():
    with pytest.raises(ValueError, match="'first' and 'second' have other spaces"):
        tfad.configure(small_config("PPO", env=NIM, most=(2, 3)), self_play=True)
    with pytest.raises(ValueError, match="Unknown agent 'c'"):
        Assignment({"a": "x"})("c")


def duel(algorithm, framework="tf", **settings):
    config = small_config(algorithm, framework, NIM).training(gamma=0.9)
    return tfad.configure(config, action_mask="action_mask", self_play=True, **settings)


def test_self_play_learns_nim_from_its_own_moves_in_both_seats_and_resumes_its_pool(tmp_path):
    config = duel("PPO").env_runners(num_envs_per_env_runner=1)
    with built(config) as algo:
        (seat,) = sampled_envs(algo)
        batch = algo.env_runner.sample()["default_policy"]
        games, own = [], []
        for move in seat.log:
            games += [[]] if not games or games[-1][-1][1] == games[-1][-1][2] + 1 else []
            games[-1].append(move)
        for i, game in enumerate(games):  # The reset that seeded the env took the first seat.
            own += [move for move in game if move[0] == ("second", "first")[i % 2]]
        assert batch["actions"].tolist() == [action for *_, action in own[: len(batch)]]
        wins = [left == action + 1 for _, left, action in own[: len(batch)]]
        assert (batch["rewards"] == np.where(wins, 1, -1) * batch["terminateds"]).all()

        for _ in range(24):
            algo.train()
        algo.save(str(tmp_path))
        pool = algo.env_runner.opponents.pool
    policy, winning = tfad.load_policy(tmp_path), [1, 2, 3, 5, 6, 7]
    assert [policy(n, np.arange(3) < n) + 1 for n in winning] == [n % 4 for n in winning]
    assert (len(pool.selves), pool.gap) == (6, 4)
    restored = Algorithm.from_checkpoint(str(tmp_path))
    again = restored.env_runner.opponents.pool
    restored.stop()
    assert_same(*({"pool": [x.weights for x in each.selves]} for each in (again, pool)))


def test_the_pool_stays_bounded_and_evenly_spread():
    pool = Pool()
    for iteration in range(1000):
        pool = pool.added(iteration) if pool.is_due(iteration) else pool
        assert len(pool.selves) <= MOST_SELVES
        assert pool.selves == tuple(range(0, iteration + 1, pool.gap))


def test_opponents_are_earlier_selves_and_the_learner():
    with built(duel("PPO", "tf2").training(model=LSTM)) as algo:
        opponents, policy = algo.env_runner.opponents, algo.get_policy()
        algo.train()
        drawn = collections.Counter()
        for _ in range(20):
            opponents._moves = np.inf
            opponents(["first"])["first"]({"action_mask": np.ones(3), "observation": 5}, 0.0)
            for who, weights in {
                "earlier": opponents.pool.selves[0].weights,
                "latest": policy.get_weights(),
            }.items():
                drawn[who] += all(map(np.array_equal, opponents._twin.get_weights(), weights))
    assert drawn.total() == 20
    assert min(drawn.values()) > 3


@pytest.mark.parametrize(
    ("algorithm", "figure"), [("APPO", "total_loss"), ("SAC", "mean_q"), ("DQN", "mean_q")]
)
def test_other_algorithms_play_themselves(algorithm, figure):
    with built(duel(algorithm)) as algo:
        assert np.isfinite(stats(first_update(algo))[figure])
        assert algo.env_runner.opponents.pool.selves


@pytest.mark.parametrize(("framework", "has_state"), [("tf", False), ("tf2", True)])
def test_a_central_critic_explains_what_no_agent_sees(framework, has_state, tmp_path):
    config = small_config("PPO", framework, WHISPER, has_state=has_state).training(gamma=0.1)
    tfad.configure(config, central_critic=True, normalize_values=has_state)
    with built(config) as algo:
        for _ in range(6):
            result = algo.train()
        batch = algo.env_runner.sample()["default_policy"]
        policy = algo.get_policy()
        tfad.export_policy(policy, tmp_path / "policy.tflite", format="tflite")
        values = policy._central_values(batch["critic_view"])
        algo.save(str(tmp_path / "saved"))
    assert stats(result)["vf_explained_var"] > 0.8
    assert_allclose(batch["value_targets"] - batch["advantages"], values, atol=1e-5)
    # A view is the state or all observations, who is looking, and its own observation.
    views, agents = batch["critic_view"], batch["agent_index"]
    numbers = views[:, :2] if has_state else views[:, [1, 3]]
    assert_allclose(numbers[np.arange(len(views)), 1 - agents], batch["rewards"])
    assert_allclose(views[:, -3:], np.c_[np.eye(2)[agents], batch["obs"]])
    assert np.abs(batch["value_targets"] - batch["rewards"])[batch["truncateds"]].mean() > 0.02
    assert not any("tfad_views" in info for info in batch.get("infos", ()))
    assert tfad.load_policy(tmp_path / "saved")(np.zeros(1)) in (0, 1)
