"""What `configure` stores in a config, as plain data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ... import _names, _spaces, migrate
from ..._agent import offers, rows
from ..._exploration import process
from ..._families import REGISTERED
from ..._heads import is_pair, rules
from ..._heads.rules import Rule, as_rules
from ..types import ActionHead, Config, Space
from . import own_classes
from .searches import is_search

KEY = "tfad"  # the config attribute; checkpoints hold it as plain data
OWN_EXPLORATION = "tfad_own_exploration"  # in an evaluation_config that has an exploration_config
BOUNDED = "tfad_bounded"  # In a policy's config, it names the leaves whose bounds it observes.
READER = "tf_action_dists._rllib.offline.Reader"  # the input of a config with demonstrations


@dataclasses.dataclass
class Settings:
    dist: Any = "auto"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    action_mask: Any = None  # a name; or False, which unlike None was asked for
    action_bounds: Any = None
    exploration: list[Any] = dataclasses.field(default_factory=list)  # of (path, process)
    given: list[Rule] = dataclasses.field(default_factory=list)
    only_if: list[Rule] = dataclasses.field(default_factory=list)
    picks: list[Rule] = dataclasses.field(default_factory=list)
    for_each: list[Rule] = dataclasses.field(default_factory=list)
    fixed_actions: int = 0
    max_rows: dict[str, int] = dataclasses.field(default_factory=dict)
    row_attention: bool = False
    record_parts: bool = False
    diagnose: bool = False
    fast: bool = True
    normalize_values: bool = False
    self_play: bool = False
    central_critic: bool = False
    critic_width: int = 0  # of what a central critic sees; `configure` measures it on the env
    standardizes: bool = False  # whether the model shifts and scales its observations
    own: dict[str, own_classes.Stored] = dataclasses.field(default_factory=dict)  # by their names
    wrappers: list[str] = dataclasses.field(default_factory=list)
    cloning_weight: float | list[tuple[float, float]] | None = None  # None is the algorithm's own.
    cloning_span: tuple[int, int] | None = None  # A recipe has that fade over these timesteps.
    demonstration_share: float | None = None
    legacy: migrate.Legacy = dataclasses.field(default_factory=migrate.Legacy)

    @classmethod
    def of(cls, config: Config) -> Settings:
        """The settings of an AlgorithmConfig or a policy's config dict."""
        is_clone = isinstance(source := config.get("input"), str) and source == READER
        settings = cls(**migrate.settings(config.get(KEY) or {}, has_demonstrations=is_clone))
        # A rule's process may have been a search, which Tune has resolved to any number of them.
        settings.exploration = [
            rule
            for path, given in settings.exploration
            for rule in process.as_rules(given, tuple(path), is_search)
        ]
        for what, found in settings.rules.items():
            own = [r for keys, v in found for r in as_rules(what, v, tuple(keys), is_search)]
            setattr(settings, what, own)
        return settings

    def to_dict(self, **changes: object) -> dict[str, Any]:
        return migrate.stored_settings(vars(self) | changes)

    @property
    def rules(self) -> dict[str, list[Rule]]:
        return {what: getattr(self, what) for what in ("given", "only_if", *rules.OVER_ROWS)}

    @property
    def offers(self) -> list[offers.Offer]:
        """What the env must offer by name."""
        each = [self.options, *_own_options(self.dist)]
        names = [x.get(key) for x in each for key in ("total", "at_most")]
        totals = list(dict.fromkeys(name for name in names if isinstance(name, str)))
        return offers.named(self.action_mask, self.action_bounds, totals)

    @property
    def has_rows(self) -> bool:
        return bool(self.picks or self.for_each)

    def for_observed(self, space: Space) -> Settings:
        """With several policies, rows that one does not observe are another's."""
        picks, for_each = (
            [rule for rule in own if rows.find(space, rule[1])]
            for own in (self.picks, self.for_each)
        )
        most = {
            k: n for k, n in self.max_rows.items() if rows.find(space, k.removesuffix("/edges"))
        }
        return dataclasses.replace(self, picks=picks, for_each=for_each, max_rows=most)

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
        """With several policies, each rule must fit one of them."""
        spaces = [head.leaves for head in heads]
        keys = {part.key for head in heads for part in head.parts}
        for what, found in self.rules.items():
            for rule in found:
                is_observed = what not in rules.OVER_ROWS or rule[1] in keys
                if not (is_observed and any(leaves.fit(what, rule) for leaves in spaces)):
                    known = [[_spaces.path_name(x.path) for x in leaves.each] for leaves in spaces]
                    said = f"{what}={rules.as_mapping([rule])}"
                    raise ValueError(f"{said} fits no policy. Their leaves are {known}.")

    def processes(self, config: Config, head: ActionHead) -> list[process.Process | None]:
        """That of each leaf. With several policies, a rule need not fit each of them."""
        return process.assign(self.exploration, head.parts, strict=len(config["policies"]) == 1)


def demonstrations_in(config: Config) -> Any:
    """Give the `offline.Source` of a config, or a search over several, or None."""
    return (config.get("input_config") or {}).get("demonstrations")


def _own_options(dist: Any) -> Iterator[Mapping[str, Any]]:
    """Give the options of each leaf that has its own."""
    if is_pair(dist):
        yield dist[1]
    if isinstance(dist, (Mapping, list, tuple)):
        for part in dist.values() if isinstance(dist, Mapping) else dist:
            yield from _own_options(part)


class ParsedConfig(dict[str, Any]):
    """The config of one policy. Its settings are parsed at their first use, and only then."""

    @functools.cached_property
    def settings(self) -> Settings:
        return Settings.of(self)

    def copy(self) -> ParsedConfig:
        twin = ParsedConfig(self)
        twin.settings = self.settings
        return twin
