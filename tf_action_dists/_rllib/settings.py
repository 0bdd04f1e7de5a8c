"""What `configure` stores in a config, as plain data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from .. import _names, _spaces
from .._exploration import process
from .._families import REGISTERED
from .._heads import is_pair, rules
from .._heads.rules import Rule, as_rules
from . import own_classes
from .searches import is_search
from .types import ActionHead, Config

KEY = "tfad"  # the config attribute; checkpoints hold it as plain data
OWN_EXPLORATION = "tfad_own_exploration"  # in an evaluation_config that has an exploration_config
# Format 2 builds other networks or classes than format 1 for `free_log_std` beyond one Gaussian,
# for `rl_module(model_config=...)` and `log_std_clip_param`, and for a Box with a fixed dimension.
# Format 3 takes an action's bound beyond ±1e37 for infinity.
FORMAT = 3


@dataclasses.dataclass
class Settings:
    dist: Any = "auto"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    action_mask: Any = None  # a name; or False, which unlike None was asked for
    exploration: list[Any] = dataclasses.field(default_factory=list)  # of (path, process)
    given: list[Rule] = dataclasses.field(default_factory=list)
    only_if: list[Rule] = dataclasses.field(default_factory=list)
    record_parts: bool = False
    diagnose: bool = False
    fast: bool = True
    normalize_values: bool = False
    standardizes: bool = False  # whether the model shifts and scales its observations
    own: dict[str, own_classes.Stored] = dataclasses.field(default_factory=dict)  # by their names
    format: int = 1  # also for a stock config, whose networks are those of format 1

    @classmethod
    def of(cls, config: Config) -> Settings:
        """The settings of an AlgorithmConfig or a policy's config dict."""
        stored = dict(config.get(KEY) or {})
        if (found := stored.get("format", 1)) > FORMAT:
            raise ValueError(
                f"These settings have format {found}, but this tf-action-dists reads up to "
                f"{FORMAT}. Upgrade it."
            )
        settings = cls(**stored)
        settings.given, settings.only_if = list(settings.given), list(settings.only_if)
        # A rule's process may have been a search, which Tune has resolved to any number of them.
        settings.exploration = [
            rule
            for path, given in settings.exploration
            for rule in process.as_rules(given, tuple(path), is_search)
        ]
        for what, found in settings.rules.items():
            found[:] = [r for keys, v in found for r in as_rules(what, v, tuple(keys), is_search)]
        return settings

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def rules(self) -> dict[str, list[Rule]]:
        return {"given": self.given, "only_if": self.only_if}

    @property
    def name(self) -> str:
        """The registered name that stands for `dist`. A nest or a class goes by that of "auto"."""
        name = self.dist[0] if is_pair(self.dist) else self.dist
        is_name = isinstance(name, str) and name.isidentifier()
        return _names.PREFIX + (name.removeprefix(_names.PREFIX) if is_name else "auto")

    def name_in(self, config: Config) -> str | None:
        """The name that a policy with this config goes by, if it is one of ours."""
        name = config["model"].get("custom_action_dist") or self.name
        known = [_names.PREFIX + plain for plain in (*_names.NAMES, *self.own, *REGISTERED)]
        return name if name in known else None

    def own_classes(self) -> dict[str, type]:
        return {name: own_classes.load(name, stored) for name, stored in self.own.items()}

    def check_rules_used(self, heads: Sequence[ActionHead]) -> None:
        """With several policies, each rule of `given` and `only_if` must fit one of them."""
        spaces = [[part.env for part in head.parts] for head in heads]
        for what, found in self.rules.items():
            for rule in found:
                if not any(rules.fits(what, rule, leaves) for leaves in spaces):
                    known = [[_spaces.path_name(x.path) for x in leaves] for leaves in spaces]
                    said = f"{what}={rules.as_mapping([rule])}"
                    raise ValueError(f"{said} fits no policy. Their leaves are {known}.")

    def processes(self, config: Config, head: ActionHead) -> list[process.Process | None]:
        """That of each leaf. With several policies, a rule need not fit each of them."""
        return process.assign(self.exploration, head.parts, strict=len(config["policies"]) == 1)
