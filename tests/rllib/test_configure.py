import pickle

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.dqn.dqn_tf_policy import DQNTFPolicy
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.ppo_tf_policy import PPOTF1Policy
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.utils.exploration.soft_q import SoftQ

import tf_action_dists as tfad
from tests.rllib.envs import TASKS, Masked
from tests.rllib.training import built, first_update, learn, small_config, stats, task_config

BOX, DISCRETE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


def test_it_keeps_the_rest_and_can_be_repeated():
    config = PPOConfig().training(
        lr=0.123, model={"fcnet_hiddens": [7], "custom_model_config": {"a": 1}}
    )
    assert tfad.configure(config, "categorical", temperature=0.5) is config
    tfad.configure(config)
    assert (config.lr, config.framework_str, config.enable_rl_module_and_learner) == (
        0.123,
        "tf",
        False,
    )
    assert (config.model["fcnet_hiddens"], config.model["custom_model_config"]) == ([7], {"a": 1})
    assert config.model["custom_action_dist"] == "tfad_categorical"
    assert config.tfad["options"] == {"temperature": 0.5}
    assert tfad.configure(config, "auto").model["custom_action_dist"] == "tfad_auto"


def test_a_space_without_an_env_is_checked_at_once():
    with pytest.raises(ValueError, match="Beta cannot serve"):
        tfad.configure(PPOConfig().environment(action_space=DISCRETE), "beta")


def test_impalas_learner_thread_on_cpu_towers():
    config = small_config("IMPALA", env=Masked).resources(num_gpus=2, _fake_gpus=True)
    with built(tfad.configure(config, action_mask="action_mask", record_parts=True)) as algo:
        assert len(algo.get_policy().devices) == 2
        assert np.isfinite(stats(first_update(algo))["entropy_parts/action"])


@pytest.mark.parametrize(("shape", "is_dense"), [((6, 7, 2), True), ((3, 30, 30), False)])
def test_a_small_board_gets_a_dense_network_and_an_image_does_not(shape, is_dense):
    config = small_config("BC", "tf2", env=None).environment(
        observation_space=spaces.Box(0, 1, shape), action_space=BOX
    )
    with built(tfad.configure(config)) as algo:
        assert isinstance(algo.get_policy().model, FullyConnectedNetwork) == is_dense


def test_sac_trains_on_batches_of_the_size_asked_for(tmp_path):
    config = tfad.configure(task_config("SAC", "Discrete", "tf2").training(train_batch_size=24))
    with built(config) as algo:
        learner = algo.train()["info"]["learner"]["default_policy"]
        assert learner["num_agent_steps_trained"] == 24 and algo.config.total_train_batch_size == 24
        algo.save(str(tmp_path))
    restored = Algorithm.from_checkpoint(str(tmp_path))
    restored.stop()
    assert restored.config.total_train_batch_size == 24


def test_the_width_follows_the_nest():
    space = spaces.Dict(items=spaces.MultiDiscrete([5, 5]), push=BOX, steer=BOX)
    config = tfad.configure(PPOConfig(), {"items": "slate", "push": "deterministic"})
    assert ModelCatalog.get_action_dist(space, config.model)[1] == 5 + 2 + 4


def test_settings_made_afterwards_hold():
    config = tfad.configure(task_config("PPO", "Box, beta"), "beta")
    config.environment(normalize_actions=False).framework("tf2").training(
        model={"custom_model_config": {}}
    )
    with built(config) as algo:
        assert isinstance(algo, PPO)
        assert_allclose(algo.compute_single_action(np.ones(2), explore=False), [0, 12], atol=0.1)


class OwnModel(FullyConnectedNetwork):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, flavour="plain"):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.flavour = flavour


class OwnPolicy(PPOTF1Policy):
    def stats_fn(self, train_batch):
        return {**super().stats_fn(train_batch), "own": tf.constant(7.0)}


def test_a_users_model_policy_and_exploration_are_kept(tmp_path):
    config = small_config("PPO", env=Masked).multi_agent(
        policies={"default_policy": (OwnPolicy, None, None, {})}
    )
    config.training(model={"custom_model": OwnModel, "custom_model_config": {"flavour": "mint"}})
    config.env_runners(exploration_config={"type": "SoftQ", "temperature": 2.0})
    with built(tfad.configure(config, action_mask="action_mask", temperature=0.9)) as algo:
        policy = algo.get_policy()
        assert stats(algo.train())["own"] == 7
        assert policy.model.flavour == "mint" and type(policy.exploration) is SoftQ
        algo.save(str(tmp_path))
    assert isinstance(type(policy).from_checkpoint(str(tmp_path))["default_policy"], OwnPolicy)


def test_a_users_distribution_is_kept():
    ModelCatalog.register_custom_action_dist(
        "own", tfad.get_categorical_class_with_temperature(0.5)
    )
    config = tfad.configure(
        task_config("PPO", "Discrete").training(model={"custom_action_dist": "own"})
    )
    with built(config) as algo:
        learn(algo)
        assert algo.get_policy().dist_class.__name__ == "CategoricalWithTemperature"


def test_validate_spares_the_dummy_batch():
    with built(
        tfad.configure(small_config("PPO", "tf2", Masked), action_mask="action_mask", validate=True)
    ) as algo:
        with pytest.raises(tf.errors.InvalidArgumentError, match="every action of a row is masked"):
            algo.compute_single_action(
                {"observation": np.zeros((2, 2, 1), np.int8), "action_mask": np.zeros(5, np.int8)}
            )
        assert stats(algo.train())["entropy"] > 0


def test_parts_are_recorded():
    config = tfad.configure(
        task_config("PPO", "Dict, nested", "tf2"), TASKS["Dict, nested"][1], record_parts=True
    )
    with built(config) as algo:
        batch, result = algo.env_runner.sample()["default_policy"], stats(algo.train())
    assert_allclose(batch["action_logp_parts"].sum(1), batch["action_logp"], atol=1e-5)
    assert_allclose(batch["action_logp_parts"][:, :2], np.log([[1 / 4, 1 / 3]] * 128), atol=0.1)
    parts = [result[f"entropy_parts/{path}"] for path in ("more/0", "more/1", "steer")]
    assert_allclose(sum(parts), result["entropy"], rtol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "task", "framework"), [("DQN", "Discrete", "tf2"), ("SAC", "Discrete", "tf")]
)
def test_parts_are_recorded_off_policy(algorithm, task, framework):
    with built(tfad.configure(task_config(algorithm, task, framework), record_parts=True)) as algo:
        assert algo.env_runner.sample()["default_policy"]["action_logp_parts"].shape == (4, 1)
        assert np.isfinite(stats(algo.train())["entropy_parts/action"])


def config_of(algorithm, space, **settings):
    return small_config(algorithm, space=space).update_from_dict(settings)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (("SAC", BOX), {"dist": "deterministic"}, "always zero"),
        (("DQN", BOX), {}, "Give that dist='discretized'"),
        (("CQL", DISCRETE), {}, "bounded float Boxes, not from Discrete"),
        (("PPO", DISCRETE), {"dist": "beta"}, "Beta cannot serve Discrete"),
        (("PPO", BOX), {"dist": "betta"}, "Did you mean 'beta'"),
        (("PPO", BOX), {"temperature": 2}, "does not apply"),
        (("PPO", DISCRETE), {"temperatur": 2}, "Unknown option"),
        (("PPO", DISCRETE), {"temperature": 0}, "greater than 0"),
        (("PPO", DISCRETE), {"seed": 0}, "repeat one draw"),
        (("PPO", spaces.Dict(say=spaces.Text(5))), {}, "Text.* at 'say'"),
        (("PPO", DISCRETE), {"action_mask": "mask"}, "needs a Dict observation"),
        (("PPO", BOX), {"action_mask": "mask"}, "needs a discrete action"),
        (("PPO", BOX), {"exploration": tfad.Boltzmann()}, "Boltzmann suits none"),
        (("PPO", DISCRETE), {"exploration": {"arm": tfad.Boltzmann()}}, "names 'arm'"),
        (("PPO", spaces.Tuple([BOX, spaces.Discrete(2, start=2**30)])), {}, "float32"),
        (
            ("PPO", DISCRETE, {"exploration_config": {"type": "SoftQ"}}),
            {"exploration": tfad.Boltzmann()},
            "would replace your exploration_config",
        ),
        (("BC", BOX, {"bc_logstd_coeff": 0.1}), {"dist": "beta"}, "needs a log_std"),
        (
            (
                "DQN",
                DISCRETE,
                {"policies": {"p": (DQNTFPolicy.with_updates(name="Own"), None, None, {})}},
            ),
            {},
            "cannot adapt your policy class Own",
        ),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(config, arguments, message):
    config = config_of(*config[:2], **(config[2] if len(config) > 2 else {})).framework("torch")
    with pytest.raises((ValueError, TypeError), match=message):
        tfad.configure(config, **arguments)
    assert config.framework_str == "torch" and config.model["custom_action_dist"] is None


def test_stored_names_and_settings_keep_their_meaning():
    """All that a checkpoint holds of this package. Never edit these; only add."""
    policies = "PPOTF1Policy APPOTF1Policy ImpalaTF1Policy MARWILTF1Policy"
    policies += " DQNTFPolicy SACTFPolicy CQLTFPolicy"
    paths = {
        "_rllib.classes": f"{policies} PPO APPO IMPALA MARWIL BC DQN SAC CQL",
        "_rllib.gradient_policies": "GradientPolicy PPO APPO IMPALA MARWIL",
        "_rllib.offline": "Source Reader",
        "_rllib.patches.dense_network": "FlatteningNetwork",
        "_rllib.runner": "Runner",
        "_agent.filter": "Filter Moments RowFilter",
        "_agent.rows": "Table",
        "migrate": "require_python",
        "_rllib.replay": "MultiAgentReplayBuffer MultiAgentPrioritizedReplayBuffer _Searchable",
        "_exploration.additive": "GaussianNoise OrnsteinUhlenbeck",
        "_exploration.boltzmann": "Boltzmann",
        "_exploration.colored": "ColoredNoise",
        "_exploration.epsilon_greedy": "EpsilonGreedy",
        # What a user's own model, policy or env may refer to.
        "_action_tuple": "ActionSpec ActionTuple LogProbsTuple",
        "_distributions.base": "TFActionDistribution",
        "_distributions.bernoulli": "Bernoulli",
        "_distributions.beta": "Beta",
        "_distributions.categorical": "Categorical get_categorical_class_with_temperature",
        "_distributions.continuous": "Beta DiagGaussian Dirichlet SquashedGaussian",
        "_distributions.deterministic": "Deterministic",
        "_distributions.diag_gaussian": "DiagGaussian",
        "_distributions.dirichlet": "Dirichlet",
        "_distributions.discrete": "Bernoulli Categorical MultiCategorical",
        "_distributions.factory": "distribution_for class_for",
        "_distributions.gumbel_softmax": "GumbelSoftmax",
        "_distributions.masks": "mask_logits",
        "_distributions.multi_action": "MultiActionDistribution",
        "_distributions.multi_categorical": "MultiCategorical",
        "_distributions.slate": "SlateMultiCategorical",
        "_distributions.squashed_gaussian": "SquashedGaussian",
        "_families._base": "Family",
        "_heads.head": "ActionHead",
        "_numerics.masks": "mask_logits",
        "_spaces": "Leaf",
        "demonstrations._observations": "OneHots",
    }
    for module, names in paths.items():
        for name in names.split():
            assert pickle.loads(f"ctf_action_dists.{module}\n{name}\n.".encode()).__name__ == name
    processes = [
        tfad.GaussianNoise(1),
        tfad.OrnsteinUhlenbeck(),
        tfad.Boltzmann(),
        tfad.EpsilonGreedy(),
        tfad.ColoredNoise(),
    ]
    assert [" ".join(sorted(vars(p))) for p in processes] == [
        "random_steps scale std",
        "anneal_steps dt mu random_steps scale sigma sigma_min theta x0",
        "random_steps temperature",
        "epsilon random_steps",
        "beta random_steps",
    ]
    stored = {
        "format": 1,
        "dist": {"a": ["slate", {"temperature": 0.5}]},
        "options": {"validate": True},
        "action_mask": "m",
        "exploration": [],
        "record_parts": True,
    }
    config = tfad.configure(
        PPOConfig(),
        {"a": ("slate", {"temperature": 0.5})},
        action_mask="m",
        record_parts=True,
        validate=True,
    )
    assert config.tfad.items() >= {**stored, "format": 5, "legacy": []}.items()
    assert tfad.configure(PPOConfig().update_from_dict({"tfad": stored})).tfad == config.tfad
    with pytest.raises(ValueError, match=r"format 6.*Upgrade"):
        tfad.configure(PPOConfig().update_from_dict({"tfad": {**stored, "format": 6}}))
