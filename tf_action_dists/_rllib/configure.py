"""`configure`: one call that readies an RLlib config."""

from __future__ import annotations

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import tensorflow as tf
from ray.rllib.policy.policy import PolicySpec
from ray.tune.registry import get_trainable_cls

from .. import _env_paths, _names, _spaces, _wrappers
from .._demonstrations.sources import Demonstrations
from .._exploration import process
from .._exploration.schedule import Schedule, check_number, check_schedule
from .._families import REGISTERED
from .._families._options import check_count
from .._heads import choice
from .._heads.rules import as_rules
from ..migrate import Legacy
from . import action_spaces, classes, env_offers, observations, offline
from .adapter import Adapter
from .config import own_classes, searches
from .config.audit import audit
from .config.old_stack import use_old_stack
from .config.ranges import check_ranges
from .config.settings import KEY, OWN_EXPLORATION, ParsedConfig, Settings, demonstrations_in
from .envs import make_env
from .patches.keras_choice import refuse_keras_3
from .patches.model_config import with_head_spec
from .policy import Configured
from .registry import register
from .runner import adapt_runner
from .teams import members, seat
from .teams.whole_view import WholeView
from .types import AlgorithmConfig, Dist, Rules

Given = TypeVar("Given", bound=AlgorithmConfig)
_logger = logging.getLogger(__name__)


class _Default(str):
    """An "auto" that nobody asked for, which yields to a distribution the config names already."""


_AUTO = _Default("auto")


def configure(
    config: Given,
    dist: Dist = _AUTO,
    *,
    given: Rules | None = None,
    only_if: Rules | None = None,
    picks: Rules | str | None = None,
    for_each: Rules | str | None = None,
    fixed_actions: int | None = None,
    max_rows: Mapping[str, int] | None = None,
    row_attention: bool | None = None,
    action_mask: str | Literal[False] | None = None,
    action_bounds: str | None = None,
    exploration: process.Process | Mapping[Any, Any] | None = None,
    record_parts: bool | None = None,
    diagnose: bool | None = None,
    demonstrations: Demonstrations | None = None,
    cloning_weight: float | Sequence[tuple[float, float]] | None = None,
    demonstration_share: float | None = None,
    fast: bool | None = None,
    normalize_values: bool | None = None,
    wrappers: Sequence[str] | None = None,
    self_play: bool | None = None,
    central_critic: bool | None = None,
    **options: object,
) -> Given:
    """Ready `config` to build with this package's distributions, and return it.

    It selects the old API stack and `tf` (unless `tf2` is chosen), and keeps all else. It
    warns of each setting that would have no effect. Any value may be one of Tune's searches. If it
    raises, the config is unchanged. To check spaces at once it makes the env, and closes it.

    Args:
        dist: a name or a class, or a nest of those like the action space, as for `ActionHead`.
            By default it is "auto".
        given: `{leaf: parent}`, or a list of parents, whose values its distribution depends on.
        only_if: `{leaf: {other: values}}`, for a leaf or subtree that is active only then.
        picks: `{leaf: key}`, for a leaf that chooses among the rows under that key of the
            observation. For an action that is one leaf, the key alone is enough.
        for_each: the same, for a leaf that has an element or a row for each of those rows.
        fixed_actions: how many values of a Discrete follow the rows of a Sequence or a Graph.
        max_rows: `{key: most}`, for further rows that no leaf is over, or for "key/edges".
        row_attention: let each row attend to the others, and not only see them pooled.
        action_mask: its key in a Dict observation, or else in the info, or else the name of the
            env's method that gives it. False ignores the env's mask, without a warning.
        action_bounds: the name of each step's `(low, high)`, which is found as the mask's is. For a
            nest its value is a mapping by leaf.
        exploration: a process, or a mapping from keys of the action space to processes.
        record_parts: record each leaf's logp in rollouts, and report its entropy.
        diagnose: report how each leaf explores, and the KL, under "diagnosis" in each result.
        demonstrations: a provider, or anything that `load_demonstrations` takes. BC and MARWIL
            learn from them alone, and an algorithm that samples learns from them beside its env.
        cloning_weight: that of the demonstrations' loss beside the algorithm's own, as a number or
            as `(timestep, weight)` points. By default it fades from 1 to 0.
        demonstration_share: how much of each batch of SAC or DQN they fill. It is 0.25 by default.
        fast: False keeps RLlib's own sampler and calls, and compiles nothing. True by default.
        normalize_values: for PPO, let the critic learn returns of any scale equally well.
        wrappers: for each env, as `"module.Class"` or `"module.Class(arguments)"`, innermost first.
        self_play: take each seat of a game in turn, and learn against earlier selves.
        central_critic: for PPO, let the critic see the env's `state()`, or all observations.
        options: for every leaf whose class takes them, such as `temperature`.

    Examples:
        >>> config = configure(PPOConfig().environment("Pendulum-v1"), dist="beta")
        >>> config.model["custom_action_dist"]
        'tfad_beta'
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(f"Expected an AlgorithmConfig such as PPOConfig(), not {config!r}.")
    _spaces.check_size(config.action_space)  # Copying the config would copy these spaces.
    _spaces.check_depth(config.observation_space, "observation")
    register()
    draft = config.copy(copy_frozen=False)
    use_old_stack(draft)
    settings = _choose(draft, dist, options)
    rules = {"given": given, "only_if": only_if, "picks": picks, "for_each": for_each}
    for what, value in rules.items():
        if value is not None:
            setattr(settings, what, as_rules(what, copy.deepcopy(value), (), searches.is_search))
    if fixed_actions is not None:
        settings.fixed_actions = searches.each(_checked_fixed_actions, fixed_actions)
    if max_rows is not None:
        settings.max_rows = searches.each(_checked_max_rows, max_rows)
    if action_mask is not None:
        settings.action_mask = action_mask
    if action_bounds is not None:
        settings.action_bounds = searches.each(_checked_bounds, action_bounds)
    flags = {"record_parts": record_parts, "fast": fast, "normalize_values": normalize_values}
    flags |= {"diagnose": diagnose, "self_play": self_play, "central_critic": central_critic}
    flags["row_attention"] = row_attention
    for what, flag in flags.items():
        if flag is not None:
            setattr(settings, what, searches.each(bool, flag))
    if cloning_weight is not None:
        settings.cloning_weight = searches.each(_checked_weight, cloning_weight)
    if demonstration_share is not None:
        settings.demonstration_share = searches.each(_checked_share, demonstration_share)
    if wrappers is not None:
        settings.wrappers = searches.each(_checked_wrappers, wrappers)
    if exploration is not None:
        settings.exploration = _rules(draft, exploration)
    if settings.exploration and "exploration_config" in (draft.evaluation_config or {}):
        draft.evaluation_config[OWN_EXPLORATION] = True
    adapter = _adapt_classes(draft)
    if settings.central_critic:
        settings.critic_width = _critic_width(draft, adapter, settings)
    source = None
    if demonstrations is not None:
        source = offline.sources(draft, adapter, demonstrations, settings)
    has_demonstrations = bool(source or demonstrations_in(draft))
    offline.check_settings(adapter, settings, is_given=has_demonstrations)
    _store(draft, adapter, settings)
    for message in _check_trials(draft, adapter, has_demonstrations=has_demonstrations):
        warnings.warn(message, stacklevel=2)
    if source:  # last, because it empties a provider
        offline.attach(draft, adapter, source, settings)
        _store(draft, adapter, settings)
    if config._is_frozen:
        return draft
    vars(config).update(vars(draft))
    return config


def enable_eager_execution() -> None:
    try:
        tf.compat.v1.enable_eager_execution()
    except ValueError as error:
        raise RuntimeError(
            "framework 'tf2' needs eager execution, but this process has built graph ops already. "
            "Import tensorflow before ray, configure before using TensorFlow, or use 'tf'."
        ) from error


def _choose(config: AlgorithmConfig, dist: Dist, options: dict[str, Any]) -> Settings:
    settings, named = Settings.of(config), config.model.get("custom_action_dist")
    settings.legacy = Legacy()
    if dist is not _AUTO:
        settings.own = {}
        settings.dist, settings.options = _plain(dist, settings), {}
        config.model["custom_action_dist"] = None if searches.holds_search(dist) else settings.name
    elif isinstance(named, str) and named.startswith(_names.PREFIX) and named != settings.name:
        settings.dist = named.removeprefix(_names.PREFIX)
    dists = [*searches.candidates(settings.dist), *_overrides(config)]
    for name in choice.choices_in(dict(enumerate(dists))):
        if isinstance(name, str) and name in REGISTERED and name not in settings.own:
            own_classes.store(REGISTERED[name], settings.own, name)
    known = {key: None if searches.is_search(value) else value for key, value in options.items()}
    choice.HeadSpec(dict(enumerate(dists)), known, settings.own_classes()).check()
    settings.options = {**settings.options, **_plain(options, settings)}
    return settings


def _checked_wrappers(wrappers: Sequence[str]) -> list[str]:
    if isinstance(wrappers, str) or not all(isinstance(each, str) for each in wrappers):
        raise TypeError(f'wrappers must be a list of texts like "module.Class", not {wrappers!r}.')
    for each in wrappers:
        _wrappers.parse(each)
    return list(wrappers)


def _checked_weight(weight: Schedule) -> Schedule:
    if callable(weight):
        raise TypeError("cloning_weight must be a number, or a list of (timestep, weight).")
    return check_schedule(weight, "cloning_weight")


def _checked_share(share: float) -> float:
    return check_number(share, "demonstration_share", 0, 1)


def _checked_bounds(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(
            f"action_bounds must be the name under which the env has them, not {name!r}."
        )
    return name


def _checked_fixed_actions(count: int) -> int:
    check_count(count, "fixed_actions", 0)
    return int(count)


def _checked_max_rows(given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f'max_rows must be a mapping such as {{"walls": 50}}, not {given!r}.')
    for key, count in given.items():
        check_count(count, f"max_rows for {key!r}", 1)
    return {str(key): int(count) for key, count in given.items()}


def _overrides(config: AlgorithmConfig) -> list[str]:
    """The families of a user's that single policies name."""
    groups = [p for p in searches.candidates(config.policies) if isinstance(p, dict)]
    specs = [
        s if isinstance(s, PolicySpec) else PolicySpec(*(s or ()))
        for p in groups
        for s in p.values()
    ]
    names = [((s.config or {}).get("model") or {}).get("custom_action_dist") for s in specs]
    return [name for name in REGISTERED if _names.PREFIX + name in names]


def _plain(nest: Any, settings: Settings) -> Any:
    """The same in plain data, which Tune can log and any later version can unpickle."""
    if isinstance(nest, Mapping):
        if isinstance(nest.get("seed"), (int, np.integer)):
            raise ValueError(
                "seed= would repeat one draw for ever. Use config.debugging(seed=...)."
            )
        return {key: _plain(value, settings) for key, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        return [_plain(value, settings) for value in nest]
    if searches.is_search(nest):
        return searches.each(lambda value: _plain(value, settings), nest)
    if choice.is_class(nest):
        return own_classes.store(nest, settings.own)
    nest = tf.get_static_value(nest) if tf.is_tensor(nest) else nest
    return nest.tolist() if isinstance(nest, (np.ndarray, np.generic)) else nest


def _rules(config: AlgorithmConfig, exploration: object) -> list[process.Rule]:
    stock = type(config)().api_stack(False, False).exploration_config
    if config.exploration_config != stock:
        raise ValueError(
            f"exploration= would replace your exploration_config {config.exploration_config}. "
            "Give one or the other."
        )
    return process.as_rules(exploration, (), searches.is_search)


def _adapt_classes(config: AlgorithmConfig) -> type[Adapter]:
    """Put our classes in the config, and return the adapter of the default policy."""
    if isinstance(config.algo_class, str):
        config.algo_class = get_trainable_cls(config.algo_class)
    if config.algo_class is None:
        raise ValueError("The config names no algorithm. Start from PPOConfig() or the like.")
    config.algo_class = classes.ALGORITHMS.get(config.algo_class, config.algo_class)
    default = config.algo_class.get_default_policy_class(config)
    config.env_runner_cls = searches.each(adapt_runner, config.env_runner_cls)

    # Named in each spec too, since Tuner("PPO", param_space=config) keeps no algorithm class.
    def adapt(policies: Iterable[str]) -> dict[str, PolicySpec]:
        adapted = {}
        for name, spec in (
            policies if isinstance(policies, dict) else dict.fromkeys(policies)
        ).items():
            spec = copy.copy(spec) if isinstance(spec, PolicySpec) else PolicySpec(*(spec or ()))
            spec.policy_class = searches.each(classes.adapt_policy, spec.policy_class or default)
            adapted[name] = spec
        return adapted

    config.policies = searches.each(adapt, config.policies)
    adapted = default and classes.adapt_policy(default)
    return adapted if adapted and issubclass(adapted, Adapter) else Adapter


def _critic_width(config: AlgorithmConfig, adapter: type[Adapter], settings: Settings) -> int:
    """A runner that only learns has no env to measure it on."""
    if not adapter._HAS_CENTRAL_CRITIC or settings.self_play is True:
        return 0  # The adapter refuses it.
    if config.env is None or searches.holds_search([config.env, config.env_config]):
        raise ValueError("central_critic needs the config to name one env, with one env_config.")
    with contextlib.closing(make_env(config, settings.wrappers)) as env:
        return WholeView(env_offers.observing(env, settings.offers)).width


def _parsed(config: AlgorithmConfig) -> ParsedConfig:
    return ParsedConfig(config.to_dict())


def _store(config: AlgorithmConfig, adapter: type[Adapter], settings: Settings) -> None:
    setattr(config, KEY, settings.to_dict())
    if not searches.holds_search(vars(config)) and (spec := adapter._head_spec(_parsed(config))):
        config.model = with_head_spec(config.model, str(settings.name_in(config)), spec)
    for policies in searches.candidates(config.policies):
        for spec in policies.values():  # a whole config of its own inherits nothing
            if isinstance(spec.config, AlgorithmConfig):
                use_old_stack(spec.config.framework(config.framework_str))
                setattr(spec.config, KEY, spec.config.get(KEY) or settings.to_dict())


def _check_trials(
    config: AlgorithmConfig, adapter: type[Adapter], *, has_demonstrations: bool
) -> list[str]:
    """A search is refused only if no trial tried would build. Each checks itself when it does."""
    errors, messages = [], None
    for trial in searches.trials(config):
        try:
            if has_demonstrations:
                offline.check(trial, adapter)
            messages = _check(trial, adapter)
        except (TypeError, ValueError) as error:
            errors.append(error)
            continue
        if searches.is_search(config.framework_str):
            trial.framework("tf")  # validating `tf2` would turn eager mode on
        elif trial.framework_str == "tf2":
            enable_eager_execution()
        try:
            trial.validate()
            break
        except Exception as error:  # not raised, since the program may yet complete its config
            messages.append(f"RLlib will refuse this config unless it is changed: {error}")
    if errors and messages is None:
        raise errors[0]
    return messages or []


def _check(config: AlgorithmConfig, adapter: type[Adapter]) -> list[str]:
    """Raise now what building would raise later, and give the warnings."""
    fields = _parsed(config)
    settings = fields.settings
    if isinstance(config.model.get("custom_model"), type):
        refuse_keras_3(config.model["custom_model"])
    check_ranges(fields)
    messages = audit(adapter, fields, None, None)[1]
    if config.evaluation_config:
        evaluation = config.get_evaluation_config_object()
        messages += audit(adapter, _parsed(evaluation), None, None)[1]
    adapter._check_config(fields)
    choice.HeadSpec(settings.dist, settings.options, settings.own_classes()).check()
    (specs, remarks), parts, heads = _peek(config, settings), [], []
    messages += remarks
    for spec in specs:
        own, given = spec.policy_class, _parsed(spec.config)
        acted = action_spaces.for_policy(spec.action_space, given)
        if (observed := spec.observation_space) is not None:
            observed = observations.space_for(given, observed, acted)
        spaces = observed, acted
        translated, found = audit(own, given, *spaces)
        messages += found
        if head := own._head_for(translated, *spaces):
            messages += own._remarks(translated, head)
            if observed is not None:
                if candidates := observations.candidates_for(translated, observed, head):
                    messages += candidates.remarks()
                else:  # Candidates have checked their own limits.
                    observations.limits_for(translated, observed, head)
            parts += head.parts
            heads.append(head)
    if parts:
        settings.check_rules_used(heads)
        choice.check_options_used(parts, settings.options)
        process.assign(settings.exploration, parts)
        if settings.action_mask and not any(part.family.mask_size for part in parts):
            raise ValueError(
                "action_mask needs a discrete action, shares or bins, and "
                f"{_spaces.describe(specs[0].action_space, ())} has none."
            )
        is_observed = all(spec.observation_space is not None for spec in specs)
        if settings.action_bounds and is_observed and not any(part.has_bounds for part in parts):
            raise ValueError(f"The env offers no policy the bounds {settings.action_bounds!r}.")
    for _, used in () if specs else settings.exploration:
        adapter._check_process(used, [])
    return list(dict.fromkeys(messages))


def _peek(config: AlgorithmConfig, settings: Settings) -> tuple[list[PolicySpec], list[str]]:
    """The configured policies with their spaces, if those can be known yet; and any warning."""
    env, mask, remarks = None, settings.action_mask, []
    try:
        if config.env is not None and config.action_space is None and not config.remote_worker_envs:
            env = make_env(config, settings.wrappers)
            env = env_offers.observing(env, settings.offers)
            if mask:
                env_offers.check_found(env, mask)
            elif mask is None:
                remarks = env_offers.unused(env, config.model)
            if settings.self_play and (found := seat.obstacle(members.spaces_of(env))):
                raise members.UnfitEnv(found)
        specs, _ = config.get_multi_agent_setup(env=env)
    except (env_offers.WrongName, _env_paths.WrongPath, _wrappers.UnfitWrapper, members.UnfitEnv):
        raise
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
    ours = [s for s in specs.values() if issubclass(s.policy_class, Configured)]
    return [s for s in ours if s.action_space is not None], remarks
