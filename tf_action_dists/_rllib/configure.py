"""`configure`: one call that readies an RLlib config."""

from __future__ import annotations

import contextlib
import copy
import logging
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_context import EnvContext
from ray.rllib.policy.policy import PolicySpec
from ray.tune.registry import get_trainable_cls

from .. import _names, _spaces
from .._distributions import factory
from .._exploration import process
from . import classes, offline, pairings, searches
from .audit import audit
from .keras_choice import refuse_keras_3
from .old_stack import use_old_stack
from .policy import Configured
from .registry import register
from .runner import adapt_runner
from .settings import FORMAT, KEY, OWN_EXPLORATION, Settings, with_recipe

Config = TypeVar("Config", bound=AlgorithmConfig)
_logger = logging.getLogger(__name__)


class _Default(str):
    """An "auto" that nobody asked for, which yields to a distribution the config names already."""


_AUTO = _Default("auto")


def configure(
    config: Config,
    dist: Any = _AUTO,
    *,
    action_mask: str | None = None,
    exploration: Any = None,
    record_parts: bool | None = None,
    demonstrations: Any = None,
    **options: Any,
) -> Config:
    """Ready `config` to build with this package's distributions, and return it.

    It selects the old API stack and `tf` (unless `tf2` is chosen), and keeps all else. It
    warns of each setting that would have no effect. Any value may be one of Tune's searches. If it
    raises, the config is unchanged. To check spaces at once it makes the env, and closes it.

    Args:
        dist: a name, or a nest of names like the action space, as for `distribution_for`.
        action_mask: the key of a Dict observation that holds the mask.
        exploration: a process, or a mapping from keys of the action space to processes.
        record_parts: record each leaf's logp in rollouts, and report its entropy.
        demonstrations: a path or a DemonstrationProvider, for BC or MARWIL.
        options: for every leaf whose class takes them, such as `temperature`.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(f"Expected an AlgorithmConfig such as PPOConfig(), not {config!r}.")
    register()
    draft = config.copy(copy_frozen=False)
    use_old_stack(draft)
    settings = _choose(draft, dist, options)
    if action_mask is not None:
        settings.action_mask = action_mask
    if record_parts is not None:
        settings.record_parts = searches.each(bool, record_parts)
    if exploration is not None:
        settings.exploration = _rules(draft, exploration)
    if settings.exploration and "exploration_config" in (draft.evaluation_config or {}):
        draft.evaluation_config[OWN_EXPLORATION] = True
    algorithm = _adapt_classes(draft)
    source = None if demonstrations is None else searches.each(offline.Source, demonstrations)
    if source:
        offline.set_spaces(draft, algorithm, source, settings)
    _store(draft, algorithm, settings)
    factory.check_names(searches.candidates(settings.dist))
    for message in _check_trials(draft, algorithm, is_offline=source is not None):
        warnings.warn(message, stacklevel=2)
    if source:  # last, because it empties a provider
        offline.attach(draft, source, settings)
        _store(draft, algorithm, settings)
    if config._is_frozen:
        return draft
    vars(config).update(vars(draft))
    return config


def _enable_eager_execution() -> None:
    try:
        tf.compat.v1.enable_eager_execution()
    except ValueError as error:
        raise RuntimeError(
            "framework 'tf2' needs eager execution, but this process has built graph ops already. "
            "Import tensorflow before ray, configure before using TensorFlow, or use 'tf'."
        ) from error


def _choose(config: Any, dist: Any, options: dict[str, Any]) -> Settings:
    settings, named = Settings.of(config), config.model.get("custom_action_dist")
    settings.format = FORMAT
    if dist is not _AUTO:
        settings.dist, settings.options = _plain(dist), {}
        config.model["custom_action_dist"] = None if searches.holds_search(dist) else settings.name
    elif isinstance(named, str) and named.startswith(_names.PREFIX) and named != settings.name:
        settings.dist = _names.check_name(named)
    factory.check_options({k: None if searches.is_search(v) else v for k, v in options.items()})
    settings.options = {**settings.options, **_plain(options)}
    return settings


def _plain(nest: Any) -> Any:
    """The same in plain data, which Tune can log and any later version can unpickle."""
    if isinstance(nest, Mapping):
        if isinstance(nest.get("seed"), (int, np.integer)):
            raise ValueError(
                "seed= would repeat one draw for ever. Use config.debugging(seed=...)."
            )
        return {key: _plain(value) for key, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        return [_plain(value) for value in nest]
    if isinstance(nest, type):
        raise TypeError(f"dist takes names, not {nest}. Choose from: {', '.join(_names.NAMES)}.")
    nest = tf.get_static_value(nest) if tf.is_tensor(nest) else nest
    return nest.tolist() if isinstance(nest, (np.ndarray, np.generic)) else nest


def _rules(config: Any, exploration: Any) -> list[Any]:
    stock = type(config)().api_stack(False, False).exploration_config
    if config.exploration_config != stock:
        raise ValueError(
            f"exploration= would replace your exploration_config {config.exploration_config}. "
            "Give one or the other."
        )
    return process.as_rules(exploration, (), searches.is_search)


def _adapt_classes(config: Any) -> str:
    """Put our classes in the config, and return the name of the default policy's algorithm."""
    if isinstance(config.algo_class, str):
        config.algo_class = get_trainable_cls(config.algo_class)
    if config.algo_class is None:
        raise ValueError("The config names no algorithm. Start from PPOConfig() or the like.")
    config.algo_class = classes.ALGORITHMS.get(config.algo_class, config.algo_class)
    default = config.algo_class.get_default_policy_class(config)
    config.env_runner_cls = searches.each(adapt_runner, config.env_runner_cls)

    # Named in each spec too, since Tuner("PPO", param_space=config) keeps no algorithm class.
    def adapt(policies: Any) -> dict[str, PolicySpec]:
        adapted = {}
        for name, spec in (
            policies if isinstance(policies, dict) else dict.fromkeys(policies)
        ).items():
            spec = copy.copy(spec) if isinstance(spec, PolicySpec) else PolicySpec(*(spec or ()))
            spec.policy_class = searches.each(classes.adapt_policy, spec.policy_class or default)
            adapted[name] = spec
        return adapted

    config.policies = searches.each(adapt, config.policies)
    return getattr(default and classes.adapt_policy(default), "_ALGORITHM", Configured._ALGORITHM)


def _store(config: Any, algorithm: str, settings: Settings) -> None:
    setattr(config, KEY, settings.to_dict())
    if not searches.holds_search(vars(config)) and (
        recipe := pairings.recipe_of(algorithm, config)
    ):
        config.model = with_recipe(config.model, recipe)
    for policies in searches.candidates(config.policies):
        for spec in policies.values():  # a whole config of its own inherits nothing
            if isinstance(spec.config, AlgorithmConfig):
                use_old_stack(spec.config.framework(config.framework_str))
                setattr(spec.config, KEY, spec.config.get(KEY) or settings.to_dict())


def _check_trials(config: Any, algorithm: str, *, is_offline: bool) -> list[str]:
    """A search is refused only if no trial tried would build. Each checks itself when it does."""
    errors, messages = [], None
    for trial in searches.trials(config):
        try:
            if is_offline:
                offline.check(trial)
            messages = _check(trial, algorithm)
        except (TypeError, ValueError) as error:
            errors.append(error)
            continue
        if searches.is_search(config.framework_str):
            trial.framework("tf")  # validating `tf2` would turn eager mode on
        elif trial.framework_str == "tf2":
            _enable_eager_execution()
        try:
            trial.validate()
            break
        except Exception as error:  # not raised, since the program may yet complete its config
            messages.append(f"RLlib will refuse this config unless it is changed: {error}")
    if errors and messages is None:
        raise errors[0]
    return messages or []


def _check(config: Any, algorithm: str) -> list[str]:
    """Raise now what building would raise later, and give the warnings."""
    settings = Settings.of(config)
    if isinstance(config.model.get("custom_model"), type):
        refuse_keras_3(config.model["custom_model"])
    messages = audit(algorithm, config.to_dict(), None, None).warnings
    if config.evaluation_config:
        evaluation = config.get_evaluation_config_object()
        messages += audit(algorithm, evaluation.to_dict(), None, None).warnings
    pairings.check_config(algorithm, config)
    factory.check_options(settings.options)
    specs = _peek(config)
    picks, masked = [], False
    for spec in specs:
        name, spaces = spec.policy_class._ALGORITHM, (spec.observation_space, spec.action_space)
        translated, found, _ = audit(name, spec.config.to_dict(), *spaces)
        messages += found
        if pairing := pairings.pair(name, translated, *spaces):
            messages += pairings.remarks(translated, pairing)
            picks += pairing.picks
            masked = masked or any(leaf.is_discrete for leaf in pairing.leaves)
    if picks:
        factory.check_options_used(picks, settings.options)
        process.assign(settings.exploration, [pick.leaf for pick in picks])
        if settings.action_mask and not masked:
            raise ValueError(
                "action_mask needs a discrete action, and "
                f"{_spaces.describe(specs[0].action_space, ())} has none."
            )
    for _, used in () if specs else settings.exploration:
        if not used._has_logp([]):
            pairings.warn_of_no_logp(algorithm, used)
    return list(dict.fromkeys(messages))


def _peek(config: Any) -> list[PolicySpec]:
    """The configured policies with their spaces; none if those cannot be known yet."""
    env = None
    try:
        if config.env is not None and config.action_space is None and not config.remote_worker_envs:
            _, creator = Algorithm._get_env_id_and_creator(config.env, config)
            env = creator(EnvContext(copy.deepcopy(config.env_config), worker_index=0))
        specs, _ = config.get_multi_agent_setup(env=env)
    except Exception as error:  # say, an env that only workers can make; they will check then
        _logger.debug("Spaces will be checked when the policies are built: %s", error)
        specs = {
            name: PolicySpec(spec.policy_class, None, config.action_space, config)
            for name, spec in config.policies.items()
            if len(config.policies) == 1
        }
    finally:
        with contextlib.suppress(Exception):
            env.close()  # type: ignore[union-attr]
    return [
        s
        for s in specs.values()
        if issubclass(s.policy_class, Configured) and s.action_space is not None
    ]
