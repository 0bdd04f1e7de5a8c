"""From a space and a choice of names to a class that needs nothing but inputs."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from .. import _names, _spaces
from .._spaces import Leaf, Path
from .arguments import check_positive
from .base import TFActionDistribution
from .leaf import LeafDistribution
from .multi_action import MultiActionDistribution

_AUTO = {
    "discrete": "categorical",
    "multi_discrete": "multi_categorical",
    "int_box": "multi_categorical",
    "binary": "bernoulli",
    "box": "diag_gaussian",
    "simplex": "dirichlet",
}


def class_named(name: str) -> type[LeafDistribution]:
    """Each class lives in the module of its name."""
    return getattr(importlib.import_module(f"{__package__}.{name}"), _names.LEAF_CLASSES[name])


class Pick(NamedTuple):
    """The choice for one leaf."""

    leaf: Leaf
    name: str
    options: dict[str, Any]


def distribution_for(
    space: gym.Space, dist: Any = "auto", **options: Any
) -> type[TFActionDistribution]:
    """The distribution class for `space`, called as `cls(inputs)`, in the env's own units.

    Args:
        dist: a name, or a nest like the space with a name at any leaf or subtree. Parts left out
            are "auto". `(name, {option: value})` may stand for a name.
        options: for every leaf whose class takes them, such as `temperature`.
    """
    space = copy.deepcopy(space)  # the class must not change if the caller edits it later
    picks = pick(space, dist, options)
    check_options_used(picks, options)
    return bind(space, picks)


def pick(
    space: Any, dist: Any, options: Mapping[str, Any], bounded_box: str = _AUTO["box"]
) -> list[Pick]:
    """Choose a class for each leaf. `bounded_box` is what "auto" means for such a leaf."""
    check_options(options)
    _spaces.leaves(space)  # an unfit space is the first thing to report
    picks = []
    for path, subtree, name, own in _assign(space, dist, ()):
        group = []
        for leaf in (_spaces.leaf(part, below) for below, part in _spaces.walk(subtree, path)):
            chosen = _automatic(leaf, bounded_box) if name == "auto" else name
            taken = {k: v for k, v in {**options, **own}.items() if k in _options_of(chosen)}
            group.append(Pick(leaf, chosen, taken))
        check_options_used(group, own)
        picks += group
    return picks


def _automatic(leaf: Leaf, bounded_box: str) -> str:
    if leaf.kind == "box" and leaf.is_bounded and not leaf.fixed.all():
        return bounded_box
    return _AUTO[leaf.kind]


def _options_of(name: str) -> tuple[str, ...]:
    return (*class_named(name)._OPTIONS, "validate", "seed")


def check_options(options: Mapping[str, Any]) -> None:
    """All that can be checked without a space."""
    known = sorted({option for name in _names.LEAF_CLASSES for option in _options_of(name)})
    for key, value in options.items():
        if key not in known:
            raise TypeError(_names.unknown("option", key, known))
        if key in ("temperature", "std_scale", "log_std_limit") and value is not None:
            check_positive(value, key)


def check_options_used(picks: list[Pick], options: Mapping[str, Any]) -> None:
    for key in options:
        if not any(key in p.options for p in picks):
            names = ", ".join(sorted({p.name for p in picks}))
            raise TypeError(f"The option {key!r} does not apply to the chosen classes: {names}.")


def is_pair(dist: Any) -> bool:
    """Whether `dist` has the form `(name, options)`."""
    return (
        isinstance(dist, (tuple, list))
        and len(dist) == 2
        and isinstance(dist[0], str)
        and isinstance(dist[1], Mapping)
    )


def _assign(space: Any, dist: Any, path: Path) -> list[tuple[Path, Any, str, Mapping[str, Any]]]:
    """Cut the space into the subtrees that `dist` names: path, space, name and options of each."""
    parts = _spaces.children(space)
    where = _spaces.describe(space, path)
    # For Tuple(x, Dict), a name followed by a mapping is a nest, not a name with options.
    is_nest = (
        isinstance(space, gym.spaces.Tuple)
        and len(space) == 2
        and isinstance(space[1], gym.spaces.Dict)
    )
    if dist is None or isinstance(dist, str) or (is_pair(dist) and not is_nest):
        name, own = dist if is_pair(dist) else (dist or "auto", {})
        name = _names.check_name(name)
        check_options(own)
        if name == "multi_action":
            if parts is None:
                raise ValueError(f"multi_action cannot serve {where}. It needs a Tuple or Dict.")
            name = "auto"
        return [(path, space, name, own)]
    if not isinstance(dist, (Mapping, tuple, list)):
        raise TypeError(f"dist must be a name or a nest of names, not {dist!r}.")
    if parts is None:
        raise ValueError(f"dist holds the nest {dist!r} for {where}, which needs a single name.")
    given = dict(dist) if isinstance(dist, Mapping) else dict(enumerate(dist))
    if extra := [key for key in given if key not in parts]:
        raise ValueError(f"dist names {extra}, but {where} has only the parts {list(parts)}.")
    return [
        row for key, part in parts.items() for row in _assign(part, given.get(key), (*path, key))
    ]


def bind(
    space: Any, picks: list[Pick], *, normalized: bool = False, pin: bool = True
) -> type[TFActionDistribution]:
    """The class for these picks. If `normalized`, it emits what `Leaf.normalized` describes."""
    is_nest = _spaces.children(space) is not None
    classes, seed = [], None
    for leaf, name, options in picks:
        base, leaf = class_named(name), leaf.normalized(pin=pin) if normalized else leaf
        if is_nest:  # the nest derives an independent seed for each leaf
            options = dict(options)
            seed = options.pop("seed", seed)
        classes.append(
            _subclass(base, options, _bound_leaf=leaf, _bound_width=base._width(leaf, options))
        )
    if not is_nest:
        return classes[0]
    widths = [cls._bound_width for cls in classes]
    _spaces.check_width(sum(widths), _spaces.describe(space, ()))
    arguments = {
        "child_distributions": classes,
        "input_lens": widths,
        "action_space": space,
        "seed": seed,
    }
    return _subclass(
        MultiActionDistribution, arguments, _bound_width=sum(widths), _bound_parts=classes
    )


def _subclass(base: Any, arguments: dict[str, Any], **attributes: Any) -> Any:
    def __init__(self: Any, inputs: Any, model: Any = None, **overrides: Any) -> None:
        base.__init__(self, inputs, model, **{**arguments, **overrides})

    return type(
        base.__name__, (base,), {"__init__": __init__, "__doc__": base.__doc__, **attributes}
    )


def leaf_classes(cls: Any) -> list[Any]:
    """The class of each leaf of a class made by `bind`."""
    return getattr(cls, "_bound_parts", [cls])


def check_names(dist: Any) -> None:
    """Catch a mistyped name in a nest while the space is still unknown."""
    if isinstance(dist, str):
        _names.check_name(dist)
    elif isinstance(dist, (Mapping, list, tuple)):
        for part in dist.values() if isinstance(dist, Mapping) else dist:
            check_names(part)
