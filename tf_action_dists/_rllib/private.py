"""RLlib's private names. Any release of Ray may drop one, and a test then fails with that name.

`NAMES` lists each one that this package reads, writes or overrides, under a module of RLlib's that
has it. An override stays in its class, and most other uses are the functions below.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tree
from ray.rllib.env.base_env import _DUMMY_AGENT_ID
from ray.rllib.evaluation import rollout_worker
from ray.rllib.evaluation.env_runner_v2 import _fetch_atari_metrics
from ray.rllib.models import modelv2
from ray.rllib.models.preprocessors import ATARI_OBS_SHAPE
from ray.rllib.utils.tf_run_builder import _TFRunBuilder

from .. import _spaces
from .._agent import Encoding
from .._agent.columns import Columns
from .._agent.encoding import Listed
from .types import Path, Policy, SampleBatch, Space, Tree

NAMES = {
    "algorithms.algorithm": ("_counters _get_env_id_and_creator _sync_filters_if_needed _timers"),
    "algorithms.algorithm_config": (
        "_disable_action_flattening _disable_preprocessor_api _fake_gpus _is_frozen "
        "_model_config _tf_policy_handles_more_than_one_loss"
    ),
    "algorithms.appo.appo_tf_policy": "_mean_vf_loss",
    "algorithms.impala.impala": "_learner_thread _lr_vf _separate_vf_optimizer",
    "algorithms.marwil.marwil_tf_policy": "_marwil_loss _moving_average_sqd_adv_norm",
    "algorithms.ppo.ppo": "_training_step_old_api_stack",
    "algorithms.ppo.ppo_tf_policy": "_value_fn_out",
    "algorithms.sac.sac": "_deterministic_loss _use_beta_distribution",
    "algorithms.sac.sac_tf_model": "_get_q_value",
    "connectors.connector": "_is_training",
    "env.base_env": "_DUMMY_AGENT_ID",
    "env.multi_agent_env": "_agent_ids",
    "evaluation.env_runner_v2": (
        "_count_steps_by _fetch_atari_metrics _rollout_fragment_length "
        "_try_build_truncated_episode_multi_agent_batch"
    ),
    "evaluation.episode_v2": (
        "_agent_collectors _agent_reward_history _has_init_obs _last_infos _last_terminateds "
        "_last_truncateds"
    ),
    "evaluation.rollout_worker": "_global_worker _update_policy_map",
    "evaluation.sampler": "_env_runner_obj",
    "models.modelv2": "_cache",
    "offline.dataset_reader": "_ioctx",
    "policy.dynamic_tf_policy_v2": (
        "_do_loss_init _init_dist_class _initialize_loss_from_dummy_batch _input_dict _is_tower"
    ),
    "policy.eager_tf_policy": "_traced_learn_on_batch_helper",
    "policy.eager_tf_policy_v2": (
        "_apply_gradients_helper _compute_actions_helper _is_training _learn_on_batch_helper _lock "
        "_re_trace_counter"
    ),
    "policy.policy": (
        "_create_exploration _lazy_tensor_dict _update_model_view_requirements_from_init_state"
    ),
    "policy.tf_mixins": "_do_update _value",
    "policy.tf_policy": (
        "_apply_op _batch_divisibility_req _build_learn_on_batch _dist_inputs "
        "_get_grad_and_stats_fetches _get_loss_inputs_dict _grads_and_vars _is_exploring "
        "_loss_input_dict _loss_input_dict_no_rnn _optimizer _optimizer_variables _optimizers "
        "_sampled_action _seq_lens _state_inputs _state_outputs _tf1_from_state_helper _timestep "
        "_update_ops _variables"
    ),
    "utils.replay_buffers.multi_agent_replay_buffer": "_num_added",
    "utils.tf_run_builder": "_TFRunBuilder",
}

ONLY_AGENT = _DUMMY_AGENT_ID
RunBuilder: TypeAlias = _TFRunBuilder
atari_metrics = _fetch_atari_metrics


def set_global_worker(worker: rollout_worker.RolloutWorker | None) -> None:
    rollout_worker._global_worker = worker


def quiet_summaries() -> contextlib.AbstractContextManager[object]:
    """RLlib sums the columns of its first batches for a log, and masked logits overflow there."""
    return np.errstate(over="ignore")


def lay_out(encoding: Encoding) -> None:
    """Tell RLlib's models where a flat nest has its parts, if one has the shape of Atari's screen.

    They would expect that part cropped and shrunk.
    """
    shapes = {p.path: (p.width,) if p.leaf else p.shape for p in encoding.parts}

    def layout(space: Space, path: Path) -> types.SimpleNamespace:
        if (children := _spaces.children(space)) is None:
            return types.SimpleNamespace(shape=shapes[path], size=int(np.prod(shapes[path])))
        keys = space.spaces if isinstance(space.spaces, dict) else children  # type: ignore[attr-defined]
        parts = [layout(children[key], (*path, key)) for key in keys]
        size = sum(part.size for part in parts)
        found = types.SimpleNamespace(shape=(size,), size=size, preprocessors=parts, space=space)
        modelv2._cache[id(space)] = found
        return found

    if any(p.space.shape == ATARI_OBS_SHAPE and not isinstance(p, Listed) for p in encoding.parts):
        layout(encoding.space, ())


def acting_inputs(policy: Policy) -> tuple[Columns, tf.Tensor, tf.Tensor]:
    """A graph policy's placeholders: those of the columns, of `explore`, and of the timestep."""
    columns = dict(dict.items(policy._input_dict)) | {SampleBatch.SEQ_LENS: policy._seq_lens}
    return columns, policy._is_exploring, policy._timestep


def acting_outputs(policy: Policy) -> tuple[Tree, list[tf.Tensor]]:
    return policy._sampled_action, policy._state_outputs


def update_fetches(policy: Policy) -> list[Tree]:
    """The op of a graph policy's update, and its statistics."""
    return [policy._apply_op, policy._get_grad_and_stats_fetches()]


def update_feeds(policy: Policy, batch: SampleBatch) -> Columns:
    """Those of a graph policy's update, for a batch that needs no padding."""
    pairs = ((x, batch[name]) for name, x in policy._loss_input_dict.items())
    return {
        k: v for fed, x in pairs for k, v in zip(tree.flatten(fed), tree.flatten(x), strict=True)
    }


def flat_feeds(policy: Policy, batch: SampleBatch) -> Columns | None:
    """The feeds of an update that needs no padding. RLlib's checks take as long as the update."""
    inputs = policy._loss_input_dict
    if policy._state_inputs or policy._batch_divisibility_req > 1 or type(batch) is not SampleBatch:
        return None
    values = [batch[key] for key in inputs]
    if all(type(x) is np.ndarray for x in values) and all(map(tf.is_tensor, inputs.values())):
        batch.set_training(True)
        return dict(zip(inputs.values(), values, strict=True))
    return None


@contextlib.contextmanager
def _tracing(policy: Policy, *, is_training: bool) -> Iterator[None]:
    """RLlib counts its helpers' traces, to catch tracing without end. Ours are bounded."""
    count, policy._is_training = policy._re_trace_counter, is_training
    yield
    policy._re_trace_counter = count


def act_eagerly(policy: Policy, inputs: Columns, explore: tf.Tensor, timestep: tf.Tensor) -> Tree:
    """The actions, the states and the other outputs of a `tf2` policy, as tensors."""
    states = [inputs[f"state_in_{i}"] for i in range(sum("state_in_" in key for key in inputs))]
    with _tracing(policy, is_training=False):
        return type(policy)._compute_actions_helper(policy, inputs, states, None, explore, timestep)


def learn_eagerly(policy: Policy, columns: Columns) -> Columns:
    with _tracing(policy, is_training=True):
        return type(policy)._learn_on_batch_helper(policy, columns)


def replace_update(policy: Policy, update: Callable[[SampleBatch], Columns]) -> None:
    policy._learn_on_batch_helper, policy._traced_learn_on_batch_helper = update, True
