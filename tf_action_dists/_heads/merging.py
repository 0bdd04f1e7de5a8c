"""Like leaves of a nest as one distribution, so that its ops are built and run once for all."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._families import Family
from .._numerics.shapes import dims
from .leaf import LeafDistribution

Members = tuple[tuple[int, ...], ...]  # the places of each group's leaves
Make = Callable[[int, tf.Tensor], Any]  # the distribution of the leaf at a place, for some inputs


def can_merge(family: type) -> bool:
    """A user's family may tell rows apart, and an estimate for a group is not its leaves' sum."""
    return (
        issubclass(family, Family)
        and family.__module__.startswith("tf_action_dists._families.")
        and family.entropy is not Family.entropy
    )


def members_by(keys: Iterable[Hashable | None]) -> Members:
    """Leaves with equal keys share a group. A leaf whose key is None is alone."""
    groups: dict[Hashable, list[int]] = {}
    for place, key in enumerate(keys):
        groups.setdefault((place, None) if key is None else (None, key), []).append(place)
    return tuple(map(tuple, groups.values()))


class Group:
    """`whole` has the leaves along a new first axis, unless there is only one."""

    def __init__(self, places: tuple[int, ...], pieces: Sequence[tf.Tensor], make: Make) -> None:
        self.places, self._pieces, self._maker = places, [pieces[i] for i in places], make
        self.is_single = len(places) == 1
        self.whole = make(places[0], self._pieces[0] if self.is_single else tf.stack(self._pieces))
        if not self.is_single:
            self.whole._draw_for_many()

    def apart(self, x: tf.Tensor) -> list[tf.Tensor]:
        return [x] if self.is_single else tf.unstack(x, len(self.places))

    def total(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.is_single else tf.reduce_sum(x, 0)

    @functools.cached_property
    def draws(self) -> list[tf.Tensor]:
        return self.whole._once(self._draws) if not self.is_single else self._draws()

    def _draws(self) -> list[tf.Tensor]:
        return self.apart(self.whole.sample())

    def joined(self, actions: Sequence[Any]) -> Any:
        """The action of `whole`, or None unless each leaf's has just a row for each of its own."""
        if self.is_single:
            return actions[0]
        if "draws" in vars(self):
            are_own = [x is own for x, own in zip(actions, self.draws, strict=True)]
            if all(are_own):
                return self.whole.sample()
            if any(are_own):  # a leaf may have a better score for its own draw
                return None
        if not all(isinstance(x, (tf.Tensor, np.ndarray)) for x in actions):
            return None
        forms = [(tf.as_dtype(x.dtype), tf.TensorShape(x.shape)) for x in actions]
        if any(shape.rank is None for _, shape in forms):
            return None
        leaf, lead = self.whole._leaf, dims(self._pieces[0])[:-1]
        dtype, shape = forms[0][0], forms[0][1].as_list()
        fits = shape in ([*lead, *leaf.shape], [*lead, leaf.size])
        is_alike = all(kind == dtype and own.as_list() == shape for kind, own in forms)
        return tf.stack(actions) if fits and is_alike else None

    def children(self) -> list[Any]:
        """A distribution for each leaf, with its share of the group's draw."""
        if self.is_single:
            return [self.whole]
        with _beside(self._pieces[0]):
            children: list[LeafDistribution] = list(map(self._maker, self.places, self._pieces))
            for i, child in enumerate(children):
                child._share_draw(self, i)
        return children


def _beside(x: tf.Tensor) -> contextlib.AbstractContextManager[object]:
    """Where `x` was made, though a `tf.cond` branch or a later trace is being built."""
    stack = contextlib.ExitStack()
    if tf.is_symbolic_tensor(x):
        stack.enter_context(x.graph.as_default())
        stack.enter_context(x.graph.control_dependencies(None))
    elif not tf.executing_eagerly():
        stack.enter_context(tf.init_scope())
    return stack


class Groups:
    def __init__(self, members: Members, pieces: Sequence[tf.Tensor], make: Make) -> None:
        self.members, self._count = members, len(pieces)
        self.each = [Group(places, pieces, make) for places in members]

    def by_leaf(self, values: Callable[[Group], Iterable[Any]]) -> list[Any]:
        """From a list for each group to one in the order of the leaves."""
        found = [None] * self._count
        for group in self.each:
            for place, value in zip(group.places, values(group), strict=True):
                found[place] = value
        return found
