"""The table of config fields that TensorFlow policies on RLlib's old API stack do not read.

Every field that is not here is read as RLlib documents it. A row applies once its field differs
from the algorithm's default. An adapter's own rows come before these. `audit.py` acts on them.
"""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from ... import _spaces
from ..._agent import images
from ..observation_spaces import original
from ..patches import previous_actions, stock_exploration
from ..types import Space
from .settings import ParsedConfig


@dataclasses.dataclass
class Case:
    """One changed field of one policy's config. Spaces are None while they are unknown."""

    config: ParsedConfig
    field: str
    value: Any
    obs_space: Space | None
    action_space: Space | None
    changed: Callable[[str], bool]

    @property
    def key(self) -> str:
        return self.field.rpartition(".")[2]


@dataclasses.dataclass(frozen=True)
class Row:
    """The first row that matches decides.

    Attributes:
        fields: patterns, with a dot before a key within a field. `{key}` in `to` is that key.
        advice: what to tell the user, unless the value is translated.
        fails: the value would fail in building or training, so it raises where others warn.
        to: the fields that get the value, unless the user has changed those too.
        convert: gives the value for them.
        is_module_config: it is from `rl_module(model_config=...)`, which old policies ignore.
    """

    fields: str
    advice: str
    when: Callable[[Case], Any] = lambda case: True
    fails: bool = False
    to: str | None = None
    convert: Callable[[Any], Any] = lambda value: value
    is_module_config: bool = False


def is_number(case: Case) -> bool:
    return isinstance(case.value, numbers.Real)


def is_schedule(case: Case) -> bool:
    return isinstance(case.value, (list, tuple))


def _parts(case: Case) -> list[Space]:
    parts = _spaces.walk(original(case.obs_space)) if case.obs_space is not None else ()
    return [part for _, part in parts]


def _observes(case: Case, axes: Callable[[int], bool]) -> bool:
    return any(isinstance(part, gym.spaces.Box) and axes(len(part.shape)) for part in _parts(case))


def _is_stock_network(case: Case) -> bool:
    return case.obs_space is not None and not case.config["model"]["custom_model"]


def _are_images(case: Case) -> list[bool]:
    any_grid = bool(case.config["model"]["conv_filters"])
    return images.among(original(case.obs_space), any_grid=any_grid)


def _is_vision_network(case: Case) -> bool:
    return _is_stock_network(case) and all(_are_images(case))


def _scales_everything(case: Case) -> bool:
    return _is_vision_network(case) and all(images.brightest(x) > 1 for x in _parts(case))  # type: ignore[arg-type]


def _is_merged(case: Case) -> bool:
    """Whether RLlib has copied the value in from `local_tf_session_args`."""
    local = case.config["local_tf_session_args"]
    return case.field.startswith("tf_") and local.get(case.key) == case.value


def _buffer_ignores(case: Case) -> bool:
    """Buffers swallow any keyword, so look for the key among their named ones."""
    cls = case.config["replay_buffer_config"]["type"]
    named = {
        name
        for base in (cls.__mro__ if isinstance(cls, type) else ())
        for name in inspect.signature(base.__init__).parameters  # type: ignore[misc]
    }
    known = {
        "type",
        "no_local_replay_buffer",
        "worker_side_prioritization",
        "prioritized_replay_eps",
    }
    homes = (base.__module__.partition(".")[0] for base in getattr(cls, "__mro__", ()))
    is_stock = next((home for home in homes if home != "tf_action_dists"), None) == "ray"
    return is_stock and case.key not in named | known


def _replaces_exploration(case: Case) -> bool:
    return case.key != "random_timesteps" and bool(case.config.settings.exploration)


NEW = "Only the new API stack reads it."
_CLIPS = "PPO and MARWIL clip the global norm, and the others each tensor's norm."
_FILTERS = ("MeanStdFilter", "ConcurrentMeanStdFilter")
NETWORK = " ".join(
    f"_model_config.{key}"
    for key in ("fcnet_hiddens", "fcnet_activation", "conv_activation", "free_log_std")
)

ROWS = [
    # Learning rates and schedules
    Row("lr", "Give it or lr_schedule.", is_schedule, fails=True, to="lr_schedule"),
    Row("grad_clip_by", _CLIPS, lambda c: c.value != "norm"),
    Row("optimizer.*", "Override optimizer() in a policy class."),
    # Batches and losses
    Row(
        "_train_batch_size_per_learner train_batch_size_per_learner",
        "Set train_batch_size alone.",
        lambda c: c.value not in (None, c.config["train_batch_size"]),
    ),
    Row("shuffle_batch_per_epoch", "Only PPO shuffles the rows of a batch.", lambda c: c.value),
    Row(
        "target_worker_clipping timeout_s_aggregator_manager _env_runners_only _skip_learners", NEW
    ),
    Row("n_step", "Give a single number.", is_schedule, fails=True),
    Row("replay_buffer_config.*", "This type of buffer does not take it.", _buffer_ignores),
    # Networks
    Row(
        NETWORK + " _model_config.vf_share_layers _model_config.log_std_clip_param",
        "Set it in training(model=...) alone.",
        to="model.{key}",
        is_module_config=True,
    ),
    Row(
        "_model_config.*",
        "rl_module(model_config=...) is for the new API stack; set its counterpart in "
        "training(model=...).",
    ),
    Row(
        "model.use_attention",
        "Choose it or use_lstm.",
        lambda c: c.config["model"]["use_lstm"],
        fails=True,
    ),
    Row(
        "*model*.*_initializer *model*.*_initializer_config *model*.encoder_latent_dim "
        "*model*.always_check_shapes *model*._time_major",
        "RLlib's TensorFlow networks do not read it; write a custom_model.",
        lambda c: not c.config["model"]["custom_model"],
    ),
    Row(
        "model.lstm_*",
        "It needs use_lstm=True.",
        lambda c: not (c.config["model"]["use_lstm"] or c.config["model"]["custom_model"]),
    ),
    Row(
        "model.attention_*",
        "It needs use_attention=True.",
        lambda c: not (c.config["model"]["use_attention"] or c.config["model"]["custom_model"]),
    ),
    Row(
        "model.max_seq_len",
        "It needs use_lstm=True or use_attention=True.",
        lambda c: (
            not any(c.config["model"][k] for k in ("use_lstm", "use_attention", "custom_model"))
        ),
    ),
    Row(
        "model.conv_* model.dim model.grayscale model.zero_mean model.framestack",
        "The observation holds no image.",
        lambda c: _is_stock_network(c) and not any(_are_images(c)),
    ),
    Row(
        "_disable_action_flattening",
        "RLlib cannot stack unflattened nests for attention; leave it False.",
        lambda c: (
            previous_actions.uses_attention(c.config["model"]) and _spaces.children(c.action_space)
        ),
        fails=True,
    ),
    Row(
        "_rl_module_spec algorithm_config_overrides_per_module.*",
        "Use model={'custom_model': ...}, or overrides in multi_agent(policies=...).",
    ),
    # Exploration and the env
    Row(
        "exploration_config.type",
        "RLlib's Curiosity needs PyTorch.",
        lambda c: stock_exploration.kind_of(c.config) == "Curiosity",
        fails=True,
    ),
    Row(
        "exploration_config.*",
        "exploration= takes its place; give one or the other.",
        _replaces_exploration,
    ),
    Row(
        "explore",
        "No exploration process runs without it.",
        lambda c: c.config.settings.exploration and not c.config["in_evaluation"],
    ),
    Row(
        "action_mask_key",
        "Pass action_mask= to configure.",
        lambda c: c.value != c.config.settings.action_mask,
    ),
    Row(
        "clip_rewards",
        "Give True, or a float.",
        lambda c: c.value and type(c.value) not in (bool, float),
    ),
    Row(
        "observation_filter",
        "Give 'NoFilter' or 'MeanStdFilter'.",
        lambda c: c.value not in _FILTERS,
        fails=True,
    ),
    Row("observation_filter", "An image is scaled by its bounds instead.", _scales_everything),
    Row(
        "_env_to_module_connector _module_to_env_connector _learner_connector "
        "add_default_connectors_* observation_fn episode_lookback_horizon",
        "Connectors of this kind are never called; wrap the env, or set observation_filter.",
    ),
    Row(
        "gym_env_vectorize_mode",
        "Set remote_worker_envs=True to step envs in parallel.",
        lambda c: str(getattr(c.value, "value", c.value)).lower() != "sync",
    ),
    Row(
        "merge_env_runner_states broadcast_env_runner_states *env_runner_state_server* "
        "_dont_auto_sync_env_runner_states",
        "Set use_worker_filter_stats or update_worker_filter_stats.",
    ),
    Row(
        "env_runner_cls",
        "It must derive from RolloutWorker.",
        lambda c: not issubclass(c.value, RolloutWorker),
        fails=True,
    ),
    Row("callbacks", "Join several with RLlib's make_multi_callbacks.", is_schedule, fails=True),
    Row("callbacks_on_*", "Override that method in a callbacks class."),
    Row(
        "sample_collector episodes_to_numpy evaluation_force_reset_envs_before_iteration "
        "evaluation_auto_duration_*",
        NEW,
    ),
    # Learners and frameworks
    Row("num_gpus_per_learner local_gpu_idx", "Set resources(num_gpus=...)."),
    Row(
        "num_learners num_cpus_per_learner custom_resources_per_learner *aggregator_actor* "
        "max_requests_in_flight_per_learner",
        "The main process learns; set resources(...) for it.",
        lambda c: c.field != "num_learners" or c.value > 0,
    ),
    Row("_learner_class learner_config_dict.* never_skip_update", "Subclass the policy instead."),
    Row("torch_* _torch_*", "Only PyTorch reads it."),
    Row(
        "eager_tracing eager_max_retraces",
        "It needs framework('tf2').",
        lambda c: c.config["framework"] == "tf",
    ),
    Row(
        "tf_session_args.* local_tf_session_args.*",
        "'tf2' has no session; use tf.config.",
        lambda c: c.config["framework"] == "tf2" and not _is_merged(c),
    ),
    Row(
        "tf_session_args.*",
        "In the main process local_tf_session_args overrides it.",
        lambda c: (
            not c.config["num_env_runners"]
            and c.config["local_tf_session_args"].get(c.key, c.value) != c.value
        ),
    ),
    Row("log_gradients stats_cls_lookup* _use_msgpack_checkpoints", NEW),
    # Offline data
    Row(
        "input_read_* input_filesystem* input_compress_columns input_spaces_jsonable "
        "offline_data_class prelearner_* materialize_* map_batches_kwargs* iter_batches_kwargs* "
        "ignore_final_observation dataset_num_iters_*",
        "The old API stack reads JSON files of SampleBatches; see input_, input_config and "
        "shuffle_buffer_size.",
    ),
    Row(
        "output_max_rows_per_file output_write_* output_filesystem*",
        "The old API stack writes JSON files of SampleBatches; see output_config and "
        "output_max_file_size.",
        lambda c: c.field != "output_write_episodes",
    ),
    Row(
        "*offline_eval* offline_loss_for_module_fn",
        "Use evaluation(off_policy_estimation_methods=...).",
    ),
    Row("sgd_minibatch_size", "Set minibatch_size."),
    Row("num_sgd_iter", "Set num_epochs."),
    Row("vf_share_layers", "Set it in training(model=...)."),
    Row("worker_side_prioritization", "Set it in replay_buffer_config."),
]

# Rows that several algorithms list, but not all.
ENTROPY_SCHEDULE = Row(
    "entropy_coeff",
    "Give it or entropy_coeff_schedule.",
    is_schedule,
    fails=True,
    to="entropy_coeff_schedule",
)
KL_LOSS = Row(
    "kl_coeff kl_target",
    "It needs use_kl_loss=True.",
    lambda c: c.value and not c.config["use_kl_loss"],
)
NEW_LOSS_SETTINGS = Row("lambda burnin_len burn_in_len deterministic_backup", NEW)
OFFLINE_FILTER = Row(
    "observation_filter",
    "RLlib does not filter offline observations; normalise the data.",
    lambda c: c.value in _FILTERS and c.config["input"] != "sampler",
)
VISION_NETWORK = Row(
    "model.fcnet_hiddens model.fcnet_activation",
    "An image's network takes post_fcnet_hiddens and post_fcnet_activation.",
    _is_vision_network,
)
DENSE_NETWORK = Row(
    "model.post_fcnet_activation",
    "A dense network uses fcnet_activation throughout.",
    lambda c: (
        _is_stock_network(c)
        and not _observes(c, lambda axes: axes > 1)
        and c.config["model"]["fcnet_hiddens"]
        and c.value != c.config["model"]["fcnet_activation"]
    ),
)
GLOBAL_NORM = Row("grad_clip_by", _CLIPS)
