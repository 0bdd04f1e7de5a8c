"""The parts of an observation that hold rows, and their columns once it is encoded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import gymnasium as gym
import numpy as np

from .. import _names, _spaces
from .._spaces import INNER, arrays
from .._types import Array, Path, Space
from .encoding import Part, Repeated

MOST_ROWS, MOST_EDGES = 2**14, 2**20
NODES, EDGES, LINKS = "nodes", "edges", "edge_links"  # A GraphInstance has these fields.


def _nodes(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    yield path, space
    for key, part in (_spaces.children(space) or {}).items():
        yield from _nodes(part, (*path, key))


def find(space: Space, key: str) -> tuple[Path, Space] | None:
    """A mask from the info moves the env's own parts under `INNER`, and they keep their keys."""
    known = {_spaces.path_name(path): (path, part) for path, part in _nodes(space)}
    whole = known[""] if key == INNER else None
    return known.get(key) or known.get(f"{INNER}/{key}") or whole


def locate(space: Space, key: str, user: str) -> tuple[Path, Space]:
    if found := find(space, key):
        return found
    known = [_spaces.path_name(path) for path, _ in _nodes(space) if path]
    has = f"has the parts {known}" if known else f"has no parts. Name all of it as {INNER!r}"
    raise ValueError(
        f"{user} needs the rows {key!r}, but the observation {has}.{_names.hint(key, known)}"
    )


def is_table(space: Space, key: str) -> bool:
    """A key that ends in `EDGES` may instead be a graph's, and then names no rows of its own."""
    name, _, last = key.rpartition("/")
    owner = find(space, name or INNER) if last == EDGES else None
    return not (owner and (isinstance(owner[1], gym.spaces.Graph) or is_graph(owner[1])))


def is_graph(space: Space) -> bool:
    """Whether it is the Dict that stands for a Graph."""
    parts = _spaces.children(space) or {}
    return {NODES, LINKS} <= set(parts) and _spaces.is_repeated(parts[LINKS])


def by_paths(space: Space, max_rows: Mapping[str, int]) -> dict[Path, int]:
    found = {}
    for key, count in max_rows.items():
        is_edges = not is_table(space, key)
        path, _ = locate(space, key.rpartition("/")[0] or INNER if is_edges else key, "max_rows")
        found[(*path, EDGES) if is_edges else path] = count
    return found


def default_edges(nodes: int) -> int:
    """That is every pair of up to 32 nodes, and 16 edges for each of many."""
    return max(min(nodes * nodes, 1024), 16 * nodes)


def padded(
    whole: Space, most: Mapping[Path, int], repeated: Callable[[Space, int], Space]
) -> Space:
    """Put RLlib's `Repeated` in place of these Sequences, and a Dict of them for these Graphs."""

    def convert(path: Path, space: Space) -> Space:
        if path not in most or not isinstance(space, (gym.spaces.Sequence, gym.spaces.Graph)):
            return space
        check_count(most[path], path)
        if isinstance(space, gym.spaces.Sequence):
            return repeated(space.feature_space, most[path])
        edges = checked_edges(most.get((*path, EDGES), default_edges(most[path])))
        parts = {NODES: repeated(space.node_space, most[path])}
        parts[LINKS] = repeated(gym.spaces.Box(0, MOST_ROWS, (2,), np.int64), edges)
        if space.edge_space is not None:
            parts[EDGES] = repeated(space.edge_space, edges)
        return gym.spaces.Dict(list(parts.items()))

    return _spaces.map_leaves(convert, whole)


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of like features.

    Attributes:
        parts: the leaves of the observation that hold them.
        columns: `[rows, features]`, where each lies in an encoded observation.
        count: the column that says how many rows are present, unless all are.
    """

    parts: tuple[Part, ...]
    columns: np.ndarray
    count: int | None = None

    def __len__(self) -> int:
        return len(self.columns)

    def present(self, x: Array) -> Array:
        """Give `[batch, rows]` for encoded observations, as NumPy arrays or tensors."""
        if self.count is None:
            return np.ones((1, len(self)), bool)
        return x[:, self.count : self.count + 1] > arrays.constant(0.5, x) + np.arange(
            len(self), dtype=arrays.dtype_of(x)
        )


def table_of(parts: Mapping[Part, int], user: str) -> Table:
    """Join leaves with as many rows each, given their first columns."""
    each, count = list[np.ndarray](), None
    for part, start in parts.items():
        if isinstance(part, Repeated):
            count, rows, first = start, part.most, start + 1
        else:
            rows, first = (part.shape or (0,))[0], start
        if not rows or (each and rows != len(each[0])):
            has = f"{rows}, not {len(each[0])}" if rows else "none"
            raise ValueError(
                f"{user} needs rows, but {part} has {has}. Name a Box with an axis for them, a "
                "Sequence, a Repeated or a Graph."
            )
        each.append(np.arange(first, start + part.width, dtype=np.int32).reshape(rows, -1))
    return Table(tuple(parts), np.hstack(each), count)


@dataclasses.dataclass(frozen=True)
class Rows:
    """What a key names. A graph's rows are its nodes."""

    path: Path
    nodes: Table
    links: Table | None = None
    edges: Table | None = None

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.nodes, self.links, self.edges) if table]


def rows_at(path: Path, space: Space, starts: Mapping[Part, int], user: str) -> Rows:
    def table(*below: str) -> Table | None:
        own = {p: at for p, at in starts.items() if p.path[: len(path + below)] == path + below}
        return table_of(own, user) if own else None

    nodes, *rest = map(table, (NODES, LINKS, EDGES)) if is_graph(space) else [table()]
    if nodes is None:
        raise ValueError(f"{user} needs rows, but {_spaces.describe(space, path)} is empty.")
    check_count(len(nodes), path)
    return Rows(path, nodes, *rest)


def checked_edges(count: int) -> int:
    if count > MOST_EDGES:
        raise ValueError(f"A graph has {count:,} edges, over the limit of {MOST_EDGES:,}.")
    return count


def check_count(rows: int, path: Path) -> None:
    if rows > MOST_ROWS:
        name = _spaces.path_name(path) or INNER
        raise ValueError(f"{name!r} has {rows:,} rows, over the limit of {MOST_ROWS:,}.")
