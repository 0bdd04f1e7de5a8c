"""What `configure` stores in a config, and how it reaches the distribution classes."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from .. import _names, _spaces
from .._distributions import factory
from .._distributions.caches import fingerprint
from .._exploration import process
from .searches import is_search

KEY = "tfad"  # the config attribute; checkpoints hold it as plain data
OWN_EXPLORATION = "tfad_own_exploration"  # in an evaluation_config that has an exploration_config
# Format 2 builds other networks or classes than format 1 for `free_log_std` beyond one Gaussian,
# for `rl_module(model_config=...)` and `log_std_clip_param`, and for a Box with a fixed dimension.
FORMAT = 2


@dataclasses.dataclass
class Settings:
    dist: Any = "auto"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    action_mask: str | None = None
    exploration: list[Any] = dataclasses.field(default_factory=list)  # of (path, process)
    record_parts: bool = False
    format: int = 1  # also for a stock config, whose networks are those of format 1

    @classmethod
    def of(cls, config: Any) -> Settings:
        """The settings of an AlgorithmConfig or a policy's config dict."""
        stored = dict(config.get(KEY) or {})
        if (found := stored.get("format", 1)) > FORMAT:
            raise ValueError(
                f"These settings have format {found}, but this tf-action-dists reads up to "
                f"{FORMAT}. Upgrade it."
            )
        settings = cls(**stored)
        # A rule's process may have been a search, which Tune has resolved to any number of them.
        settings.exploration = [
            rule
            for path, given in settings.exploration
            for rule in process.as_rules(given, tuple(path), is_search)
        ]
        return settings

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def name(self) -> str:
        """The registered name that stands for `dist`. A nest goes by that of "auto"."""
        name = self.dist[0] if factory.is_pair(self.dist) else self.dist
        return _names.PREFIX + (_names.check_name(name) if isinstance(name, str) else "auto")


@dataclasses.dataclass
class Recipe:
    """How one policy turns its action space into a distribution class."""

    name: str
    dist: Any
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    normalized: bool = True
    bounded_box: str = "diag_gaussian"
    pins: bool = True  # false in format 1, where a fixed dimension is drawn like any other
    _made: tuple[Any, Any] | None = None

    def picks(self, space: Any) -> list[factory.Pick]:
        is_gaussian = not self.pins and has_fixed_dimension(space)
        bounded_box = "diag_gaussian" if is_gaussian else self.bounded_box
        return factory.pick(space, self.dist, self.options, bounded_box)

    def class_for(self, space: Any) -> Any:
        key = fingerprint(space)
        if self._made is None or self._made[0] != key:
            picks = self.picks(space)
            self._made = key, factory.bind(space, picks, normalized=self.normalized, pin=self.pins)
        return self._made[1]


def has_fixed_dimension(space: Any) -> bool:
    return any(leaf.kind == "box" and leaf.fixed.any() for leaf in _spaces.leaves(space))


def recipe_for(config: Any, bounded_box: str) -> Recipe | None:
    """None if the config names a user's own distribution."""
    settings = Settings.of(config)
    name = config["model"].get("custom_action_dist") or settings.name
    if name not in [_names.PREFIX + known for known in _names.NAMES]:
        return None
    dist = settings.dist if name == settings.name else name  # else a policy's own override
    normalized = bool(config["normalize_actions"])
    return Recipe(name, dist, settings.options, normalized, bounded_box, pins=settings.format > 1)


class Carrier(dict):
    """The user's `custom_model_config`, unchanged, with a Recipe on the side.

    A distribution class sees only the model config. That rejects unknown keys, and any key in
    `custom_model_config` would reach a user's model as a keyword argument. A Carrier is pickled
    as a plain dict; each policy makes a new one from the Settings.
    """

    recipe: Recipe | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Carrier:
        twin = Carrier(copy.deepcopy(dict(self), memo))
        twin.recipe = self.recipe
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)


def with_recipe(model_config: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    carrier = Carrier(model_config.get("custom_model_config") or {})
    carrier.recipe = recipe
    return {**model_config, "custom_action_dist": recipe.name, "custom_model_config": carrier}
