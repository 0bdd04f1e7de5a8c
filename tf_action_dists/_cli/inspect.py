"""`tf-action-dists inspect`."""

from __future__ import annotations

import argparse
import sys
import warnings

import numpy as np

from ..demonstrations import LocalDemonstrationProvider
from ..demonstrations._trajectory import Columns, join


def load(args: argparse.Namespace) -> LocalDemonstrationProvider:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        provider = LocalDemonstrationProvider(
            args.path, alignment=args.alignment, salvage=args.salvage
        )
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    return provider


def broken_steps(c: Columns, branches: tuple[int, ...]) -> int:
    """How many steps take an action that their own mask forbids."""
    first = np.cumsum((0, *branches), dtype=int)[:-1]
    return int((~np.take_along_axis(c.mask, c.discrete + first, 1)).any(1).sum())


def run(args: argparse.Namespace) -> int:
    provider = load(args)
    spec, episodes = provider.get_behavior_spec(), provider.pop_trajectories()
    c, actions = join(episodes), spec.action_spec
    returns = np.array([e._columns.reward.sum(dtype=float) for e in episodes])
    done, truncated = c.done.sum(), c.interrupted.sum()
    how = "detected" if args.alignment == "auto" else "chosen"
    rows = [
        ("File", f"{file} ({how} alignment: {name})") for file, name in provider.alignments.items()
    ]
    rows += [
        ("Observations", ", ".join(map(str, spec.observation_shapes)) or "none"),
        ("Actions", f"{actions.continuous_size} continuous, branches {actions.discrete_branches}"),
        ("Action space", str(spec.action_space)),
        ("Steps", str(len(c.reward))),
        (
            "Episodes",
            f"{len(episodes)}: {done - truncated} terminated, {truncated} truncated, "
            f"{len(episodes) - done} unfinished",
        ),
        (
            "Returns",
            f"mean {returns.mean():.4g}, min {returns.min():.4g}, max {returns.max():.4g}, sum "
            f"{returns.sum():.6g}",
        ),
        (
            "Masks",
            f"{(~c.mask).any(1).sum()} steps forbid something; "
            f"{broken_steps(c, actions.discrete_branches)} take a forbidden action",
        ),
    ]
    for label, text in rows:
        print(f"{label + ':':14}{text}")
    return 0
