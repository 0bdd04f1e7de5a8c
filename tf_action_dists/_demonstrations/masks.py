"""Match a nest of recorded masks to the action space by key, and lay it out flat."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from .. import _names, _spaces
from .._action_tuple import ActionSpec
from .._spaces import one_of
from .._types import Space
from .tables import Named, arrays_in


class _Unfit(ValueError):
    """The mask has no flat form. That of a slate, or of a dependent leaf, has another size."""


def mask_size(space: Space) -> int:
    return sum(sum(_spaces.leaf(part).branches) for _, part in _spaces.walk(space))


def _pieces(space: Space, named: Named, rows: int, is_observed: bool) -> Iterator[np.ndarray]:
    (name, value), size, parts = named, mask_size(space), _spaces.children(space)
    if not isinstance(value, Mapping):
        pieces = [value]
    elif parts is None:  # Gymnasium gives a MultiDiscrete a tuple of masks, one for each element.
        pieces = list(_in_order(named))
    else:
        given = {str(key): x for key, x in value.items()}
        for key in sorted(given.keys() - map(str, parts)):
            raise ValueError(f"in {name!r}: {_names.unknown('action', key, map(str, parts))}"[:-1])
        for key, part in parts.items():
            if mask_size(part) and str(key) in given:
                yield from _pieces(part, Named(f"{name}/{key}", given[str(key)]), rows, is_observed)
            elif mask_size(part) and is_observed:
                raise _Unfit
            else:
                yield np.ones((rows, mask_size(part)), bool)
        return
    if (found := sum(math.prod(x.shape[1:]) for x in pieces)) != size:
        raise _Unfit(f"{name!r} has {found} entries, but the actions take {size}")
    yield from (x.reshape(rows, -1) > 0 for x in pieces)


def _in_order(named: Named) -> Iterator[np.ndarray]:
    if not isinstance(named.value, Mapping):
        yield named.value
        return
    given = {str(key): x for key, x in named.value.items()}
    if given.keys() != set(map(str, range(len(given)))):
        raise ValueError(f"{named.name!r} has the parts {list(given)}, which the actions lack")
    for i in range(len(given)):
        yield from _in_order(Named(f"{named.name}/{i}", given[str(i)]))


def flat_mask(spec: ActionSpec, masks: Named, *, is_observed: bool) -> np.ndarray | None:
    """`[rows, entries]` over the discrete branches, where true is allowed.

    It is None for a mask with no flat form that the observation holds, as a policy reads it there.
    """
    rows = next((len(x) for _, x in arrays_in(masks)), 0)
    try:
        return np.hstack(list(_pieces(one_of.as_tuples(spec.to_space()), masks, rows, is_observed)))
    except _Unfit:
        if not is_observed:
            raise
        return None
