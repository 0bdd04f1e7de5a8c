"""Record a policy in a Gymnasium env as a .demo file."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from .._action_tuple import ActionSpec, ActionTuple
from .._files import draft_of
from .._spaces import holds
from . import messages
from .masks import flat_mask
from .reader import read_action_spec
from .records import Records
from .spec import encode_observation, observation_leaves, space_to_json
from .tables import Named, Tree

Policy = Callable[[Any], Any]  # It takes an observation, and gives an action.


def record_demonstrations(
    env: gym.Env | str,
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    episodes: int = 1,
    max_steps: int | None = None,
    seed: int | None = None,
    action_mask: str | None = None,
    action_bounds: str | None = None,
    total: str | Sequence[str] = (),
    max_rows: Mapping[str, int] | None = None,
) -> pathlib.Path:
    """Run `policy(observation)` in `env`, or a new env of that id, and save the episodes.

    Values are stored as float32, and discrete observations one-hot. A file already at `path` is
    replaced only once the new one is whole.

    Args:
        max_steps: stop after this many steps in all, even within an episode.
        seed: for the first reset.
        action_mask: the key of the mask in a Dict observation, or else in the env's info. The mask
            is flat or a nest, and in an observation it may also have axes for a leaf's parents.
        action_bounds: the name of each step's bounds. If they are in the info or come from a
            method, they are recorded as a part of the observation.
        total: the same, for the total of an allocation, or a list of such names.
        max_rows: `{key: rows}` for each Sequence or Graph that is observed. It is the number of
            rows that the env's actions have room for.
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise ValueError(
            f"episodes and max_steps must be at least 1, not {episodes} and {max_steps}."
        )
    target = pathlib.Path(path).expanduser()
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(gym.make(env)) if isinstance(env, str) else env
        totals = [total] if isinstance(total, str) else total
        if action_bounds or totals:
            made, policy = _with_limits(made, policy, action_mask, action_bounds, totals)
        writer = _Writer(stack.enter_context(_atomically(target)), made, action_mask, max_rows)
        steps = 0
        for episode in range(episodes):
            obs, info = made.reset(seed=seed if episode == 0 else None)
            writer.begin_episode(obs, info)
            terminated = truncated = False
            while not (terminated or truncated or steps == max_steps):
                action = policy(obs)
                stored = writer.spec.to_tuple(action)  # a copy, in case the env changes it
                obs, reward, terminated, truncated, info = made.step(action)
                writer.write(obs, info, stored, float(reward), terminated, truncated)
                steps += 1
            if steps == max_steps:
                break
        writer.finish()
    return target


def _with_limits(
    env: gym.Env, policy: Policy, mask: str | None, bounds: str | None, totals: Sequence[str]
) -> tuple[gym.Env, Policy]:
    """Give an env that observes them, and a policy that still gets the env's own observations."""
    from .._agent import offers

    named, additions = offers.named(mask, bounds, totals), list[offers.Addition]()
    for offer in offers.named(None, bounds, totals):
        if holds(env.observation_space, offer.name):
            continue
        if offer.name not in (info := env.reset()[1]) and not offers.method_of(env, offer.name):
            raise ValueError(f"The env has no {offer.name!r} in its observation, info or methods.")
        env = wrapper = offers.Observing(env, offer, named, info)
        additions.insert(0, wrapper.addition)
    return env, lambda obs: policy(functools.reduce(lambda x, each: each.undo(x), additions, obs))


@contextlib.contextmanager
def _atomically(target: pathlib.Path) -> Iterator[Any]:
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Name a .demo file.")
    with draft_of(target) as draft, draft.open("xb") as file:
        yield file


def _padded(space: gym.Space, max_rows: Mapping[str, int]) -> Any:
    if max_rows:
        from ray.rllib.utils.spaces.repeated import Repeated

        from .._agent import rows

        space = rows.padded(space, rows.by_paths(space, max_rows), Repeated)
    for part, _ in observation_leaves(space):
        if isinstance(part, (gym.spaces.Sequence, gym.spaces.Graph)):
            raise ValueError(f"A recording pads {part}. Say to how many rows, with max_rows.")
    return space


def _as_one_row(mask: Tree) -> Tree:
    if isinstance(mask, (tuple, list)) and not all(map(np.isscalar, mask)):
        mask = dict(enumerate(mask))
    if isinstance(mask, Mapping):
        return {key: _as_one_row(part) for key, part in mask.items() if part is not None}
    return np.asarray(mask)[None]


class _Writer:
    """Writes in the convention of Unity's recorder: a record holds the action that led to it."""

    def __init__(
        self, file: Any, env: gym.Env, mask_key: str | None, max_rows: Mapping[str, int] | None
    ) -> None:
        self._file, self._mask_key = file, mask_key
        self._space = _padded(env.observation_space, max_rows or {})
        self._in_obs = holds(self._space, mask_key)
        if any(isinstance(part, gym.spaces.OneOf) for part, _ in observation_leaves(self._space)):
            raise ValueError(f"A recording cannot hold observations of a OneOf: {self._space}.")
        self.spec = spec = ActionSpec.from_space(env.action_space)
        self._meta, self._reward = messages.Meta(api_version=1, name=b"Gymnasium"), 0.0
        spaces = {
            "observation": space_to_json(self._space),
            "action": space_to_json(env.action_space),
            "mask_key": mask_key if self._in_obs else None,
        }
        brain = messages.Brain(name=b"Gymnasium", spaces=json.dumps(spaces).encode())
        brain.action_spec.num_continuous = spec.continuous_size
        brain.action_spec.num_branches = len(spec.discrete_branches)
        brain.action_spec.branch_sizes.extend(spec.discrete_branches)
        read_action_spec(brain)  # the reader's limits
        file.write(self._header() + messages.to_frame(brain))

    def _header(self) -> bytes:
        return messages.to_frame(self._meta).ljust(messages.HEADER_BYTES, b"\0")

    def begin_episode(self, obs: Any, info: dict[str, Any]) -> None:
        self._meta.number_episodes += 1
        self.write(obs, info, self.spec.empty_action(1), 0.0, False, False)

    def write(
        self,
        obs: Any,
        info: dict[str, Any],
        action: ActionTuple,
        reward: float,
        terminated: bool,
        truncated: bool,
    ) -> None:
        pair = messages.Pair()
        pair.info.id, pair.info.reward = self._meta.number_episodes, reward
        pair.info.done, pair.info.max_step_reached = (
            bool(terminated or truncated),
            bool(truncated and not terminated),
        )
        for space, value in observation_leaves(self._space, obs):
            values = encode_observation(space, value)
            pair.info.observations.add(shape=values.shape).floats.data.extend(
                values.ravel().tolist()
            )
        if self._mask_key is not None and not pair.info.done:
            source = obs if self._in_obs else info
            if self._mask_key not in source:
                raise ValueError(
                    f"action_mask={self._mask_key!r} is in neither the observation nor the info."
                )
            masks = Named(self._mask_key, _as_one_row(source[self._mask_key]))
            # The format has no place for a dependent leaf's mask, but the observation holds it.
            if (mask := flat_mask(self.spec, masks, is_observed=self._in_obs)) is not None:
                pair.info.action_mask.extend((~mask[0]).tolist())
        pair.action.continuous.extend(action.continuous.ravel().tolist())
        pair.action.discrete.extend(action.discrete.ravel().tolist())
        try:  # write nothing that the reader would refuse
            Records(self.spec, is_new=True, is_ours=True).add(pair)
        except ValueError as error:
            raise ValueError(f"Cannot write record {self._meta.number_steps}: {error}.") from error
        self._file.write(messages.to_frame(pair))
        self._meta.number_steps += 1
        self._reward += reward

    def finish(self) -> None:
        self._meta.mean_reward = self._reward / self._meta.number_episodes
        self._file.write(self._meta.SerializeToString())
        self._file.seek(0)
        self._file.write(self._header())
