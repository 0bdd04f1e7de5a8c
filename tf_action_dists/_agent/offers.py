"""Put what an env offers by name into its observations: a mask, bounds or a total.

The name is that of a key in a Dict observation, or else in the info, or else of a method.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._heads import limits
from .._heads.rules import Leaves
from .._spaces import INNER, Leaf, holds, one_of
from .._types import Array, Nest, Space, Tree
from .mask import as_space, nest_of

Convert = Callable[[Nest], Tree]  # It takes what the env gave, or None at an episode's end.


@dataclasses.dataclass(frozen=True)
class Offer:
    name: str
    what: ClassVar[str]  # It is also the keyword under which a loaded policy takes it.

    def space_of(self, first: Nest, acted: Space) -> Space:
        raise NotImplementedError

    def converter(self, space: Space, acted: Space) -> Convert:
        raise NotImplementedError


class Mask(Offer):
    what = "mask"

    def space_of(self, first: Any, acted: Space) -> Space:
        if isinstance(first, Mapping):
            return gym.spaces.Dict({key: self.space_of(x, acted) for key, x in first.items()})
        if isinstance(first, (tuple, list)) and not all(map(np.isscalar, first)):
            is_table = isinstance(first, list) and len(set(map(np.shape, first))) == 1
            if not is_table:
                return gym.spaces.Tuple(self.space_of(x, acted) for x in first)
        return gym.spaces.Box(0, 1, np.shape(first))

    def converter(self, space: Space, acted: Space) -> Convert:
        return lambda mask: _as_mask(space, mask)


def _as_mask(space: Space, mask: Any) -> Tree:
    """None allows everything."""
    if (parts := _spaces.children(space)) is not None:
        found = {k: _as_mask(v, None if mask is None else mask[k]) for k, v in parts.items()}
        return found if isinstance(space, gym.spaces.Dict) else tuple(found.values())
    if mask is None:
        return np.ones(space.shape or (), space.dtype)
    if np.shape(mask) != space.shape:
        raise ValueError(f"The mask has shape {np.shape(mask)}, but it must be {space.shape}.")
    return (np.asarray(mask) > 0).astype(space.dtype)


class Bounds(Offer):
    """From the info or a method, each leaf's become one array, in a Dict for a nest."""

    what = "bounds"

    def space_of(self, first: Nest, acted: Space) -> Space:
        leaves = Leaves(one_of.as_tuples(acted))
        named = limits.by_leaf(f"The value of {self.name!r}", leaves, first)
        if not (each := [leaves.each[place] for place, _ in named]):
            raise ValueError(f"The bounds {self.name!r} name no leaf at the first reset.")
        boxes = (gym.spaces.Box(-np.inf, np.inf, (2, *leaf.shape)) for leaf in each)
        paths = (tuple(map(str, leaf.path)) for leaf in each)
        return as_space(nest_of(dict(zip(paths, boxes, strict=True))))

    def converter(self, space: Space, acted: Space) -> Convert:
        leaves, said = Leaves(one_of.as_tuples(acted)), f"The value of {self.name!r}"
        parts = [part for _, part in _spaces.walk(space)]
        numbers = dict(limits.by_leaf(said, leaves, _spaces.pack(space, range(len(parts)))))
        is_one_array = not leaves.each[0].path and isinstance(space, gym.spaces.Box)

        def convert(bounds: Nest) -> Tree:
            if bounds is None:  # Nothing acts on a last observation, but a critic may read it.
                own = {leaves.each[place].path: _finite(leaves.each[place]) for place in numbers}
                bounds = nest_of(own)
            if is_one_array:
                return _fitted(_ends(leaves.each[0], bounds), space)
            given, found = dict(limits.by_leaf(said, leaves, bounds)), dict[object, np.ndarray]()
            for place in given.keys() - numbers.keys():
                raise ValueError(f"{said} has bounds for {leaves.each[place]}, unlike the first.")
            for place, at in numbers.items():
                ends = _ends(leaves.each[place], given.get(place))
                found |= dict(zip(at, ends, strict=True)) if type(at) is tuple else {at: ends}
            return _spaces.pack(space, (_fitted(found[i], x) for i, x in enumerate(parts)))

        return convert


def _ends(leaf: Leaf, value: Nest) -> np.ndarray:
    """Give `[2, *shape]`. None stands for the space's own bounds."""
    found = np.empty((2, *leaf.space.shape), np.float32)
    try:
        found[0], found[1] = value  # type: ignore[misc, str-unpack]
    except (TypeError, ValueError):  # The general way is too slow for every step, and says why.
        ends = (leaf.low, leaf.high) if value is None else limits.ends_of(leaf, value)
        if np.size(ends[0]) != leaf.size:
            raise ValueError(f"The bounds of {leaf} have too many axes: {value!r}.") from None
        return np.array(ends, np.float32).reshape(found.shape)
    return found


def _finite(leaf: Leaf) -> np.ndarray:
    ends = np.array([leaf.low, leaf.high])
    return np.where(np.isfinite(ends), ends, leaf.blank).reshape(2, *leaf.shape)


def _fitted(x: np.ndarray, space: Space) -> np.ndarray:
    """An observation may have room for only one low and one high, which all elements share."""
    if x.shape == (shape := space.shape or ()):
        return x
    if x.size != math.prod(shape):
        x = x.reshape(math.prod(shape), -1)
        if (x != x[:, :1]).any():
            raise ValueError(f"These bounds differ by element, but are observed as {space}.")
        x = x[:, 0]
    return x.reshape(shape)


class Total(Offer):
    what = "total"

    def space_of(self, first: Nest, acted: Space) -> Space:
        return gym.spaces.Box(-np.inf, np.inf, (1,))

    def converter(self, space: Space, acted: Space) -> Convert:
        def convert(total: Array) -> Tree:
            if np.size(total) != 1:
                raise ValueError(f"The total {self.name!r} must be one number, not {total!r}.")
            return np.float32(total or 0).reshape(space.shape or ())

        return convert


def named(mask: object, bounds: str | None, totals: Sequence[str] = ()) -> list[Offer]:
    """The mask comes last, since a recording keeps it apart from the rest."""
    found = [*([Bounds(bounds)] if bounds else []), *map(Total, totals)]
    return [*found, *([Mask(str(mask))] if mask else [])]


def beside(observed: Space, name: str, space: Space, others: Sequence[Offer]) -> gym.spaces.Dict:
    """A Dict that holds another offer gets one more key. Any other space is wrapped in a Dict."""
    if name == INNER:
        raise ValueError(f"{INNER!r} is the observation's own key, and can name nothing beside it.")
    if isinstance(observed, gym.spaces.Dict) and any(holds(observed, x.name) for x in others):
        return gym.spaces.Dict([*observed.spaces.items(), (name, space)])
    return gym.spaces.Dict({name: space, INNER: observed})


class Addition:
    """It adds an offer to the observations of one space."""

    def __init__(
        self, offer: Offer, others: Sequence[Offer], observed: Space, acted: Space, first: Nest
    ) -> None:
        own, self._offer = offer.space_of(first, acted), offer
        self.space = beside(observed, offer.name, own, others)
        self._wraps = self.space.spaces.get(INNER) is observed
        self._convert = offer.converter(own, acted)

    def __call__(self, obs: Any, value: Nest, *, is_last: bool) -> dict[str, Tree]:
        name, what = self._offer.name, self._offer.what
        if value is None and not is_last:
            raise ValueError(f"The env gave the {what} {name!r} at first, but has now left it out.")
        return {name: self._convert(value), **({INNER: obs} if self._wraps else obs)}

    def undo(self, obs: Any) -> Tree:
        return obs[INNER] if self._wraps else {k: obs[k] for k in obs if k != self._offer.name}


def method_of(env: gym.Env, name: str) -> Callable[[], Tree] | None:
    """It may be that of any wrapper, and may be a property. It takes no argument."""
    if not env.has_wrapper_attr(name):
        return None
    try:
        if callable(found := env.get_wrapper_attr(name)):
            inspect.signature(found).bind()
    except TypeError:  # Taxi's takes a state.
        return None
    return lambda: found() if callable(found := env.get_wrapper_attr(name)) else found


class Observing(gym.Wrapper):
    """An env with one agent, which observes an offer that it makes in its info or by a method."""

    def __init__(self, env: gym.Env, offer: Offer, others: Sequence[Offer], info: Any) -> None:
        super().__init__(env)
        self._name = name = offer.name
        self._method = None if name in info else method_of(env, name)
        first = self._method() if self._method else info[name]
        self.addition = Addition(offer, others, env.observation_space, env.action_space, first)
        self.observation_space = self.addition.space

    def reset(self, **kwargs: Any) -> tuple[Tree, Any]:
        obs, info = self.env.reset(**kwargs)
        value = self._method() if self._method else info.get(self._name)
        return self.addition(obs, value, is_last=False), info

    def step(self, action: Tree) -> tuple[Tree, Any, bool, bool, Any]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # Other libraries never ask for the mask of a game that is over, so a method may fail then.
        value = self._method() if self._method and not terminated else info.get(self._name)
        obs = self.addition(obs, value, is_last=terminated or truncated)
        return obs, reward, terminated, truncated, info


class Joiner:
    """It gives what a policy observes in `space`, from the env's own observation and its offers."""

    def __init__(self, space: Space, acted: Space, offers: Sequence[Offer]) -> None:
        self._parts = parts = _spaces.children(space) or {}
        self._converters = {offer: offer.converter(parts[offer.name], acted) for offer in offers}
        self._names = {offer.name for offer in offers}
        self._inner = set(_spaces.children(parts.get(INNER)) or ())

    def _whole(self, obs: Tree) -> dict[str, Tree]:
        parts, names = self._parts, self._names
        if isinstance(obs, Mapping) and parts.keys() == {*obs, *names}:
            is_inner = names.isdisjoint(obs) and self._inner and obs.keys() == self._inner
            if not is_inner:
                return dict(obs)
        if parts.keys() != {*names, INNER}:
            raise ValueError(f"The observation must be a dict with the keys {list(parts)}.")
        return {INNER: obs}

    def __call__(self, obs: Tree, given: Mapping[str, Nest], *, any_size: bool = False) -> Tree:
        """`given` goes by the offers' names. With `any_size`, a resizing player reads them."""
        if not self._names:
            return obs
        whole = self._whole(obs)
        for offer, convert in self._converters.items():
            if (value := given.get(offer.name)) is not None:
                whole[offer.name] = value if any_size and offer.what != "total" else convert(value)
            elif offer.name not in whole:
                raise ValueError(
                    f"This policy was trained with the {offer.what} {offer.name!r}, and the "
                    f"observation lacks it. Pass it as {offer.what}= to a loaded policy, or in "
                    "info= to compute_single_action."
                )
        return whole
