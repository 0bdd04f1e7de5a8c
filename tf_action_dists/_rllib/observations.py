"""Choose how a policy encodes and filters its observations, and the space that RLlib is shown."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from ray.rllib.models.preprocessors import ATARI_OBS_SHAPE, GenericPixelPreprocessor
from ray.rllib.utils.spaces.repeated import Repeated

from .._agent import (
    Candidates,
    Encoding,
    Filter,
    LimitReader,
    MaskReader,
    encoding,
    images,
    limits,
    rows,
)
from .._heads.rules import Leaves
from .._spaces import holds
from .candidates.encoder import check_attended
from .candidates.spaces import padded
from .config.settings import BOUNDED, ParsedConfig
from .observation_spaces import original
from .types import ActionHead, Path, Space


def space_for(config: ParsedConfig, observed: Space, acted: Space) -> Space:
    """Give the checked space that a policy works on.

    The config is left with the rows and the bounds that this policy observes.
    """
    if hasattr(observed, "original_space"):  # RLlib has flattened a space that came this way.
        space_for(config, original(observed), acted)
        return observed
    if len(config["policies"]) > 1:
        config.settings = config.settings.for_observed(observed)
    observed = padded(config.settings, observed, acted, is_strict=len(config["policies"]) == 1)
    encoding.check_space(observed)
    if key := _bounds_key(config, observed):
        found = limits.bounds_in(observed, leaves := Leaves(acted), key)
        config[BOUNDED] = [leaves.each[place].name for place in found]
    return observed


def _bounds_key(config: ParsedConfig, observed: Space) -> str | None:
    """With several policies, bounds that one does not observe are another's."""
    key = config.settings.action_bounds
    return key if len(config["policies"]) == 1 or holds(observed, key) else None


def limits_for(
    config: ParsedConfig, obs_space: Space, head: ActionHead | None
) -> LimitReader | None:
    if not (head and head.checks):
        return None
    space, mask = original(obs_space), mask_reader(config, obs_space, head)
    encoded, key = _encoding(config, space, flattens=True, head=head), _bounds_key(config, space)
    found = LimitReader(encoded, head, mask.key if mask else None, key)
    if found.reads and (config["_disable_preprocessor_api"] or config["preprocessor_pref"] is None):
        raise ValueError(
            "Bounds, totals and an allocation's mask need RLlib's preprocessors, which are off."
        )
    return found


def candidates_for(config: ParsedConfig, obs_space: Space, head: ActionHead) -> Candidates | None:
    if not any(part.over for part in head.parts):
        return None
    settings, mask = config.settings, mask_reader(config, obs_space, head)
    others = [key for key in settings.max_rows if rows.is_table(original(obs_space), key)]
    encoded = _encoding(config, original(obs_space), flattens=True, head=head)
    encoded.shape = (encoded.width,)
    limited = limits_for(config, obs_space, head)
    found = Candidates(encoded, head, mask.key if mask else None, others, limited)
    fixed = list(map(found.fixed_actions, found.leaves))
    if settings.fixed_actions not in (0, *fixed):
        raise ValueError(
            f"fixed_actions={settings.fixed_actions}, but {found.leaves[0].rule} has {fixed[0]} "
            "values after its rows."
        )
    for key, count in found.sizes.items() if settings.row_attention else ():
        check_attended(key, count)
    return found


def mask_reader(config: ParsedConfig, space: Space | None, head: ActionHead) -> MaskReader | None:
    key, is_maskable = config.settings.action_mask, any(head.mask_sizes.values())
    if len(config["policies"]) > 1 and not any(part.leaf.is_discrete for part in head.parts):
        is_maskable &= key in getattr(original(space), "spaces", ())  # It may be another policy's.
    is_used = key and is_maskable and space is not None
    return MaskReader(key, original(space), head) if is_used else None


def encoding_for(
    config: ParsedConfig, obs_space: Space, head: ActionHead | None = None
) -> Encoding:
    """`obs_space` is what RLlib gives a policy. It has an original if it is to be flattened."""
    is_off = config["_disable_preprocessor_api"] or config["preprocessor_pref"] is None
    flattens = hasattr(obs_space, "original_space") and not is_off
    return _encoding(config, original(obs_space), flattens, head)


def _encoding(
    config: ParsedConfig, space: Space, flattens: bool, head: ActionHead | None = None
) -> Encoding:
    legacy, mask = config.settings.legacy, config.settings.action_mask
    scales = limits.scales(space, head, _bounds_key(config, space)) if head else {}

    def part(path: Path, leaf: Space) -> encoding.Part:
        if path in scales:
            return encoding.Part(path, leaf, scale=scales[path])
        if isinstance(leaf, Repeated):
            return encoding.Repeated(
                path, leaf, _encoding(config, leaf.child_space, True), leaf.max_len
            )
        if legacy.guesses_atari and flattens and leaf.shape == ATARI_OBS_SHAPE:
            screen = GenericPixelPreprocessor(leaf, config["model"])
            return encoding.Listed(path, leaf, screen.shape, screen.transform)
        if legacy.guesses_atari:
            is_ram = leaf.shape == (128,) and not isinstance(leaf, gym.spaces.MultiDiscrete)
        else:
            is_ram = images.is_ram(leaf) and path[:1] != (mask,) and not legacy.leaves_ram_unscaled
        return encoding.Part(path, leaf, is_centred=is_ram and flattens)

    encoding.check_space(space)
    return Encoding(space, [part(*each) for each in encoding.parts_of(space)], flattens=flattens)


def filter_for(config: ParsedConfig, encoded: Encoding, *, scales_images: bool) -> Filter | None:
    """It spares the mask, the limits, and images that a network scales by their bounds."""
    if config["observation_filter"] == "NoFilter":
        return None
    rounds, is_whole_nest = config.settings.legacy.rounds_filtered, encoded.shape is None
    names = {(offer.name,) for offer in config.settings.offers}

    def is_spared(part: encoding.Part) -> bool:
        space = part.space
        if scales_images and isinstance(space, gym.spaces.Box) and images.is_image(space):
            return images.brightest(space) > 1
        # A leaf that stays in its nest keeps its dtype, which could not hold a filtered value.
        is_whole = is_whole_nest and part.path and np.dtype(space.dtype).kind != "f" and not rounds
        is_choice = is_whole_nest and part.leaf
        return bool(part.path[:1] in names or is_whole or is_choice)

    spared = encoded.marks([part.path for part in encoded.parts if is_spared(part)])
    if all(x.all() for x in spared):
        return None
    if not is_whole_nest or not (rounds or encoded.parts[0].path):
        return Filter(spared, [np.dtype(np.float32)])
    parts = sorted(encoded.parts, key=lambda part: part.path)
    return Filter(spared, [np.dtype(part.space.dtype) for part in parts])


def shown_space(encoded: Encoding, filter_: Filter | None) -> Space:
    """RLlib builds its networks, placeholders and batches for this space."""
    space = encoded.space
    if encoded.shape is not None:
        shown = gym.spaces.Box(-1, 1, encoded.shape)
    elif filter_ and space.dtype not in (None, np.float64, *filter_.dtypes):
        shown = gym.spaces.Box(-np.inf, np.inf, space.shape)
    else:
        return space
    vars(shown)["original_space"] = space
    return shown
