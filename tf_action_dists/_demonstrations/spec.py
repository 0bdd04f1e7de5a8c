"""The shapes of a recording, and the Gymnasium spaces that they stand for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec

Spaces = tuple[gym.Space | None, gym.Space | None]  # of the observations and the actions
COUNTED = (gym.spaces.Discrete, gym.spaces.MultiDiscrete)  # A policy sees these as one-hots.


@dataclasses.dataclass(frozen=True)
class BehaviorSpec:
    """The shape of each observation, and the actions."""

    observation_shapes: Sequence[tuple[int, ...]]
    action_spec: ActionSpec
    # Unknown for Unity's files.
    _env_space: Any = dataclasses.field(default=None, compare=False, repr=False)
    _mask_key: str | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        shapes = [tuple(int(n) for n in shape) for shape in self.observation_shapes]
        object.__setattr__(self, "observation_shapes", shapes)

    @property
    def action_space(self) -> gym.Space:
        return self.action_spec.to_space()

    @property
    def observation_space(self) -> gym.Space:
        """The env's, if recorded. Else a Box, or a Tuple of them, without the empty ones."""
        if self._env_space is not None:
            return self._env_space
        shapes = [shape for shape in self.observation_shapes if math.prod(shape)] or [(1,)]
        boxes = [gym.spaces.Box(-np.inf, np.inf, shape, np.float32) for shape in shapes]
        return boxes[0] if len(boxes) == 1 else gym.spaces.Tuple(boxes)


def observation_leaves(space: Any, obs: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each leaf space with its part of `obs`, in the order in which RLlib flattens them."""
    if isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        parts: Any = space.spaces
        obs = obs._asdict() if type(obs) is gym.spaces.GraphInstance else obs
        for key in parts if isinstance(space, gym.spaces.Dict) else range(len(parts)):
            yield from observation_leaves(parts[key], None if obs is None else obs[key])
    else:
        yield space, obs


def encode_observation(space: Any, obs: Any) -> np.ndarray:
    """A leaf in float32. Discrete ones are one-hot, as RLlib's models take them."""
    if isinstance(space, COUNTED):
        return gym.spaces.flatten(space, obs).astype(np.float32)  # type: ignore[union-attr]
    if _spaces.is_repeated(space):
        from .._agent.encoding import Repeated  # It loads TensorFlow.

        return Repeated.of(space).stacked([obs])[0]
    return np.asarray(obs, np.float32).reshape(space.shape)


def encoded_shape(space: Any) -> tuple[int, ...]:
    if _spaces.is_repeated(space):
        return (1 + space.max_len * int(gym.spaces.flatdim(space.child_space)),)
    is_one_hot = isinstance(space, COUNTED)
    return (int(gym.spaces.flatdim(space)),) if is_one_hot else space.shape


def space_to_json(space: Any) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {"type": "Dict", "parts": [[k, space_to_json(v)] for k, v in space.spaces.items()]}
    if isinstance(space, (gym.spaces.Tuple, gym.spaces.OneOf)):
        name = "Tuple" if isinstance(space, gym.spaces.Tuple) else "OneOf"
        return {"type": name, "parts": [space_to_json(part) for part in space.spaces]}
    if _spaces.is_repeated(space):
        return {"type": "Repeated", "part": space_to_json(space.child_space), "most": space.max_len}
    if isinstance(space, gym.spaces.Box):
        kind, low, high = "box", space.low.ravel(), space.high.ravel()
    else:
        leaf = _spaces.leaf(space)
        kind, low, high = leaf.kind, leaf.low, leaf.high
    ends = [end[:1].tolist() if (end == end[:1]).all() else end.tolist() for end in (low, high)]
    return {
        "type": kind,
        "shape": [int(n) for n in space.shape],
        "dtype": np.dtype(space.dtype).name,
        "ends": ends,
    }


def space_from_json(data: Any, budget: list[int]) -> Any:
    """`budget` holds the number of elements that may still be allocated."""
    kind = data["type"]
    if kind == "Dict":  # given any mapping rather than pairs, Gymnasium 1.0 sorts the keys
        return gym.spaces.Dict([(k, space_from_json(v, budget)) for k, v in data["parts"]])
    if kind in ("Tuple", "OneOf"):
        return getattr(gym.spaces, kind)([space_from_json(part, budget) for part in data["parts"]])
    if kind == "Repeated":
        from ray.rllib.utils.spaces.repeated import Repeated

        return Repeated(space_from_json(data["part"], budget), int(data["most"]))
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
    budget[0] -= abs(math.prod(shape))
    if budget[0] < 0 or dtype.kind not in "biuf":
        raise ValueError(f"a space of shape {shape} and type {dtype} is past the limits")
    low, high = (np.resize(np.array(end, dtype), shape) for end in data["ends"])
    if kind == "discrete":
        return gym.spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    if kind == "multi_discrete":
        return gym.spaces.MultiDiscrete(high - low + 1, dtype, start=low)  # type: ignore[arg-type]
    if kind == "binary":
        return gym.spaces.MultiBinary(shape[0] if len(shape) == 1 else list(shape))
    if kind == "simplex":
        from ray.rllib.utils.spaces.simplex import Simplex

        return Simplex(shape, dtype=dtype)
    return gym.spaces.Box(low, high, shape, dtype)  # type: ignore[arg-type]


def check_fit(
    spec: BehaviorSpec, observed: gym.Space | None, acted: gym.Space | None, name: object, env: str
) -> None:
    """A .demo file or a provider has spaces of its own, where arrays take the env's."""
    if observed is None or acted is None:
        return
    if any(part.shape is None for part, _ in observation_leaves(observed)):
        return  # Rows that vary are checked once a policy has padded them.
    recorded = spec.observation_space
    if not _spaces.holds(observed, _spaces.INNER):  # The recorder may have put limits beside it.
        recorded = (_spaces.children(recorded) or {}).get(_spaces.INNER, recorded)
    sizes = gym.spaces.flatdim(recorded), gym.spaces.flatdim(observed)
    if spec.action_spec != ActionSpec.from_space(acted) or sizes[0] != sizes[1]:
        raise ValueError(
            f"{name} has {sizes[0]} observed values and actions in {spec.action_space}, but {env} "
            f"has {sizes[1]} and {acted}."
        )


class Provenance(NamedTuple):
    """What this package's recorder notes beside ML-Agents' own fields."""

    env_space: gym.Space | None
    mask_key: str | None


def provenance(spec: BehaviorSpec) -> Provenance:
    return Provenance(spec._env_space, spec._mask_key)
