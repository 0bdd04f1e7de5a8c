"""Make a policy's frequent calls cheaper, and let XLA compile them."""

from __future__ import annotations

import functools
import os

import tensorflow as tf

from .._calls import Compiler, Function, QuickRun
from . import private
from .types import AlgorithmConfig, Config, Policy, SampleBatch, Tree

_POOL = "inter_op_parallelism_threads"


@functools.cache
def _default_arguments() -> tuple[Config, Config]:
    """Those of the local runner's session, and of a remote one's."""
    stock = AlgorithmConfig()
    return stock.local_tf_session_args, stock.tf_session_args


def _has_default_pool(config: Config) -> bool:
    given = config["tf_session_args"]
    has_own_pools = {"session_inter_op_thread_pool", "use_per_session_threads"} & set(given)
    default = _default_arguments()[bool(config.get("worker_index"))][_POOL]
    return given.get(_POOL) == default and not has_own_pools


def fit_threads(config: AlgorithmConfig) -> None:
    """RLlib's default of 8 threads for each op halves the speed of an update on two cores."""
    key, given = "intra_op_parallelism_threads", config.tf_session_args
    if given.get(key) == (default := _default_arguments()[0][key]):
        given[key] = min(default, os.cpu_count() or default)


def quicken(policy: Policy, *, is_fast: bool) -> Compiler:
    """Call it once the policy is built. Unless it `is_fast`, nothing changes or is compiled."""
    config, session = policy.config, policy.get_session()
    is_on_cpu = not (tf.config.get_visible_devices("GPU") and (config["num_gpus"] or not session))
    has_options = session is not None and "graph_options" in config["tf_session_args"]
    name = str(config.get("__policy_id", "default_policy"))
    compiler = Compiler(name, is_allowed=is_fast and is_on_cpu and not has_options)
    if is_fast and session is not None:
        if QuickRun.is_possible(session) and "run" not in vars(session):
            session.run = QuickRun(
                session, compiler, inline=is_on_cpu and _has_default_pool(config)
            )
    elif is_fast and config["eager_tracing"]:
        _trace_calls(policy, compiler)
    return compiler


def _trace_calls(policy: Policy, compiler: Compiler) -> None:
    """RLlib traces the update, and runs the value function and the target's update op by op."""

    def without_result(tau: tf.Tensor) -> list[Tree]:
        update_target(tau)
        return []

    policy.update = Function(functools.partial(private.learn_eagerly, policy), compiler)
    private.replace_update(policy, lambda batch: policy.update(numeric_columns(batch)))
    if value := vars(policy).get("_value"):
        traced = Function(lambda columns: value(**columns), compiler)
        policy._value = lambda **columns: traced(columns)
    if update_target := vars(policy).get("_do_update"):
        policy._do_update = Function(without_result, compiler)


def numeric_columns(batch: SampleBatch) -> dict[str, Tree]:
    """The columns as they are stored, without those that no tensor can hold."""
    return {
        name: x
        for name, x in dict.items(batch)
        if name != SampleBatch.INFOS and getattr(getattr(x, "dtype", None), "kind", "f") in "biuf"
    }
