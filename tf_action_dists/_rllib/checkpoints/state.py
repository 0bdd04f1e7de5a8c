"""Make a policy's checkpoint restore as that same policy, with the same next update."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
from ray import cloudpickle
from ray.rllib.utils.policy import create_policy_for_framework

from ... import _spaces, migrate
from ..._agent.encoding import parts_of
from ..._heads.rules import as_mapping
from .. import connectors
from ..config.settings import KEY, ParsedConfig
from ..observation_spaces import in_saved_order, original
from ..types import Config, Policy, Space

_FACTORS = ("temperature", "std_scale")
PYTHON_CHECK = "tfad_python"


class Given(NamedTuple):
    observation_space: Space
    action_space: Space
    config: ParsedConfig


class _PythonCheck:
    def __reduce__(self) -> tuple[Callable[[str], None], tuple[str]]:
        return migrate.require_python, (migrate.python_version(),)


def guarded(state: Config, config: Config, *code: object) -> Config:
    """If the config or `code` pickles as bytecode, the state's pickle first checks the Python."""
    own = ParsedConfig(config).settings.own_classes()
    has_bytecode = b"CodeType" in cloudpickle.dumps([config, own, code])
    return {PYTHON_CHECK: _PythonCheck(), **state} if has_bytecode else state


def for_file(state: Config) -> Config:
    state = {key: value for key, value in state.items() if key != PYTHON_CHECK}
    state["connector_configs"] = connectors.without_episodes(state.get("connector_configs", {}))
    spec = state["policy_spec"]
    return guarded(state, spec["config"], spec["policy_class"], state["connector_configs"])


def own_graph(policy: Policy) -> contextlib.AbstractContextManager[object]:
    session = policy.get_session()
    return contextlib.nullcontext() if session is None else session.graph.as_default()


def completed(policy: Policy, state: Config) -> Config:
    """RLlib's state of the policy, with what it leaves out."""
    variables = policy._training_state.get()
    state[KEY] = {"schedule_step": policy._schedule_step, "variables": variables}
    state.pop("_optimizer_variables", None)
    # RLlib names the class by its `__name__`, which would restore the stock one.
    spec = state["policy_spec"]
    spec["policy_class"] = _durable_class(type(policy))
    _save_starts(spec["action_space"]["space"], policy.action_space)
    observed = spec["observation_space"].get("original_space", spec["observation_space"])
    _save_starts(observed["space"], original(policy.observation_space))
    return state


def _durable_class(cls: type) -> type:
    """The class to build a policy from. For a stock algorithm, it pickles by name."""
    cls = cls.__bases__[0] if cls.__name__.endswith("_traced") else cls
    return vars(cls).get("_saved_as", cls)


def _save_starts(saved: Config, space: Space) -> None:
    """RLlib leaves a MultiDiscrete's `start` out of a checkpoint, but does read one back."""
    if isinstance(space, gym.spaces.MultiDiscrete) and space.start.any():
        saved["start"] = space.start.tolist()
    for key, part in (_spaces.children(space) or {}).items():
        _save_starts(saved.get("spaces", saved)[key], part)


def restore(policy: Policy, state: Config, restore_stock: Callable[[Config], None]) -> None:
    state = dict(state)
    if "checkpoint_version" in state:  # It comes from a file.
        state["connector_configs"] = connectors.without_episodes(state.get("connector_configs", {}))
    if set(state.get("_exploration_state", ())) != set(policy.get_exploration_state()):
        state.pop("_exploration_state", None)  # Evaluation may explore in another way.
    extra = state.get(KEY) or _stand_ins(policy, state)
    policy._follow_schedules({"timestep": extra["schedule_step"]})
    own = policy.config
    restore_stock(state)
    # RLlib adopts the state's config, even in evaluation. Only policies that take turns in one
    # object need that.
    if own.get("policy_states_are_swappable"):
        own = policy.config | {key: own[key] for key in ("model", KEY)}
    policy.config = own
    if "target" not in extra["variables"] and hasattr(policy, "update_target"):
        policy.update_target(1.0)
    is_soft = hasattr(policy.model, "log_alpha")
    policy._training_state.set(
        migrate.soft_adam(extra["variables"]) if is_soft else extra["variables"]
    )
    policy.num_grad_updates = state.get("num_grad_updates", 0)


def _stand_ins(policy: Policy, state: Config) -> Config:
    """The best guess at the training state, for a checkpoint that holds only RLlib's own."""
    variables = {"global_step": [state.get("num_grad_updates", 0)]}
    if policy._all_optimizers() is not policy._optimizers:  # It holds one that was never used.
        state.pop("_optimizer_variables", None)
    elif policy.framework == "tf2":
        variables["optimizer_0"] = list(state.pop("_optimizer_variables", ()))
    return {"schedule_step": int(state["global_timestep"]), "variables": variables}


def as_saved(obs_space: Space, spec: Config) -> Space:
    """The policy's observation space, with its keys in the order that the weights expect."""
    ordered = in_saved_order(space := original(obs_space), spec["observation_space"])
    if list(dict(parts_of(ordered))) == list(dict(parts_of(space))):
        return obs_space
    if space is obs_space:
        return ordered
    flat = copy.copy(obs_space)
    vars(flat)["original_space"] = ordered
    return flat


def become_as_trained(policy: Policy, state: Config) -> None:
    """Rebuild the policy if the state's weights need other legacy options, filter or key order."""
    if not (spec := state.get("policy_spec") or {}).get("config"):
        return
    saved, given = ParsedConfig(spec["config"]), policy.given
    obs_space, filter_ = as_saved(given.observation_space, spec), saved["observation_filter"]
    is_filtered = [name != "NoFilter" for name in (filter_, given.config["observation_filter"])]
    is_alike = saved.settings.legacy == policy.settings.legacy and len(set(is_filtered)) == 1
    if obs_space is not given.observation_space or not is_alike:
        settings = given.config.settings.to_dict(legacy=saved.settings.legacy)
        _rebuild(policy, obs_space, {**given.config, KEY: settings, "observation_filter": filter_})
    if policy._is_primary:
        theirs, ours = (_describe(policy, each) for each in (saved, ParsedConfig(policy.config)))
        if theirs != ours:
            warnings.warn(
                f"The checkpoint was trained with {theirs}, but this config has {ours}, so the "
                "weights will act differently. Algorithm.from_checkpoint keeps the former.",
                stacklevel=3,
            )


def twin_of(
    policy: Policy,
    obs_space: Space,
    config: Config,
    *,
    action_space: Space | None = None,
    reseeded: int = 0,
) -> Policy:
    """Another policy of the same class, in a graph of its own."""
    session = policy.get_session()
    seed = session and session.graph.seed
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The first build has given them.
        return create_policy_for_framework(
            config.get("__policy_id", "default_policy"),
            type(policy),
            config,
            obs_space,
            policy.given.action_space if action_space is None else action_space,
            worker_index=config.get("worker_index", 0),
            seed=None if seed is None else seed + reseeded,
        )


def _rebuild(policy: Policy, obs_space: Space, config: Config) -> None:
    session, twin = policy.get_session(), twin_of(policy, obs_space, config)
    if policy.agent.filter and twin.agent.filter:  # The runner shares the old object with others.
        vars(policy.agent.filter).update(vars(twin.agent.filter))
        twin.agent.filter = policy.agent.filter
    policy.__dict__ = twin.__dict__  # They share it, since the twin's functions refer to the twin.
    if session is not None:
        session.close()


def _describe(policy: Policy, config: ParsedConfig) -> str:
    """All that decides which actions a model's outputs stand for."""
    settings = config.settings
    try:
        if (spec := policy._head_spec(config)) is None:
            return repr(config["model"]["custom_action_dist"])
    except ImportError:  # These weights can do without the user's class.
        return ", ".join(path for path, _ in settings.own.values())
    words, parts = [], spec.parts(policy.action_space)
    for part in parts:
        idle = {"validate", *(k for k in _FACTORS if part.options.get(k) == 1)}
        shown = {k: v for k, v in sorted(part.options.items()) if k not in idle}
        where = f" at '{_spaces.path_name(part.leaf.path)}'" if part.leaf.path else ""
        words.append(f"{part.name}{f' {shown}' if shown else ''}{where}")
    if not spec.normalized and any(part.env.normalized() is not part.env for part in parts):
        words.append("normalize_actions=False")
    words += [f"{what}={as_mapping(found)}" for what, found in settings.rules.items() if found]
    names = "action_mask", "action_bounds"
    words += [f"{x}={getattr(settings, x)!r}" for x in names if getattr(settings, x)]
    flags = "normalize_values", "central_critic", "row_attention"
    words += [f"{x}=True" for x in flags if getattr(settings, x)]
    if settings.standardizes:
        words.append("a clone's standardised observations")
    return ", ".join(words)
