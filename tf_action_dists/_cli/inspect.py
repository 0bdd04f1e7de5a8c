"""`tf-action-dists inspect`."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from .._action_tuple import ActionSpec
from .._demonstrations.arrays import ArrayProvider, Spaces
from .._demonstrations.local import notes_of
from .._demonstrations.sources import as_provider
from .._demonstrations.spec import observation_leaves, provenance
from .._demonstrations.trajectory import breaks_mask, join
from .._spaces import INNER, children, holds
from .._types import Options, Space
from ..demonstrations import (
    BehaviorSpec,
    DemonstrationProvider,
    DemonstrationTrajectory,
    LocalDemonstrationProvider,
)
from . import envs
from .text import shown

if TYPE_CHECKING:
    from .._agent.offers import Offer


def load(
    args: argparse.Namespace, env_config: Options | None = None, offers: Sequence[Offer] = ()
) -> DemonstrationProvider:
    """The env's bounds and totals among `offers` are read as parts of the observations."""
    spaces: Spaces = None, None
    limits = [offer.name for offer in offers if offer.what != "mask"]
    if args.env:
        with envs.make(args.env, args.wrappers, **env_config or {}) as env:
            spaces = _observing(env, offers) if limits else env.observation_space, env.action_space
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)
        provider = as_provider(
            args.path,
            spaces,
            args.mask,
            limits=limits,
            alignment=args.alignment,
            salvage=args.salvage,
        )
    for warning in caught:
        print(f"warning: {shown(warning.message)}", file=sys.stderr)
    if isinstance(provider, LocalDemonstrationProvider):
        _check_recording(args, provider.get_behavior_spec(), *spaces)
    return provider


def _observing(env: gym.Env, offers: Sequence[Offer]) -> Space:
    from .._rllib.env_offers import observing

    return observing(env, offers, masks=False).observation_space


def _is_flat(space: Space) -> bool:
    """Rows that vary are checked once a policy has padded them."""
    return all(part.shape is not None for part, _ in observation_leaves(space))


def _check_recording(
    args: argparse.Namespace, spec: BehaviorSpec, observed: Space | None, acted: Space | None
) -> None:
    """A .demo file has spaces of its own, which arrays take from the env."""
    if observed is not None and acted is not None and _is_flat(observed):
        recorded = spec.observation_space
        if not holds(observed, INNER):  # The recorder may have put limits beside the env's own.
            recorded = (children(recorded) or {}).get(INNER, recorded)
        ours = spec.action_spec, gym.spaces.flatdim(recorded)
        if ours != (ActionSpec.from_space(acted), gym.spaces.flatdim(observed)):
            raise ValueError(
                f"{args.path} has {ours[1]} observed values and actions in {spec.action_space}, "
                f"but {args.env} has {gym.spaces.flatdim(observed)} and {acted}."
            )
    if args.mask and args.mask != (key := provenance(spec).mask_key) and key:
        raise ValueError(f"{args.path} observes its mask as {key!r}, not {args.mask!r}.")


def returns_of(episodes: Sequence[DemonstrationTrajectory]) -> np.ndarray:
    return np.array(
        [join([episode], with_obs=False).reward.sum(dtype=float) for episode in episodes]
    )


def _origin(provider: DemonstrationProvider) -> list[tuple[str, str]]:
    if isinstance(provider, ArrayProvider):
        rows = [("Source", shown(provider.title)), ("Not used", shown(", ".join(provider.unused)))]
        return [row for row in rows if row[1]]
    assert isinstance(provider, LocalDemonstrationProvider)
    return [
        ("File", f"{shown(file)} ({notes.basis} alignment: {provider.alignments[file]})")
        for file, notes in notes_of(provider).items()
    ]


def run(args: argparse.Namespace) -> int:
    provider = load(args)
    spec, episodes = provider.get_behavior_spec(), provider.pop_trajectories()
    c, actions = join(episodes, with_obs=False), spec.action_spec
    returns, done, truncated = returns_of(episodes), c.done.sum(), c.interrupted.sum()
    guess = " (guessed from the data; --env gives the real one)" * getattr(
        provider, "is_guessed", 0
    )
    rows = _origin(provider)
    rows += [
        ("Observations", ", ".join(map(str, spec.observation_shapes)) or "none"),
        ("Actions", f"{actions.continuous_size} continuous, branches {actions.discrete_branches}"),
        ("Action space", f"{spec.action_space}{guess}"),
        ("Steps", str(len(c.reward))),
        (
            "Episodes",
            f"{len(episodes)}: {done - truncated} terminated, {truncated} truncated, "
            f"{len(episodes) - done} unfinished",
        ),
        (
            "Returns",
            f"mean {returns.mean():.4g}, min {returns.min():.4g}, max {returns.max():.4g}, sum "
            f"{returns.sum():.6g}"
            if getattr(provider, "has_rewards", True)
            else "not recorded",
        ),
        (
            "Masks",
            f"{(~c.mask).any(1).sum()} steps forbid something; "
            f"{breaks_mask(c, actions).sum()} take a forbidden action",
        ),
    ]
    files = notes_of(provider) if isinstance(provider, LocalDemonstrationProvider) else {}
    if early := sum(notes.early_reward for notes in files.values()):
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
