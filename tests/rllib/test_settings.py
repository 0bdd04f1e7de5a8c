"""A changed setting is honoured, translated or named; and what is accepted builds."""

import warnings

import numpy as np
import pytest
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray import tune
from ray.rllib.algorithms import appo, bc, cql, dqn, impala, marwil, ppo, sac
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo.ppo_tf_policy import PPOTF1Policy
from ray.rllib.policy.policy import Policy
from ray.rllib.policy.sample_batch import concat_samples
from ray.rllib.utils.spaces.simplex import Simplex

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Masked, Team
from tests.rllib.training import (
    ALGORITHMS,
    built,
    first_update,
    small_config,
    stats,
)

BOX, DISCRETE = spaces.Box(-2, 2, (1,)), spaces.Discrete(3)
OBS = np.float32([[1, 1], [-1, 0.5]])
MASKED = {"action_mask": "action_mask"}


def config_of(algorithm, space=DISCRETE, framework="tf", **settings):
    config = small_config(algorithm, framework, space=space).api_stack(False, False)
    return config.update_from_dict(settings)


def test_defaults_draw_no_warning():
    stock = [ppo.PPOConfig, appo.APPOConfig, impala.IMPALAConfig, sac.SACConfig, dqn.DQNConfig]
    stock += [cql.CQLConfig, marwil.MARWILConfig, bc.BCConfig]
    configs = [cls().framework(name) for cls in stock for name in ("torch", "tf2")]
    configs += [config_of(a, DISCRETE if a == "DQN" else BOX) for a in ALGORITHMS]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for config in configs:
            tfad.configure(tfad.configure(config))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("PPO", {"_model_config": {"use_lstm": True}}, r"model_config.use_lstm.*training\(model="),
        ("PPO", {"_model_config": {"fcnet_hiddens": [8]}}, "model_config.fcnet_hiddens.*alone"),
        ("PPO", {"_env_to_module_connector": print}, "env_to_module_connector.*wrap the env"),
        ("PPO", {"num_gpus_per_learner": 1}, r"num_gpus_per_learner.*resources\(num_gpus"),
        ("PPO", {"grad_clip_by": "value"}, "grad_clip_by='value'"),
        ("PPO", {"model": {"fcnet_weights_initializer": "zeros"}}, "initializer.*custom_model"),
        ("PPO", {"model": {"lstm_cell_size": 4}}, "lstm_cell_size.*use_lstm"),
        ("PPO", {"model": {"max_seq_len": 4}}, "max_seq_len.*use_lstm"),
        ("PPO", {"model": {"free_log_std": True}}, "free_log_std has no effect"),
        ("PPO", {"evaluation_config": {"observation_fn": print}}, "observation_fn"),
        ("PPO", {"exploration_config": {"type": "EpsilonGreedy"}}, "log-prob of zero"),
        ("PPO", {"use_kl_loss": False, "kl_coeff": 0.5}, "kl_coeff=0.5.*use_kl_loss"),
        ("PPO", {"use_gae": False, "lambda": 0.9}, "lambda=0.9.*use_gae"),
        ("APPO", {"lambda": 0.9}, "lambda=0.9.*V-trace"),
        ("APPO", {"target_network_update_freq": 9}, "target_network_update_freq.*tau"),
        ("IMPALA", {"minibatch_size": 16}, "minibatch_size.*train_batch_size"),
        ("SAC", {"lr": 0.1}, "lr=0.1.*optimization_config"),
        ("SAC", {"actor_lr": 0.1}, "actor_lr=0.1.*optimization_config"),
        ("SAC", {"target_entropy": 2.0}, "out of reach, since the most is 1.1"),
        ("DQN", {"replay_buffer_config": {"batch_size_B": 4}}, "batch_size_B"),
        ("BC", {"materialize_mapped_data": "x"}, "materialize_mapped_data"),
    ],
)
def test_what_cannot_be_honoured_is_named(algorithm, settings, message):
    with pytest.warns(UserWarning, match=message):
        tfad.configure(config_of(algorithm, **settings))


def test_a_config_may_be_completed_after_configure():
    with pytest.warns(UserWarning, match="will refuse.*minibatch_size"):
        config = tfad.configure(config_of("PPO", minibatch_size=256))
    with built(config.training(minibatch_size=32)) as algo:
        assert algo.train()["timesteps_total"] > 0


def test_a_setting_made_after_configure_is_named_when_building():
    config = tfad.configure(config_of("PPO")).training(grad_clip_by="value")
    with pytest.warns(UserWarning, match="grad_clip_by"), built(config):
        pass


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("PPO", {"exploration_config": {"type": "ParameterNoise"}}, "Use it with DQN"),
        ("PPO", {"exploration_config": {"type": "GaussianNoise"}}, "exploration=GaussianNoise"),
        ("PPO", {"framework": tune.grid_search(["tf", "torch"])}, "only 'tf' and 'tf2'"),
        ("DQN", {"model": {"use_lstm": True}}, "no recurrent form"),
        ("DQN", {"num_epochs": 2}, "training_intensity"),
        ("SAC", {"n_step": (1, 3)}, "single number"),
        ("IMPALA", {"rollout_fragment_length": "auto"}, "needs a number"),
        ("PPO", {"rollout_fragment_length": 0}, "rollout_fragment_length needs .* from 1"),
        ("PPO", {"minibatch_size": -5}, "minibatch_size needs .*, not -5"),
        ("PPO", {"num_epochs": 1.5}, "num_epochs needs a whole number"),
        ("PPO", {"gamma": 1.5}, "gamma needs a number from 0 to 1"),
        ("PPO", {"lr_schedule": [[0, 0.1], [9, -0.1]]}, "lr_schedule needs .*, not -0.1"),
        ("PPO", {"model": {"fcnet_hiddens": [8, 0]}}, "model.fcnet_hiddens needs"),
        ("SAC", {"optimization": {"actor_learning_rate": np.inf}}, "actor_learning_rate needs"),
        ("DQN", {"replay_buffer_config": {"capacity": 0}}, "capacity needs a number above 0"),
        ("BC", {"lr": [[0, 0.1], [9, 0.01]]}, "no schedule"),
    ],
)
def test_what_would_fail_is_refused(algorithm, settings, message):
    with pytest.raises(ValueError, match=message):
        tfad.configure(config_of(algorithm, **settings))


def test_settings_of_the_new_stack_are_translated():
    config = config_of("PPO", BOX, "tf2", clip_rewards=1, entropy_coeff=0)
    config.model["fcnet_hiddens"], config.train_batch_size = [256, 256], 4000
    config.training(lr=[[0, 0.01], [64, 0.001]], train_batch_size_per_learner=64)
    config.reporting(min_sample_timesteps_per_iteration=0)
    config.rl_module(model_config={"fcnet_hiddens": [8], "log_std_clip_param": 1e-4})
    with built(tfad.configure(config)) as algo:
        first, second = algo.train(), algo.train()
        assert {w.shape for w in tree.flatten(algo.get_weights())} >= {(2, 8), (8, 2)}
    assert second["timesteps_total"] == 128 and config.clip_rewards == 1.0
    assert_allclose([stats(first)["cur_lr"], stats(second)["cur_lr"]], [0.01, 0.001])
    assert_allclose(stats(second)["entropy"], 0.5 * np.log(2 * np.pi * np.e), atol=2e-4)


def test_rewards_are_clipped_to_a_whole_number():
    rich = type("Rich", (Bandit,), {"reward": lambda self, action: 5.0})
    config = small_config("PPO", env=rich, space=DISCRETE).environment(clip_rewards=2)
    with built(tfad.configure(config)) as algo:
        assert set(algo.env_runner.sample()["default_policy"]["rewards"]) == {2}


def test_impala_learns_from_all_of_a_batch_that_overshoots():
    config = small_config("IMPALA", task="Discrete").training(lr=0.0)
    with built(tfad.configure(config)) as algo:
        batch = concat_samples([algo.env_runner.sample() for _ in range(2)])["default_policy"]
        policy = algo.get_policy()
        policy.load_batch_into_buffer(batch.copy())
        results = policy.learn_on_loaded_batch(), policy.learn_on_batch(batch)
    assert len(batch) > config.train_batch_size
    assert_allclose(*(result["learner_stats"]["vf_loss"] for result in results), 1e-5)


def test_a_replayed_batch_serves_for_a_second_epoch():
    config = config_of("DQN", framework="tf2", num_epochs=2)
    config.replay_buffer_config = {"type": "MultiAgentReplayBuffer"}
    with built(tfad.configure(config)) as algo:
        assert np.isfinite(stats(first_update(algo))["mean_q"])
        assert algo.get_policy().num_grad_updates % 2 == 0


def test_sacs_rates_and_dqns_epsilon_are_translated():
    config = config_of("SAC", BOX, "tf2", optimization={"critic_learning_rate": 1e-9}, actor_lr=0.1)
    with built(tfad.configure(config)) as algo:
        policy = algo.get_policy()
        before = policy.get_weights()
        policy.learn_on_batch(algo.env_runner.sample()["default_policy"])
        moves = [np.abs(a - b).max() for a, b in zip(before, policy.get_weights(), strict=True)]
    assert_allclose([max(moves[:4]), max(moves[6:-1]), moves[-1]], [0.1, 0, 3e-4], 0.01, 1e-7)
    with built(tfad.configure(config_of("DQN", epsilon=[(0, 0.5), (8, 0.25)]))) as algo:
        algo.train()
        assert algo.get_policy().get_exploration_state()["cur_epsilon"] == 0.25


def test_ppos_kl_penalty_can_be_switched_off():
    config = config_of("PPO", BOX, use_kl_loss=False, vf_loss_coeff=0.0, entropy_coeff=0)
    with built(tfad.configure(config)) as algo:
        result = stats(algo.train())
    assert_allclose(result["total_loss"], result["policy_loss"], 1e-6)


def test_ppo_clips_its_gradient(framework):
    with built(tfad.configure(config_of("PPO", BOX, framework, grad_clip=1e-12))) as algo:
        before = tree.flatten(algo.get_weights())
        algo.train()  # Adam's epsilon now outweighs the gradient
        for a, b in zip(before, tree.flatten(algo.get_weights()), strict=True):
            assert_allclose(a, b, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "framework", "model"),
    [
        ("PPO", "tf", {}),
        ("PPO", "tf2", {"use_lstm": True, "lstm_cell_size": 4}),
    ],
)
def test_free_log_std_frees_exactly_the_gaussians_spreads(algorithm, framework, model, tmp_path):
    space = spaces.Tuple([BOX, DISCRETE, BOX, BOX])
    config = config_of(algorithm, space, framework, model={"free_log_std": True, **model})
    config.training(entropy_coeff=0.1)  # The rewards are all 0, so nothing else moves a spread.

    def inputs(policy):
        state = policy.get_initial_state()
        return np.stack(
            [policy.compute_single_action(o, state)[2]["action_dist_inputs"] for o in OBS]
        )

    with built(tfad.configure(config, ("auto", "auto", "beta", "squashed_gaussian"))) as algo:
        first_update(algo)
        algo.save(str(tmp_path))
        found = inputs(algo.get_policy())
    assert np.flatnonzero(found[0] == found[1]).tolist() == [1, 8] and found[0, [1, 8]].all()
    if not model:
        assert_allclose(
            inputs(Policy.from_checkpoint(str(tmp_path))["default_policy"]), found, 1e-5
        )


def test_free_log_std_in_sac():
    with built(tfad.configure(config_of("SAC", BOX, model={"free_log_std": True}))) as algo:
        algo.train()
        inputs = algo.get_policy().compute_actions(OBS)[2]["action_dist_inputs"]
    assert inputs[0, 0] != inputs[1, 0] and inputs[0, 1] == inputs[1, 1] != 0


def test_a_stock_class_that_is_added_later_obeys_the_mask():
    obs = {"observation": np.zeros((2, 2, 1), np.int8), "action_mask": np.int8([0, 0, 0, 1, 0])}
    with built(tfad.configure(small_config("PPO", env=Masked), **MASKED)) as algo:
        algo.add_policy("late", PPOTF1Policy)
        assert {algo.compute_single_action(obs, policy_id="late") for _ in range(20)} == {4}


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("SAC", "EpsilonGreedy"), ("DQN", "ParameterNoise")]
)
def test_rllibs_explorations_obey_the_mask(algorithm, kind):
    config = small_config(algorithm, env=Masked).api_stack(False, False)
    config.env_runners(exploration_config={"type": kind}, batch_mode="complete_episodes")
    with built(tfad.configure(config, **MASKED)) as algo:
        assert algo.train()["timesteps_total"] >= 128  # the env checks each action


@pytest.mark.parametrize(("vtrace", "framework"), [("APPO", "tf"), ("IMPALA", "tf2")])
def test_the_behaviour_logp_weighs_the_gradient(vtrace, framework):
    config = tfad.configure(
        small_config(vtrace, framework, task="Discrete"), exploration=tfad.EpsilonGreedy(0.3)
    )
    with built(config) as algo:
        policy, batch = algo.get_policy(), algo.env_runner.sample()["default_policy"]

        def gradient(logp):
            changed = batch.copy()
            changed["action_logp"] = np.full(len(batch), logp, np.float32)
            return np.hstack(
                [np.ravel(g) for g in tree.flatten(policy.compute_gradients(changed)[0])]
            )

        assert np.abs(gradient(np.log(0.25)) - gradient(np.log(0.9))).max() > 1e-3


def test_evaluation_keeps_its_own_exploration_and_gets_the_filter():
    config = small_config("PPO", task="Discrete").env_runners(observation_filter="MeanStdFilter")
    own = {"exploration_config": {"type": "StochasticSampling"}}
    config.evaluation(evaluation_interval=1, evaluation_duration=1, evaluation_config=own)
    with built(tfad.configure(config, exploration=tfad.EpsilonGreedy(0.0))) as algo:
        for runner, count in ((algo.env_runner, 1), (algo.eval_env_runner, 4)):
            assert len(set(runner.get_policy().compute_actions(np.ones((200, 2)))[0])) == count
        algo.compute_single_action(np.ones(2))  # which must not freeze the filter
        algo.train()
        assert algo.eval_env_runner.filters["default_policy"].running_stats.n > 128


@pytest.mark.parametrize(
    ("space", "dist", "most"),
    [(Simplex((12,)), "auto", -17.502), (spaces.Box(0, 0.01, (2,)), "beta", 2 * np.log(0.01))],
)
def test_sacs_entropy_target_is_within_reach(space, dist, most):
    with built(
        tfad.configure(config_of("SAC", space, "tf2", normalize_actions=False), dist)
    ) as algo:
        assert most - 2 * space.shape[0] < algo.get_policy()._actions.target < most - 1


def test_seeded_agents_draw_independently():
    config = small_config("PPO", env=Team, agents={a: {"space": BOX} for a in "xy"})
    config.multi_agent(policies={"x", "y"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    with built(tfad.configure(config)) as algo:
        draws = [algo.get_policy(a).compute_actions(np.ones((400, 2)))[0][:, 0] for a in "xy"]
    assert abs(np.corrcoef(draws)[0, 1]) < 0.2


def test_tune_searches_what_configure_reads_and_corrects_an_algorithm_given_by_name(tmp_path):
    class Report(ppo.PPOConfig().callbacks_class):
        def on_train_result(self, *, algorithm, result, **kwargs):
            policy = algorithm.get_policy()
            result["seen"] = f"{policy.framework} {policy._head.parts[1].name}"

    space = spaces.OneOf([BOX, BOX])
    config = small_config("PPO", space=space).callbacks(Report)
    config.framework(tune.choice(["tf"])).training(lr=tune.loguniform(1e-4, 1e-2))
    tfad.configure(
        config,
        tune.grid_search(["squashed_gaussian"]),
        std_scale=tune.uniform(0.5, 1),
        exploration=tune.grid_search([tfad.GaussianNoise(0.1)]),
        diagnose=True,
    )
    try:
        run_config = tune.RunConfig
    except AttributeError:  # Ray 2.40
        from ray.train import RunConfig as run_config
    run = run_config(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner("PPO", param_space=config, run_config=run).fit()
    assert result.metrics["seen"] == "tf squashed_gaussian" and "diagnosis" in result.metrics
    algo = Algorithm.from_checkpoint(result.checkpoint.path)
    action = algo.compute_single_action(OBS[0])
    algo.stop()
    assert len(action) == 2 and action in space


def test_a_search_is_refused_only_if_no_trial_survives():
    config = tfad.configure(config_of("PPO", BOX), tune.grid_search(["beta", "categorical"]))
    with pytest.raises(ValueError, match="Categorical cannot serve"):
        built(config.update_from_dict({"tfad": {**config.tfad, "dist": "categorical"}})).__enter__()
    with pytest.raises(ValueError, match="cannot serve"):
        tfad.configure(config_of("PPO", BOX), tune.grid_search(["slate", "categorical"]))
    with pytest.raises(ValueError, match="Did you mean 'beta'"):
        tfad.configure(config_of("PPO", BOX), tune.choice(["auto", "betta"]))


class Seeing(Bandit):
    def __init__(self, config):
        super().__init__(config)
        self.observation_space = config["observes"]

    def observe(self):
        return self.observation_space.sample()


ATTENTION = {
    "use_attention": True,
    "attention_use_n_prev_actions": 2,
    "attention_dim": 4,
    "attention_memory_inference": 2,
    "attention_memory_training": 2,
}
LSTM = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_cell_size": 4}
NEST = spaces.Dict(a=spaces.Discrete(3, start=2), b=BOX, c=spaces.MultiDiscrete([[2, 3], [3, 2]]))
PICTURE = spaces.Dict(
    action_mask=spaces.Box(1, 1, (3,)), image=spaces.Box(0, 1, (42, 42, 3)), d=spaces.Discrete(4)
)
BOARD = spaces.Box(0, 1, (3, 3, 2))
RAW = {"_disable_preprocessor_api": True}


@pytest.mark.parametrize(
    ("algorithm", "framework", "space", "observes", "settings"),
    [
        ("PPO", "tf", NEST, BOX, {"model": ATTENTION}),
        ("PPO", "tf2", NEST, BOX, {"model": LSTM}),
        ("PPO", "tf", DISCRETE, PICTURE, {"num_epochs": 1}),
        ("PPO", "tf", DISCRETE, BOARD, RAW),
        ("PPO", "tf2", DISCRETE, spaces.Dict(board=BOARD, turn=DISCRETE), RAW),
        ("PPO", "tf", DISCRETE, spaces.Dict(a=BOX, turn=DISCRETE), {"preprocessor_pref": None}),
        ("SAC", "tf", BOX, BOARD, {"twin_q": False}),
        ("APPO", "tf2", BOX, BOX, {"train_batch_size": 128, "rollout_fragment_length": 50}),
        ("IMPALA", "tf", BOX, BOX, {"opt_type": "rmsprop", "grad_clip": None}),
        (
            "DQN",
            "tf",
            DISCRETE,
            BOX,
            {"replay_buffer_config": {"worker_side_prioritization": True}},
        ),
    ],
)
def test_what_is_accepted_trains(algorithm, framework, space, observes, settings):
    config = small_config(algorithm, framework, Seeing, space=space, observes=observes)
    config.update_from_dict(settings)
    with built(tfad.configure(config, **(MASKED if observes is PICTURE else {}))) as algo:
        assert np.isfinite(tree.flatten(stats(first_update(algo)))).all()
