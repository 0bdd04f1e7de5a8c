"""`tf-action-dists inspect`."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium as gym

from .._demonstrations.arrays import ArrayProvider
from .._demonstrations.local import notes_of
from .._demonstrations.reading import Reading
from .._demonstrations.recording import Recording
from .._demonstrations.sources import as_provider
from .._demonstrations.spec import Spaces, check_fit, provenance
from .._demonstrations.trajectory import breaks_mask
from .._types import Options, Space
from ..demonstrations import DemonstrationProvider, LocalDemonstrationProvider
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
        provider = as_provider(args.path, spaces, args.mask, limits, Reading.of(vars(args)))
    for warning in caught:
        print(f"warning: {shown(warning.message)}", file=sys.stderr)
    if isinstance(provider, LocalDemonstrationProvider):
        check_fit(spec := provider.get_behavior_spec(), *spaces, args.path, args.env)
        if args.mask and args.mask != (key := provenance(spec).mask_key) and key:
            raise ValueError(f"{args.path} observes its mask as {key!r}, not {args.mask!r}.")
    return provider


def _observing(env: gym.Env, offers: Sequence[Offer]) -> Space:
    from .._rllib.env_offers import observing

    return observing(env, offers, masks=False).observation_space


def _origin(provider: DemonstrationProvider) -> list[tuple[str, str]]:
    if isinstance(provider, ArrayProvider):
        taken = [f"{name}: {', '.join(dict.fromkeys(x))}" for name, x in provider.columns.items()]
        rows = [("Source", provider.title), *(("Columns" * (x == taken[0]), x) for x in taken)]
        rows.append(("Not used", ", ".join(provider.unused)))
        return [(label, shown(text)) for label, text in rows if text]
    assert isinstance(provider, LocalDemonstrationProvider)
    return [
        ("File", f"{shown(file)} ({notes.basis} alignment: {provider.alignments[file]})")
        for file, notes in notes_of(provider).items()
    ]


def run(args: argparse.Namespace) -> int:
    provider = load(args)
    spec, recording = provider.get_behavior_spec(), Recording.of(provider, with_obs=False)
    c, actions, episodes = recording.steps, spec.action_spec, recording.ends
    returns, done, truncated = recording.returns(), c.done.sum(), c.interrupted.sum()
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
            if recording.has_rewards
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
        print(f"{label and label + ':':14}{text}")
    return 0
