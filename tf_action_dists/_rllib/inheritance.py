"""Begin a run from another's policy: take over what gives its weights their meaning, and them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _spaces
from .._heads import HeadSpec
from .._spaces import one_of
from .adapter import Adapter
from .agents import agent_of
from .classes import adapt_policy
from .config.settings import KEY, ParsedConfig, Settings
from .configure import configure
from .types import AlgorithmConfig, Array, Dist, Policy, Space

FIELDS = (
    *("model", "_model_config", "policy_model_config", "q_model_config", "twin_q"),
    *("hiddens", "dueling", "noisy", "num_atoms", "v_min", "v_max"),
    *("observation_filter", "preprocessor_pref", "_disable_preprocessor_api"),
    *("normalize_actions", "clip_actions", "_disable_action_flattening", "framework_str"),
)


def _adapter(config: AlgorithmConfig) -> type[Adapter]:
    return adapt_policy(config.algo_class.get_default_policy_class(config))


def reconfigure(config: AlgorithmConfig, *dist: Dist, **settings: Any) -> AlgorithmConfig:
    """`configure`, but the config keeps its legacy options, and so its networks."""
    legacy = Settings.of(config).legacy
    config = configure(config, *dist, **settings)
    setattr(config, KEY, Settings.of(config).to_dict(legacy=legacy))
    return config


def adopt(config: AlgorithmConfig, source: AlgorithmConfig) -> None:
    """Give `config` the source's classes, mask, model and filter."""
    ours, theirs = _adapter(config), _adapter(source)
    if ours._MODEL is not theirs._MODEL:
        names = [each.algo_class.__name__ for each in (config, source)]
        raise ValueError("{} cannot start from {}, whose networks differ.".format(*names))
    for field in FIELDS:
        if field in vars(config) and field in vars(source):
            setattr(config, field, copy.deepcopy(getattr(source, field)))
    own, settings = Settings.of(config), Settings.of(source)
    # A clone has no critic yet. In tf2 weights go by their order, which one more would shift.
    if (theirs._IS_OFFLINE and source.framework_str == "tf") or not ours._NORMALIZES_VALUES:
        settings.normalize_values = own.normalize_values
    settings.exploration, settings.fast, settings.wrappers = own.exploration, own.fast, own.wrappers
    settings.self_play, settings.cloning_weight = own.self_play, own.cloning_weight
    settings.cloning_span, settings.demonstration_share = own.cloning_span, own.demonstration_share
    setattr(config, KEY, settings.to_dict())


def conflicts(config: AlgorithmConfig, source: AlgorithmConfig, space: Space) -> Iterator[str]:
    """How `config` would change the meaning of weights that were trained with `source`."""

    def differing(name: str, ours: object, theirs: object) -> Iterator[str]:
        if isinstance(ours, dict) and isinstance(theirs, dict):
            for key in {**ours, **theirs}.keys() - {"custom_action_dist"}:
                yield from differing(f"{name}.{key}".lstrip("."), ours.get(key), theirs.get(key))
        elif ours != theirs:
            yield f"{name.removesuffix('_str')}={theirs!r}, not {ours!r}"

    def meaning(each: AlgorithmConfig) -> dict[str, Any]:
        parsed = ParsedConfig(each.to_dict())
        settings, spec = parsed.settings, _adapter(each)._head_spec(parsed) or HeadSpec()
        names = [part.name for part in spec.parts(space)]
        found = {"dist": ",".join(names), "mask": settings.action_mask or None, **settings.rules}
        found |= {"normalize_values": settings.normalize_values, "wrappers": settings.wrappers}
        found |= {"central_critic": settings.central_critic, **settings.options}
        found |= {"row_attention": settings.row_attention, "action_bounds": settings.action_bounds}
        return found | {field: vars(each).get(field) for field in FIELDS}

    return differing("", meaning(config), meaning(source))


def _check_spaces(policy: Policy, source: Policy) -> None:
    def form(space: Space) -> list[object]:
        leaves = _spaces.leaves(one_of.as_tuples(space))
        return [(x.kind, np.float32(x.low).tolist(), np.float32(x.high).tolist()) for x in leaves]

    if (ours := policy.agent.candidates) and (theirs := agent_of(source).candidates):
        return theirs.check_like(ours, "The source")
    if form(policy.action_space) != form(source.action_space):
        raise ValueError(
            f"The source acts in {source.action_space}, but the env takes {policy.action_space}. "
            "A clone gets the env's spaces from --env."
        )
    if (shape := source.observation_space.shape) != policy.observation_space.shape:
        raise ValueError(
            f"The source observes an array of shape {shape}, but the env gives "
            f"{policy.observation_space.shape}."
        )


def _by_name(weights: dict[str, Array] | list[Array]) -> dict[str, Array]:
    """A graph's names begin with the policy's id. In tf2 weights have only their places."""
    if isinstance(weights, dict):
        return {name.partition("/")[2]: x for name, x in weights.items()}
    return {f"variable {i}": x for i, x in enumerate(weights)}


def take_weights(algo: Any, policy_id: str, source: Policy) -> None:
    """And the filter's statistics, but neither optimizers nor counters."""
    policy = algo.get_policy(policy_id)
    _check_spaces(policy, source)
    weights = policy.get_weights()
    own, given = _by_name(weights), _by_name(source.get_weights())
    for name, x in own.items():
        if "value_moments" not in name and np.shape(given.get(name, [])) != np.shape(x):
            raise ValueError(f"The source has no weights of shape {np.shape(x)} for {name}.")
    values = [given.get(name, x) for name, x in own.items()]
    is_named = isinstance(weights, dict)
    policy.set_weights(dict(zip(weights, values, strict=True)) if is_named else values)
    if hasattr(policy, "update_target"):
        policy.update_target(1.0)
    statistics = agent_of(source).filter

    def take_filters(each: Policy, name: str) -> None:
        if name == policy_id and each.agent.filter:
            each.agent.filter.sync(statistics)

    algo.env_runner_group.sync_weights()
    algo.env_runner_group.foreach_policy(take_filters)
