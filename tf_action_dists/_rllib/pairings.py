"""Which spaces, classes and settings each algorithm can work with."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

import numpy as np

from .. import _spaces
from .._distributions.factory import Pick, leaf_classes
from .._distributions.masks import mask_sizes
from .._exploration import process
from .._spaces import Leaf
from .observations import MaskReader
from .settings import Recipe, Settings, recipe_for

OFFLINE = ("MARWIL", "CQL")  # BC runs MARWIL's policy
_ON_POLICY = ("PPO", "APPO", "IMPALA")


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
    return recipe


def exploration_type(config: Any) -> str:
    """The name of one of RLlib's explorations, or "" for a user's own."""
    kind = config["exploration_config"].get("type", "StochasticSampling")
    path = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    module, _, name = path.rpartition(".")
    return name if not module or module.startswith("ray.rllib.") else ""


def check_config(algorithm: str, config: Any) -> None:
    """Refuse what cannot work on any space."""
    settings, explorer = Settings.of(config), exploration_type(config)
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
    if algorithm == "CQL" and config["lagrangian"]:
        raise ValueError("RLlib's TensorFlow CQL fails with lagrangian=True. Set it to False.")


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
    if exploration_type(config) == "Random" and any(
        p.name == "slate" or has_start(p.leaf) for p in picks
    ):
        raise ValueError(
            f"RLlib's Random exploration would send illegal actions for {space}. Use "
            "exploration=EpsilonGreedy(1.0)."
        )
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


def has_start(leaf: Leaf) -> bool:
    return leaf.kind in ("discrete", "multi_discrete") and bool(leaf.low.any())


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
        if (
            algorithm in OFFLINE
            and normalizes_recordings(config)
            and leaf.kind == "box"
            and not leaf.is_bounded
        ):
            raise ValueError(
                f"RLlib would divide recorded actions by the infinite range of {leaf}. Set "
                "offline_data(actions_in_input_normalized=True)."
            )


def normalizes_recordings(config: Any) -> bool:
    """Whether RLlib's file readers take recorded actions to be in the env's units, and rescale."""
    from_files = isinstance(config["input"], (str, list)) and config["input"] != "sampler"
    return from_files and config["normalize_actions"] and not config["actions_in_input_normalized"]
