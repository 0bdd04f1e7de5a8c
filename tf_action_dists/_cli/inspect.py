"""`tf-action-dists inspect`."""

from __future__ import annotations

import argparse
import sys
import warnings

import numpy as np

from ..demonstrations import LocalDemonstrationProvider
from ..demonstrations._local import notes_of
from ..demonstrations._trajectory import breaks_mask, join
from .text import shown


def load(args: argparse.Namespace) -> LocalDemonstrationProvider:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        provider = LocalDemonstrationProvider(
            args.path, alignment=args.alignment, salvage=args.salvage
        )
    for warning in caught:
        print(f"warning: {shown(warning.message)}", file=sys.stderr)
    return provider


def run(args: argparse.Namespace) -> int:
    provider = load(args)
    spec, episodes = provider.get_behavior_spec(), provider.pop_trajectories()
    c, actions = join(episodes), spec.action_spec
    ends = np.cumsum([len(episode) for episode in episodes])
    returns = np.array([rewards.sum(dtype=float) for rewards in np.split(c.reward, ends[:-1])])
    done, truncated = c.done.sum(), c.interrupted.sum()
    rows = [
        ("File", f"{shown(file)} ({notes.basis} alignment: {provider.alignments[file]})")
        for file, notes in notes_of(provider).items()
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
            f"{breaks_mask(c, actions).sum()} take a forbidden action",
        ),
    ]
    if early := sum(notes.early_reward for notes in notes_of(provider).values()):
        rows.insert(
            -1,
            (
                "Not counted",
                f"a reward of {early:.6g} on episodes' first records, which no action earned. "
                f"Unity's header counts it, for a sum of {returns.sum() + early:.6g}",
            ),
        )
    for label, text in rows:
        print(f"{label + ':':14}{text}")
    return 0
