"""What an algorithm can work with, and what it chooses. `algorithms` has the subclasses."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf
from ray.rllib.models.tf import tf_action_dist as stock
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID

from .. import _names
from .._distributions.for_head import DROP_INS
from .._exploration import process
from .._families import AUTOMATIC, FullFamily, built_in
from .._heads import HeadSpec, Part, head_for
from .candidates.networks import check_model
from .config.fields import Row
from .config.settings import BOUNDED, ParsedConfig
from .observations import mask_reader
from .patches import free_log_std, stock_exploration
from .types import (
    ActionHead,
    AlgorithmConfig,
    ModelV2,
    Nest,
    Options,
    Policy,
    SampleBatch,
    Space,
)

_LOG_STD_CLIP = 20.0  # the default of the model's log_std_clip_param
_BY_MODEL: dict[type, type[Adapter]] = {}


def limits_log_std(config: ParsedConfig) -> bool:
    return config["model"].get("log_std_clip_param", _LOG_STD_CLIP) != _LOG_STD_CLIP


def adapter_for(model: ModelV2) -> type[Adapter]:
    """That of the algorithm whose model this is, for a policy that may be RLlib's own."""
    return next((a for cls, a in _BY_MODEL.items() if isinstance(model, cls)), Adapter)


def adapter_of(policy: Policy) -> Adapter | type[Adapter]:
    """A configured policy is its own."""
    return policy if isinstance(policy, Adapter) else adapter_for(policy.model)


class Adapter:
    """The class-level half of a policy mixin, which `configure` asks before any policy exists."""

    _ALGORITHM: ClassVar[str] = "this algorithm"  # for messages
    _STOCK_CONFIGS: ClassVar[tuple[type, ...]] = (AlgorithmConfig,)
    _ROWS: ClassVar[tuple[Row, ...]] = ()  # its own part of the table in `fields.py`
    _MODEL: ClassVar[type | None] = None  # if it has a model class of its own
    _MODEL_CONFIGS: ClassVar[tuple[str, ...]] = ("model",)  # the first is that of the actor
    _IS_OFFLINE = False
    _TAKES_DEMONSTRATIONS = False
    _DEMONSTRATION_SHARE = 0.0  # It is the default, and is zero for an algorithm without a buffer.
    _NEEDS_LOGP = False  # it learns nothing at all from a constant one
    _NEEDS_BEHAVIOUR_LOGP = False
    _FLATTENS_NESTS = False  # whatever `_disable_action_flattening` says
    _RUNS_PARAMETER_NOISE = False
    _NORMALIZES_VALUES = False
    _HAS_CENTRAL_CRITIC = False
    _EXPLORES_BY_DRAWING = True  # so that a narrow distribution is worth a remark

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if model := vars(cls).get("_MODEL"):
            _BY_MODEL.setdefault(model, cls)

    @staticmethod
    def _inputs_for(policy: Policy, obs: Nest) -> tf.Tensor:
        """The distribution's inputs for preprocessed observations, if the model is feed-forward."""
        return policy.model(SampleBatch({SampleBatch.OBS: obs}, _is_training=False), [], None)[0]

    @classmethod
    def _bounded_box(cls, config: ParsedConfig | None) -> str:
        """What "auto" means for a bounded Box. With no config, under RLlib's defaults."""
        return AUTOMATIC["box"]

    @classmethod
    def _default_options(cls, config: ParsedConfig) -> Options:
        if not limits_log_std(config) or config.settings.legacy.ignores_log_std_clip:
            return {}
        limit = config["model"]["log_std_clip_param"]
        return {"log_std_limit": None if limit == np.inf else limit}

    @classmethod
    def _head_spec(cls, config: ParsedConfig) -> HeadSpec | None:
        """None if the config names a distribution that was registered with RLlib itself."""
        settings = config.settings
        if (name := settings.name_in(config)) is None:
            return None
        return HeadSpec(
            settings.dist if name == settings.name else name,  # else a policy's own override
            {**cls._default_options(config), **settings.options},
            settings.own_classes(),
            normalized=bool(config["normalize_actions"]),
            pins=not settings.legacy.draws_fixed_dimensions,
            bounded_box=cls._bounded_box(config),
            model_config=config["model"],
            given=settings.given,
            only_if=settings.only_if,
            picks=settings.picks,
            for_each=settings.for_each,
            bounded=config.get(BOUNDED) or (),
            is_strict=len(config["policies"]) == 1,
        )

    @classmethod
    def _head_for(
        cls, config: ParsedConfig, obs_space: Space | None, space: Space
    ) -> ActionHead | None:
        """The head of a policy with this config, or an error that says why it cannot work."""
        cls._check_config(config)
        if (spec := cls._head_spec(config)) is None:
            return None
        head, settings = head_for(space, spec), config.settings
        if any(part.over for part in head.parts):
            cls._check_rows(config, head)
        for part in (part for part in head.parts if part.is_limited):
            cls._check_limits(config, part)
        cls._check_head(config, head)
        mask_reader(config, obs_space, head)
        cls._check_exploration(config, head)
        for used, indices in process.groups(settings.processes(config, head)).items():
            cls._check_process(used, [head.parts[i].family for i in indices])
        return head

    @classmethod
    def _check_exploration(cls, config: ParsedConfig, head: ActionHead) -> None:
        if not config.settings.exploration:
            needs_logp = cls._NEEDS_BEHAVIOUR_LOGP and not config["in_evaluation"]
            stock_exploration.check(config, head, needs_logp=needs_logp)

    @classmethod
    def _check_process(cls, used: process.Process | None, families: Sequence[FullFamily]) -> None:
        if cls._NEEDS_BEHAVIOUR_LOGP and used and not process.has_logp(used, families):
            warnings.warn(
                f"{cls._ALGORITHM} relies on the behaviour log-prob, and {type(used).__name__} has "
                "none on continuous actions. The policy's own logp stands in, which biases the "
                "gradient.",
                stacklevel=2,
            )

    @classmethod
    def _check_config(cls, config: ParsedConfig) -> None:
        """Refuse what cannot work on any space."""
        settings, explorer = config.settings, stock_exploration.kind_of(config)
        if config["framework"] not in ("tf", "tf2"):
            raise ValueError(f"framework must be 'tf' or 'tf2', not {config['framework']!r}.")
        is_ours = settings.name_in(config) is not None
        if not is_ours and (
            settings.offers
            or settings.exploration
            or settings.record_parts
            or settings.diagnose
            or settings.normalize_values
            or settings.central_critic
            or settings.options
            or any(settings.rules.values())
        ):
            raise ValueError(
                "Options, masks, bounds, given, only_if, picks, for_each, exploration processes, "
                "normalize_values, central_critic, diagnose and record_parts need this package's "
                "classes, but "
                f"custom_action_dist is {config['model']['custom_action_dist']!r}. Pass the class "
                "as dist= instead."
            )
        if settings.normalize_values and not (cls._NORMALIZES_VALUES and config["use_critic"]):
            raise ValueError("normalize_values needs PPO, with use_critic=True.")
        cls._check_teams(config)
        if len(config["policies"]) == 1 and not settings.has_rows:
            for name in filter(vars(settings).get, ("fixed_actions", "max_rows", "row_attention")):
                raise ValueError(f"{name} needs picks or for_each.")
        if settings.exploration and cls._IS_OFFLINE:
            warnings.warn(
                f"{cls._ALGORITHM} learns offline, so exploration affects only evaluation.",
                stacklevel=2,
            )
        if (settings.action_mask or settings.has_rows) and explorer == "Random":
            raise ValueError(
                "RLlib's Random exploration ignores masks and absent rows. Use "
                "exploration=EpsilonGreedy(1.0)."
            )
        # It measures how far a policy has moved only for subclasses of two of RLlib's classes.
        name = settings.name.removeprefix(_names.PREFIX)
        bases = DROP_INS.get(built_in(name), object).__bases__ if name in _names.FAMILIES else ()
        is_stock = {stock.Categorical, stock.Deterministic}.intersection(bases)
        is_known = config["framework"] == "tf" and is_stock
        can_measure = not is_ours or cls._RUNS_PARAMETER_NOISE or is_known
        if explorer == "ParameterNoise" and not can_measure:
            raise ValueError(
                f"RLlib's ParameterNoise fails with {cls._ALGORITHM}. Use it with DQN, or use "
                "exploration=."
            )

    @classmethod
    def _check_teams(cls, config: ParsedConfig) -> None:
        settings = config.settings
        if settings.central_critic and not (cls._HAS_CENTRAL_CRITIC and config["use_critic"]):
            raise ValueError("central_critic needs PPO, with use_critic=True.")
        if settings.central_critic and settings.self_play:
            raise ValueError("central_critic is for a team, and in self_play one agent learns.")
        if settings.central_critic and settings.has_rows:
            raise ValueError(
                "central_critic cannot work with picks or for_each: its weights would depend on "
                "the number of rows."
            )
        if settings.self_play and cls._IS_OFFLINE:
            raise ValueError(f"{cls._ALGORITHM} learns offline, so it cannot use self_play.")
        if settings.self_play and (names := list(config["policies"])) != [DEFAULT_POLICY_ID]:
            raise ValueError(
                f"self_play trains one policy in every seat. Leave out policies={names}."
            )
        if (settings.self_play or settings.central_critic) and config["remote_worker_envs"]:
            raise ValueError("self_play and central_critic need remote_worker_envs=False.")

    @classmethod
    def _check_rows(cls, config: ParsedConfig, head: ActionHead) -> None:
        """Refuse what cannot work with leaves over rows."""
        for key in ("model", *cls._MODEL_CONFIGS):
            check_model(config["model"] | config[key])
        if config["_disable_preprocessor_api"] or config["preprocessor_pref"] is None:
            raise ValueError(
                "picks and for_each need RLlib's preprocessors, which are switched off."
            )

    @classmethod
    def _takes_limits(cls, config: ParsedConfig, part: Part) -> bool:
        return True

    @classmethod
    def _check_limits(cls, config: ParsedConfig, part: Part) -> None:
        """Refuse what could not keep a leaf within its bounds or to its total."""
        said = f"dist={part.name!r}" if part.family.shares_total else "action_bounds"
        if not cls._takes_limits(config, part):
            raise ValueError(
                f"{said}, for {part.env}, cannot work with {cls._ALGORITHM}. Use PPO, APPO, IMPALA "
                "or BC. SAC takes bounds, and allocations of floats."
            )
        kind = stock_exploration.kind_of(config)
        if kind not in ("", "StochasticSampling") and not config.settings.exploration:
            raise ValueError(f"RLlib's {kind} exploration ignores {said}. Use exploration=.")

    @classmethod
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        """Refuse a space or a family that the algorithm cannot store or learn from."""
        if not any(part.family.stochastic for part in head.parts):
            name = head.parts[0].name
            message = f"{cls._ALGORITHM} learns through logp, which is always zero for {name}."
            if cls._NEEDS_LOGP:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        is_flattened = cls._FLATTENS_NESTS or not config["_disable_action_flattening"]
        for leaf in (part.env for part in head.parts if part.env.is_discrete):
            if (largest := np.abs([leaf.low, leaf.high]).max()) >= 2**31:
                raise ValueError(
                    f"RLlib narrows actions to int32, which cannot hold those of {leaf}."
                )
            if is_flattened and leaf.path and largest > 2**24:
                raise ValueError(
                    f"RLlib stores nested actions as float32, which cannot hold those of {leaf}."
                )

    @classmethod
    def _remarks(cls, config: ParsedConfig, head: ActionHead) -> list[str]:
        """Warnings about settings that this space and these classes give nothing to act on."""
        model = {**config["model"], **config[cls._MODEL_CONFIGS[0]]}
        names, found = sorted({part.name for part in head.parts}), []
        taken = {key for part in head.parts for key in part.options}
        is_alone = len(config["policies"]) == 1  # Else a setting may be meant for another policy.
        if is_alone and model["free_log_std"] and not free_log_std.columns(head).any():
            found.append(f"free_log_std has no effect: it needs a Gaussian, not {names}.")
        if limits_log_std(config) and "log_std_limit" not in taken:
            found.append(f"log_std_clip_param has no effect: it needs diag_gaussian, not {names}.")
        if is_alone:  # `configure` refuses these two if it knows the spaces
            settings = config.settings
            unused = [key for key in settings.options if key not in taken]
            if settings.action_mask and not any(head.mask_sizes.values()):
                unused.append("action_mask")
            found += [f"{key} has no effect: it does not apply to {names}." for key in unused]
        for part in head.parts:
            leaf, is_kept = part.leaf, part.family.bounded or config["clip_actions"]
            if (
                not (leaf.is_discrete or leaf.rllib_clips or is_kept)
                and np.isfinite([leaf.low, leaf.high]).any()
            ):
                found.append(
                    f"{part.name} may leave {leaf}, and nothing clips it. Set clip_actions=True."
                )
        return found
