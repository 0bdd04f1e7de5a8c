"""From a space and what `dist=` says to a family for each leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from .. import _names, _spaces
from .._families import AUTOMATIC, REGISTERED, Family, FullFamily, built_in, option_names
from .._families._moving import Moving
from .._families._padded import Padded
from .._spaces import Leaf, one_of
from .._spaces.conditions import OnlyIf, of_one_ofs
from .._types import Dist, Options, Path, Space
from . import rules
from .custom import Custom, is_distribution_class, parameters_of
from .part import SHARED_OPTIONS, Part, make_family
from .rules import Given, Rule

_CHAINED_KINDS = ("multi_discrete", "int_box")
_WITHIN_BOUNDS = "truncated_gaussian"  # It has the inputs of the Gaussian that it stands in for.


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """The arguments of a head, for any space.

    Attributes:
        own: a user's classes by name, where those need not be registered in this process.
        normalized: emit what `Leaf.normalized` describes.
        pins: false for an old policy, in which a fixed dimension is drawn like any other.
        bounded_box: what "auto" means for a float Box with finite bounds.
        model_config: for a user's class to size itself by.
        bounded: the names of the leaves whose bounds come with each step.
        is_strict: refuse a rule that names what a space lacks.
    """

    dist: Dist = "auto"
    options: Options = dataclasses.field(default_factory=dict)
    own: Mapping[str, type] = dataclasses.field(default_factory=dict)
    normalized: bool = False
    pins: bool = True
    bounded_box: str = AUTOMATIC["box"]
    model_config: Options = dataclasses.field(default_factory=dict)
    given: Sequence[Rule] = ()
    only_if: Sequence[Rule] = ()
    picks: Sequence[Rule] = ()
    for_each: Sequence[Rule] = ()
    bounded: Collection[str] = ()
    is_strict: bool = True

    def parts(self, space: Space) -> tuple[Part, ...]:
        space = one_of.as_tuples(space)
        selectors = [(*path, 0) for path, _ in one_of.find(space)]
        has_fixed = has_fixed_dimension(space)  # An unfit space is the first thing to report.
        bounded_box = AUTOMATIC["box"] if has_fixed and not self.pins else self.bounded_box
        self.check()
        parts = []
        for path, subtree, choice, own in _assign(space, self.dist, ()):
            self._check_options(own)
            group = []
            for below, each in _spaces.walk(subtree, path):
                leaf = _spaces.leaf(each, below)
                # A name for a whole OneOf is meant for its alternatives.
                is_unnamed = choice == "auto" or (below != path and below in selectors)
                chosen = self._automatic(leaf, bounded_box) if is_unnamed else choice
                part = self._part(leaf, chosen, {**self.options, **own})
                group.append(dataclasses.replace(part, is_automatic=is_unnamed))
            check_options_used(group, own)
            parts += group
        leaves = rules.Leaves(space)
        found = rules.over_rows(self.picks, self.for_each, leaves, is_strict=self.is_strict)
        for place, over in found.items():
            parts[place] = _over_rows(dataclasses.replace(parts[place], over=over))
        _spaces.check_width(sum(p.family.width for p in parts), _spaces.describe(space, ()))
        return tuple(parts)

    def dependencies(self, space: Space) -> tuple[list[Given], list[OnlyIf]]:
        """Say how the leaves depend on each other, in a space with Tuples for its OneOfs."""
        leaves = rules.Leaves(space)
        given, only_if = (
            [rule for rule in found if self.is_strict or leaves.fit(what, rule)]
            for what, found in (("given", self.given), ("only_if", self.only_if))
        )
        conditions = [rules.only_if(rule, leaves) for rule in only_if] + of_one_ofs(space)
        return [rules.given(rule, leaves) for rule in given], conditions

    def _automatic(self, leaf: Leaf, bounded_box: str) -> str:
        if leaf.kind == "box" and leaf.name in self.bounded:
            return _WITHIN_BOUNDS if bounded_box == AUTOMATIC["box"] else bounded_box
        if leaf.kind == "box" and leaf.is_bounded and not leaf.fixed.all():
            return bounded_box
        return AUTOMATIC[leaf.kind]

    def _part(self, env: Leaf, choice: str | type, offered: Options) -> Part:
        cls, leaf = self._class(choice), env.normalized(pin=self.pins) if self.normalized else env
        options = {k: v for k, v in offered.items() if k in _options_of(cls)}
        given = {k: v for k, v in options.items() if k not in SHARED_OPTIONS}
        if (is_chained := choice == _names.CHAINED) and env.kind not in _CHAINED_KINDS:
            raise ValueError(
                f"{choice} cannot serve {env}. It needs MultiDiscrete or an integer Box. Between "
                "the leaves of a nest, use given=."
            )
        name, has_bounds = (
            choice if isinstance(choice, str) else cls.__name__,
            env.name in self.bounded,
        )
        if env.kind == "box" and (has_bounds or getattr(cls, "shares_total", False)):
            if env.dtype == np.float16:
                raise ValueError(f"float16 is too coarse to keep {env} within a step's limits.")
            # RLlib's rescaling rounds, which could take an action past its limits.
            leaf = dataclasses.replace(env, is_kept=self.normalized)
        if not issubclass(cls, Family):
            family: FullFamily = Custom.around(cls, leaf, given, self.model_config)
        elif has_bounds and env.kind == "box":
            family = _within_bounds(cls, leaf, given)
        else:
            family = make_family(cls, leaf, given)
        rules_out = family.is_finite and family.mask_size and not family.distinct
        if has_bounds and not (family.carries_bounds or rules_out):
            raise ValueError(
                f"{name} cannot keep {env} within bounds for each step. For floats use "
                "truncated_gaussian, beta, squashed_gaussian, mixture, von_mises, discretized or "
                "allocation, and for whole numbers any family with a mask entry for each value."
            )
        return Part(name, cls, options, env, family, is_chained, has_bounds=has_bounds)

    def _class(self, choice: str | type) -> type:
        if isinstance(choice, type):
            if not is_class(choice):
                raise TypeError(
                    f"dist holds {choice}, which is no subclass of Family or TFActionDistribution."
                )
            return choice
        if choice == _names.CHAINED:  # It has the options and traits of its elements.
            return built_in(AUTOMATIC["multi_discrete"])
        if choice in _names.FAMILIES:
            return built_in(choice)
        if cls := self.own.get(choice) or REGISTERED.get(choice):
            return cls
        raise ValueError(_names.unknown("distribution", choice, [*_names.NAMES, *REGISTERED]))

    def check(self) -> None:
        """Check all that can be checked without a space."""
        self._check_options(self.options)

    def _check_options(self, options: Options) -> None:
        named = [c for c in choices_in(self.dist) if c not in ("auto", "multi_action")]
        classes = list(map(self._class, [*named, *self.own, *_names.FAMILIES]))
        for key, value in options.items():
            if not (takers := [cls for cls in classes if key in _options_of(cls)]):
                known = sorted({option for cls in classes for option in _options_of(cls)})
                raise TypeError(_names.unknown("option", key, known))
            if issubclass(takers[0], FullFamily) and value is not None:
                takers[0].check_options({key: value})


def _over_rows(part: Part) -> Part:
    """Refuse a family whose inputs could not be written row by row."""
    family, leaf = part.family, part.leaf
    if part.is_pick:
        is_choice = leaf.kind == "discrete" or family.distinct
        if not (is_choice and family.has_logits and family.input_blocks == 1):
            raise ValueError(
                f"{part.rule} cannot use {part.name}. It needs a Discrete with categorical, a "
                "MultiDiscrete with dist='slate', or a MultiBinary with dist=('subset', {'k': k})."
            )
        if part.has_bounds:
            raise ValueError(f"{part.rule} takes no bounds, since its values are places of rows.")
        return part
    if family.budget is not None and part.env.low.any():
        raise ValueError(f"{part.rule} needs a low of 0, so that an absent row takes no share.")
    if not (leaf.shape and family.input_blocks) or family.distinct or part.is_chained:
        raise ValueError(
            f"{part.rule} cannot use {part.name}. It needs a MultiDiscrete, a MultiBinary or a Box "
            "whose first axis is the rows', and a built-in family that has inputs for each element."
        )
    if leaf.is_discrete and np.ptp(np.reshape(leaf.branches, (part.length, -1)), 0).any():
        raise ValueError(f"{part.rule} needs the same number of values in each row.")
    if family.mask_size or family.carries_bounds:  # These can hold an absent row by themselves.
        return part
    return dataclasses.replace(part, family=Padded(leaf, family))


def _within_bounds(cls: type[Family], leaf: Leaf, options: Options) -> FullFamily:
    """Only a density over a whole Box is stretched. A Gaussian's clipped tails would be none."""
    if getattr(cls, "shares_total", False) or "simplex" in cls.kinds:
        return make_family(cls, leaf, options)
    family = make_family(cls, Moving.unit(leaf), options)
    if family.fills_box and family.bounded and 0 < family.stochastic * family.max_entropy < np.inf:
        return Moving(leaf, family)
    return make_family(cls, leaf, options)


def split(parts: Sequence[Part], conditions: Sequence[OnlyIf]) -> tuple[Part, ...]:
    """Mark the leaves of which `only_if` names elements."""
    found = list(parts)
    named = [rule.children[0] for rule in conditions if rule.elements]
    for place in named + [rule.decider for rule in conditions if rule.deciding]:
        part, family = parts[place], parts[place].family
        family = family.family if isinstance(family, Moving) else family
        is_choices = part.leaf.kind in _CHAINED_KINDS and family.defines("branch_logits")
        if part.over or family.distinct or not (family.elementwise or is_choices):
            raise ValueError(
                f"only_if names an element of {part.env}, which needs a Box or a MultiDiscrete "
                f"whose elements are independent, and not {part.rule or part.name}"
                f"{' which is over rows' * bool(part.over)}."
            )
        found[place] = dataclasses.replace(part, is_split=True)
    return tuple(found)


def has_fixed_dimension(space: Space) -> bool:
    leaves = _spaces.leaves(one_of.as_tuples(space))
    return any(leaf.kind == "box" and leaf.fixed.any() for leaf in leaves)


def _options_of(cls: type) -> list[str]:
    return [
        *(option_names(cls) if issubclass(cls, Family) else parameters_of(cls)),
        *SHARED_OPTIONS,
    ]


def check_options_used(parts: Sequence[Part], options: Options) -> None:
    for key in options:
        if not any(key in p.options for p in parts):
            names = ", ".join(sorted({p.name for p in parts}))
            raise TypeError(f"The option {key!r} does not apply to the chosen classes: {names}.")


def is_pair(dist: object) -> bool:
    """Whether `dist` has the form `(name, options)`."""
    return (
        isinstance(dist, (tuple, list))
        and len(dist) == 2
        and isinstance(dist[0], (str, type))
        and isinstance(dist[1], Mapping)
    )


def _assign(space: Space, dist: Any, path: Path) -> list[tuple[Path, Space, str | type, Options]]:
    """Cut the space into the subtrees that `dist` names: path, space, name and options of each."""
    parts = _spaces.children(space)
    where = _spaces.describe(space, path)
    # For Tuple(x, Dict), a name followed by a mapping is a nest, not a name with options.
    is_nest = (
        isinstance(space, gym.spaces.Tuple)
        and len(space) == 2
        and isinstance(space[1], gym.spaces.Dict)
    )
    if dist is None or isinstance(dist, (str, type)) or (is_pair(dist) and not is_nest):
        name, own = dist if is_pair(dist) else (dist or "auto", {})
        name = _plain(name)
        if name == "multi_action":
            if parts is None:
                raise ValueError(f"multi_action cannot serve {where}. It needs a Tuple or Dict.")
            name = "auto"
        return [(path, space, name, own)]
    if not isinstance(dist, (Mapping, tuple, list)):
        raise TypeError(f"dist must be a name, a class or a nest of those, not {dist!r}.")
    if parts is None:
        raise ValueError(f"dist holds the nest {dist!r} for {where}, which needs a single name.")
    given = dict(dist) if isinstance(dist, Mapping) else dict(enumerate(dist))
    if extra := [key for key in given if key not in parts]:
        raise ValueError(f"dist names {extra}, but {where} has only the parts {list(parts)}.")
    return [
        row for key, part in parts.items() for row in _assign(part, given.get(key), (*path, key))
    ]


def choices_in(dist: Dist) -> Iterator[str | type]:
    """List the names and classes in a nest whose space may still be unknown."""
    if isinstance(dist, (str, type)):
        yield _plain(dist)
    elif isinstance(dist, (Mapping, list, tuple)):
        parts = list(dist.values() if isinstance(dist, Mapping) else dist)
        if is_pair(dist):  # The second is a nest, or options whose words are no names.
            yield from (c for c in choices_in(parts.pop()) if c in REGISTERED or is_class(c))
        for part in parts:
            yield from choices_in(part)


def is_class(choice: object) -> bool:
    return isinstance(choice, type) and (
        issubclass(choice, Family) or is_distribution_class(choice)
    )


def _plain(choice: str | type) -> str | type:
    return choice.removeprefix(_names.PREFIX) if isinstance(choice, str) else choice
