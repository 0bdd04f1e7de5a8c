"""Tiny configs for every algorithm, and a loop that trains until the greedy policy is good."""

import contextlib
import copy

import numpy as np
import tree
from ray.rllib.algorithms import appo, bc, cql, dqn, impala, marwil, ppo, sac
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

import tf_action_dists as tfad
from tests.rllib.envs import ROWS, Bandit
from tf_action_dists._cli.recipes import build

ALGORITHMS = ["PPO", "APPO", "IMPALA", "SAC", "DQN", "CQL", "MARWIL", "BC"]
OFFLINE = ("CQL", "MARWIL", "BC")
SMALL = {"fcnet_hiddens": [16], "fcnet_activation": "tanh"}


def small_config(algorithm, framework="tf", env=Bandit, **env_config):
    rates = dict.fromkeys(
        ["actor_learning_rate", "critic_learning_rate", "entropy_learning_rate"], 0.01
    )
    soft = {
        "policy_model_config": SMALL,
        "q_model_config": {"fcnet_hiddens": [32, 32]},
        "optimization_config": rates,
        "initial_alpha": 0.05,
    }
    replay = {"train_batch_size": 64, "num_steps_sampled_before_learning_starts": 64}
    if algorithm == "PPO":
        config = ppo.PPOConfig().training(
            lr=0.01, train_batch_size=128, minibatch_size=64, num_epochs=3
        )
    elif algorithm in ("APPO", "IMPALA"):
        config = appo.APPOConfig() if algorithm == "APPO" else impala.IMPALAConfig()
        config.training(lr=0.01, train_batch_size=64, entropy_coeff=0.001).env_runners(
            rollout_fragment_length=16
        )
    elif algorithm == "SAC":
        config = sac.SACConfig().training(**soft, **replay)
    elif algorithm == "DQN":
        config = dqn.DQNConfig().training(lr=0.01, hiddens=[16], **replay)
    elif algorithm == "CQL":
        config = cql.CQLConfig().training(
            **soft, train_batch_size=64, bc_iters=10, num_actions=3, min_q_weight=1.0
        )
    else:
        config = (bc.BCConfig() if algorithm == "BC" else marwil.MARWILConfig()).training(
            lr=0.02, train_batch_size=64
        )
    if algorithm in OFFLINE:
        config.reporting(min_train_timesteps_per_iteration=64 * 20)
    else:
        config.env_runners(num_envs_per_env_runner=4).reporting(
            min_sample_timesteps_per_iteration=128
        )
    if algorithm in ("SAC", "DQN"):
        config.replay_buffer_config = {**config.replay_buffer_config, "capacity": 4096}
    config.model.update(copy.deepcopy(SMALL))
    config.environment(env, env_config=env_config).framework(framework).training(gamma=0.0)
    return (
        config.env_runners(num_env_runners=0)
        .reporting(min_time_s_per_iteration=0)
        .resources(num_gpus=0)
        .debugging(seed=1, log_level="ERROR", log_sys_usage=False)
    )


def task_config(algorithm, task, framework="tf", folder=None):
    """Not yet configured. For an offline algorithm it writes a dataset into `folder`."""
    config = small_config(algorithm, framework, task=task)
    if algorithm in OFFLINE:
        write_dataset(folder, task)
        unbounded = task == "Box, half-bounded"
        config.offline_data(input_=str(folder), actions_in_input_normalized=unbounded)
        config.experimental(_disable_action_flattening=True)  # RLlib normalises only nests
    return config


def write_dataset(folder, task):
    """Episodes whose actions are the best of twelve random ones, in the env's units."""
    env, writer = Bandit({"task": task}), JsonWriter(str(folder), compress_columns=[])
    cls = tfad.distribution_for(env.action_space, ROWS[task][1])
    space, rng = env.action_space, np.random.default_rng(0)
    spec = tfad.ActionSpec.from_space(space)

    def draw():
        while True:
            action = spec.from_tuple(spec.random_action(1, rng), batched=False)
            if not issubclass(cls, tfad.SlateMultiCategorical) or len(set(action)) == len(action):
                return action

    for episode in range(16):
        actions = [max((draw() for _ in range(12)), key=env.reward) for _ in range(8)]
        batch = {
            "obs": np.ones((8, 2), np.float32),
            "new_obs": np.ones((8, 2), np.float32),
            "actions": tree.map_structure_up_to(
                get_base_struct_from_space(space), lambda *a: np.stack(a), *actions
            ),
            "rewards": np.float32([env.reward(a) for a in actions]),
            "terminateds": np.arange(8) == 7,
            "truncateds": np.zeros(8, bool),
            "eps_id": np.full(8, episode),
        }
        writer.write(SampleBatch(batch))


@contextlib.contextmanager
def built(config):
    algo = build(config)
    try:
        yield algo
    finally:
        algo.stop()


def save_without_pickles(algo, folder):
    algo.save(str(folder))
    for file in folder.rglob("*.pkl"):
        file.unlink()


def greedy_reward(algo, env, policy_id="default_policy"):
    """The mean reward of a few greedy episodes."""
    rewards = []
    for seed in range(2):
        obs, done = env.reset(seed=seed)[0], False
        state = algo.get_policy(policy_id).get_initial_state()
        previous = {}
        while not done:
            if algo.config.model["lstm_use_prev_action"]:
                previous = {"prev_action": env.episodes[-1][-1] if env.episodes[-1] else 0}
            action, state, _ = algo.compute_single_action(
                obs, state, policy_id=policy_id, explore=False, full_fetch=True, **previous
            )
            obs, reward, done, _, _ = env.step(action)
            rewards.append(reward)
    return np.mean(rewards)


def learn(algo, env=None, goal=0.85, iterations=60, policy_id="default_policy"):
    """Train until the greedy reward reaches the goal twice running, and return the last result."""
    env, rewards = env or algo.config.env(algo.config.env_config), [0]
    for _ in range(iterations):
        result = algo.train()
        rewards.append(greedy_reward(algo, env, policy_id))
        if min(rewards[-2:]) >= goal:
            return result
    raise AssertionError(f"The greedy reward stayed below {goal}: {np.round(rewards, 2)}")


def first_update(algo):
    """Train until there are statistics. A learner thread may take a few iterations."""
    return next(result for _ in range(500) if (result := algo.train())["info"]["learner"])


def stats(result, policy_id="default_policy"):
    return result["info"]["learner"][policy_id]["learner_stats"]


def vtrace_log_rhos(policy, batch):
    """The log importance ratios that IMPALA's loss finds. In `tf2`, tracing must be off."""
    if policy.framework == "tf":
        feeds = policy._get_loss_inputs_dict(batch, shuffle=False)
        return policy.get_session().run(policy.vtrace_loss.vtrace_returns.log_rhos, feeds)
    policy.compute_gradients(batch)
    return policy.vtrace_loss.vtrace_returns.log_rhos


def sampled_envs(algo):
    return algo.env_runner.async_env.get_sub_environments()
