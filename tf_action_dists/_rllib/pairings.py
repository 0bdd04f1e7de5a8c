"""Which spaces, classes and settings each algorithm can work with."""

from __future__ import annotations

import dataclasses
import numbers
import warnings
from typing import Any

import numpy as np

from .. import _spaces
from .._distributions.arguments import LARGEST_BOUND
from .._distributions.factory import Pick, leaf_classes
from .._distributions.masks import mask_sizes
from .._exploration import process
from .._spaces import Leaf
from .observations import MaskReader
from .patches import entropy_targets, free_log_std, stock_exploration
from .settings import Recipe, Settings, recipe_for

OFFLINE = ("MARWIL", "CQL")  # BC runs MARWIL's policy
_ON_POLICY = ("PPO", "APPO", "IMPALA")
_LOG_STD_CLIP = 20.0  # the default of the model's log_std_clip_param


@dataclasses.dataclass
class Pairing:
    """A policy's distribution class, and what goes with it."""

    recipe: Recipe
    picks: list[Pick]
    cls: Any
    mask: MaskReader | None
    processes: list[process.Process | None]

    @property
    def leaves(self) -> list[Leaf]:
        """In the units that the policy emits."""
        return [part._bound_leaf for part in leaf_classes(self.cls)]


def recipe_of(algorithm: str, config: Any) -> Recipe | None:
    bounded_box = "diag_gaussian"  # also SAC's own choice when it does not normalise
    if algorithm == "CQL" or (algorithm == "SAC" and config["normalize_actions"]):
        bounded_box = "beta" if config["_use_beta_distribution"] else "squashed_gaussian"
    recipe = recipe_for(config, bounded_box)
    if recipe and algorithm == "DQN":
        temperature = config["categorical_distribution_temperature"]
        recipe.options = {"temperature": temperature, **recipe.options}
    if recipe and limits_log_std(config) and Settings.of(config).format > 1:
        limit = config["model"]["log_std_clip_param"]
        recipe.options = {"log_std_limit": None if limit == np.inf else limit, **recipe.options}
    return recipe


def limits_log_std(config: Any) -> bool:
    return config["model"].get("log_std_clip_param", _LOG_STD_CLIP) != _LOG_STD_CLIP


def describe(algorithm: str, config: Any, space: Any) -> str:
    """All that decides which actions a model's outputs stand for."""
    if (recipe := recipe_of(algorithm, config)) is None:
        return repr(config["model"]["custom_action_dist"])
    words = []
    for leaf, name, options in recipe.picks(space):
        shown = {k: v for k, v in options.items() if k != "validate" and v != 1}
        where = f" at '{_spaces.path_name(leaf.path)}'" if leaf.path else ""
        words.append(f"{name}{f' {shown}' if shown else ''}{where}")
    if not recipe.normalized and any(
        leaf.normalized() is not leaf for leaf in _spaces.leaves(space)
    ):
        words.append("normalize_actions=False")
    if mask := Settings.of(config).action_mask:
        words.append(f"action_mask={mask!r}")
    return ", ".join(words)


def check_config(algorithm: str, config: Any) -> None:
    """Refuse what cannot work on any space."""
    settings, explorer = Settings.of(config), stock_exploration.kind_of(config)
    if config["framework"] not in ("tf", "tf2"):
        raise ValueError(f"framework must be 'tf' or 'tf2', not {config['framework']!r}.")
    is_ours = recipe_of(algorithm, config) is not None
    if not is_ours and (
        settings.action_mask or settings.exploration or settings.record_parts or settings.options
    ):
        raise ValueError(
            "Options, masks, exploration processes and record_parts need this package's classes, "
            f"but custom_action_dist is {config['model']['custom_action_dist']!r}. Pass dist= to "
            "replace it."
        )
    if not is_ours and algorithm == "DQN":
        raise ValueError("DQN would ignore your custom_action_dist. Remove it, or pass dist=.")
    if settings.exploration and algorithm in OFFLINE:
        warnings.warn(
            f"{algorithm} learns offline, so exploration affects only evaluation.", stacklevel=2
        )
    if settings.action_mask:
        if config["observation_filter"] not in (None, "NoFilter"):
            raise ValueError(
                f"observation_filter={config['observation_filter']!r} would rescale the action "
                "mask along with the rest. Normalise observations in the env instead."
            )
        if explorer == "Random":
            raise ValueError(
                "RLlib's Random exploration ignores masks. Use exploration=EpsilonGreedy(1.0)."
            )
        if algorithm == "DQN" and config["num_atoms"] > 1 and config["dueling"]:
            raise ValueError(
                "Distributional DQN drops masks in its dueling head. Set dueling=False."
            )
    is_named = settings.name in ("tfad_categorical", "tfad_deterministic")
    can_measure = not is_ours or algorithm == "DQN" or (is_named and config["framework"] == "tf")
    if explorer == "ParameterNoise" and not can_measure:
        raise ValueError(
            f"RLlib's ParameterNoise fails with {algorithm}. Use it with DQN, or use exploration=."
        )
    if (
        algorithm == "PPO"
        and config["framework"] == "tf2"
        and (config["model"]["use_lstm"] or config["model"]["use_attention"])
        and config["model"]["max_seq_len"] > config["minibatch_size"]
    ):
        raise ValueError("minibatch_size must be at least the model's max_seq_len.")


def pair(algorithm: str, config: Any, obs_space: Any, space: Any) -> Pairing | None:
    """Resolve a policy's config for its spaces, or say why that cannot work."""
    check_config(algorithm, config)
    settings, recipe = Settings.of(config), recipe_of(algorithm, config)
    if recipe is None:
        return None
    picks = recipe.picks(space)
    _check_algorithm(algorithm, config, space, picks)
    cls, mask = recipe.class_for(space), None
    if settings.action_mask and any(mask_sizes(cls)) and obs_space is not None:
        mask = MaskReader(settings.action_mask, obs_space, space, cls)
    leaves = [pick.leaf for pick in picks]
    _check_storage(algorithm, config, space, leaves)
    if not settings.exploration:
        needs_logp = algorithm in _ON_POLICY and not config["in_evaluation"]
        stock_exploration.check(config, space, picks, needs_logp=needs_logp)
    # With several policies, a rule need not fit each of them.
    processes = process.assign(settings.exploration, leaves, strict=len(config["policies"]) == 1)
    for used, indices in process.groups(processes).items():
        if used and not used._has_logp([leaves[i] for i in indices]):
            warn_of_no_logp(algorithm, used)
    return Pairing(recipe, picks, cls, mask, processes)


def warn_of_no_logp(algorithm: str, used: process.Process) -> None:
    if algorithm in _ON_POLICY:
        warnings.warn(
            f"{algorithm} relies on the behaviour log-prob, and {type(used).__name__} has none on "
            "continuous actions. The policy's own logp stands in, which biases the gradient.",
            stacklevel=2,
        )


def remarks(config: Any, pairing: Pairing) -> list[str]:
    """Warnings about settings that this space and these classes give nothing to act on."""
    model = {**config["model"], **config.get("policy_model_config", {})}
    names, found = {pick.name for pick in pairing.picks}, []
    if model["free_log_std"] and not free_log_std.columns(pairing.cls).any():
        found.append(f"free_log_std has no effect: it needs a Gaussian, not {sorted(names)}.")
    if limits_log_std(config) and "diag_gaussian" not in names:
        found.append(
            f"log_std_clip_param has no effect: it needs diag_gaussian, not {sorted(names)}."
        )
    if len(config["policies"]) == 1:  # `configure` refuses these two if it knows the spaces
        settings, taken = Settings.of(config), {key for p in pairing.picks for key in p.options}
        unused = [key for key in settings.options if key not in taken]
        if settings.action_mask and not any(mask_sizes(pairing.cls)):
            unused.append("action_mask")
        found += [f"{key} has no effect: it does not apply to {sorted(names)}." for key in unused]
    for pick, leaf in zip(pairing.picks, pairing.leaves, strict=True):
        if leaf.rllib_clips and np.max(leaf.unit) > LARGEST_BOUND:
            found.append(
                f"normalize_actions stretches [-1, 1] over {pick.leaf}, so the env gets only huge "
                "actions. Set it to False, or make the bounds infinite."
            )
    if isinstance(target := config.get("target_entropy"), numbers.Real):
        most = entropy_targets.greatest_entropy(pairing.picks[0].name, pairing.leaves[0])
        if float(target) >= most:
            found.append(
                f"target_entropy={target} is out of reach, since the most is {most:.3g}, so alpha "
                "will grow without end. Set it lower, or to 'auto'."
            )
    return found


def _check_algorithm(algorithm: str, config: Any, space: Any, picks: list[Pick]) -> None:
    first, names = picks[0], {pick.name for pick in picks}
    kind = None if _spaces.children(space) else first.leaf.kind
    where = _spaces.describe(space, ())
    is_vector = kind in ("box", "simplex") and len(first.leaf.shape) == 1
    if algorithm == "DQN" and kind != "discrete":
        raise ValueError(f"DQN learns a Q-value per action, so it needs Discrete, not {where}.")
    if algorithm == "SAC" and not (is_vector or kind == "discrete"):
        raise ValueError(
            f"SAC's Q-network takes only Discrete, a 1-D float Box or a 1-D Simplex, not {where}."
        )
    if (
        algorithm == "SAC"
        and first.name == "categorical"
        and first.options.get("temperature", 1) != 1
    ):
        raise ValueError(
            "SAC's discrete loss ignores a temperature. Use exploration=Boltzmann(...)."
        )
    if algorithm == "CQL" and not (is_vector and kind == "box" and first.leaf.is_bounded):
        raise ValueError(
            f"CQL draws uniform actions from a bounded 1-D float Box, and cannot use {where}."
        )
    if names == {"deterministic"}:
        message = f"{algorithm} learns through logp, which is always zero for deterministic."
        if algorithm in ("SAC", *OFFLINE):
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    if (
        algorithm == "MARWIL"
        and config["bc_logstd_coeff"] > 0
        and not (kind == "box" and "gaussian" in first.name)
    ):
        raise ValueError(
            "bc_logstd_coeff needs a log_std, so diag_gaussian or squashed_gaussian on a Box."
        )


def _check_storage(algorithm: str, config: Any, space: Any, leaves: list[Leaf]) -> None:
    is_flattened = _spaces.children(space) and (
        not config["_disable_action_flattening"] or algorithm in ("IMPALA", "APPO")
    )
    for leaf in leaves:
        if leaf.is_discrete and np.abs([leaf.low, leaf.high]).max() >= 2**31:
            raise ValueError(f"RLlib narrows actions to int32, which cannot hold those of {leaf}.")
        if is_flattened and leaf.is_discrete and np.abs([leaf.low, leaf.high]).max() > 2**24:
            raise ValueError(
                f"RLlib stores nested actions as float32, which cannot hold the values of {leaf}."
            )
