"""Feed demonstrations to BC and MARWIL. Checkpoints hold the paths of both classes here."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.offline.io_context import IOContext

from .. import _spaces
from .._action_tuple import ActionSpec
from .._demonstrations.arrays import Spaces
from .._demonstrations.sources import Demonstrations, as_provider, has_own_spaces
from .._demonstrations.spec import BehaviorSpec, provenance
from .._demonstrations.trajectory import Columns, join, learnable
from .._spaces import codec
from .adapter import Adapter
from .config import searches
from .config.settings import READER, Settings
from .env_offers import observing
from .envs import make_env
from .recordings import Translator, with_mask
from .types import AlgorithmConfig, SampleBatch


class Source:
    """The demonstrations in a config. It is pickled as its path if it has one, else as arrays."""

    def __init__(
        self, given: Demonstrations, spaces: Spaces, mask: str | None, limits: Sequence[str]
    ) -> None:
        self._path = None
        if isinstance(given, (str, os.PathLike)):  # what does not exist is a Minari dataset's id
            path = os.path.expanduser(given)
            self._path = os.path.abspath(path) if os.path.exists(path) else path
        self._provider: Any = as_provider(given, spaces, mask, limits=limits)
        self._limits = limits
        self._mask, self.spec = mask, self._provider.get_behavior_spec()
        self._steps: tuple[Columns, np.ndarray] | None = None

    def steps(self) -> tuple[Columns, np.ndarray]:
        """All steps, and the length of each episode."""
        if self._steps is None:
            spaces = self.spec.observation_space, self.spec.action_space
            given: Any = self._provider or self._path
            provider = as_provider(given, spaces, self._mask, limits=self._limits)
            trajectories = provider.pop_trajectories()
            self._steps, self._provider = (
                (join(trajectories), np.array([len(t) for t in trajectories])),
                None,
            )
        return self._steps

    def __deepcopy__(self, memo: object) -> Source:
        return self  # RLlib copies its config many times over

    def __getstate__(self) -> dict[str, Any]:
        spec = self.spec
        state = {
            "path": self._path,
            "mask": self._mask,
            "limits": self._limits,
            "spec": (spec.observation_shapes, spec.action_space, *provenance(spec)),
        }
        return (
            state
            if self._path
            else {**state, "columns": tuple(self.steps()[0]), "lengths": self.steps()[1]}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        shapes, space, *rest = state["spec"]
        self._path, self._provider = state["path"], None
        self._mask, self._limits = state.get("mask"), state.get("limits", ())
        self.spec = BehaviorSpec(shapes, ActionSpec.from_space(space), *rest)
        self._steps = None if self._path else (Columns(*state["columns"]), state["lengths"])

    def __repr__(self) -> str:
        return f"Source({self._path or 'a provider'})"


def sources(config: AlgorithmConfig, given: Demonstrations, settings: Settings) -> Any:
    """A Source, or a search over several. Arrays must fit the config's spaces, if it has any."""
    spaces, mask = (None, None), settings.action_mask
    if not all(map(has_own_spaces, searches.candidates(given))):
        if config.env is not None:
            with contextlib.closing(make_env(config, settings.wrappers)) as env:
                spaces = (
                    observing(env, settings.offers, masks=False).observation_space,
                    env.action_space,
                )
        elif config.input_ != READER:  # else they are those of earlier demonstrations
            spaces = config.observation_space, config.action_space
    name = mask if isinstance(mask, str) else None
    limits = [offer.name for offer in settings.offers if offer.what != "mask"]
    return searches.each(lambda each: Source(each, spaces, name, limits), given)


def set_spaces(
    config: AlgorithmConfig, adapter: type[Adapter], given: Any, settings: Settings
) -> None:
    """`given` is a Source, or a search over several."""
    if not adapter._TAKES_DEMONSTRATIONS:
        raise ValueError(
            f"demonstrations= needs BCConfig or MARWILConfig, not {type(config).__name__}."
        )
    if config.input_ not in ("sampler", READER):
        raise ValueError(
            f"demonstrations= would replace your input {config.input_!r}. Give one or the other."
        )
    specs = [source.spec for source in searches.candidates(given)]
    if not specs or any(spec != specs[0] for spec in specs):
        raise ValueError("A search over demonstrations must list recordings with equal spaces.")
    spec = specs[0]
    if settings.action_mask is None:
        settings.action_mask = provenance(spec).mask_key
    if config.env is None:
        config.action_space = spec.action_space
        config.observation_space = (
            with_mask(spec, settings.action_mask, settings.offers)
            if settings.action_mask
            else spec.observation_space
        )


def check(config: AlgorithmConfig) -> None:
    """Refuse what cannot learn from demonstrations, and name our reader as the config's input."""
    config.input_ = READER
    if (
        config.model["use_lstm"]
        or config.model["use_attention"]
        or list(config.policies) != ["default_policy"]
    ):
        raise ValueError("demonstrations= needs a single feed-forward policy.")
    if config.observation_filter != "NoFilter":
        raise ValueError(
            "RLlib does not filter offline observations. Set observation_filter='NoFilter'."
        )


def attach(config: AlgorithmConfig, given: Any, settings: Settings) -> None:
    sources = searches.candidates(given)
    has_masks = not np.all([source.steps()[0].mask.all() for source in sources])
    if has_masks and settings.action_mask is None and config.env is None:
        settings.action_mask = "action_mask"
        config.observation_space = with_mask(sources[0].spec, settings.action_mask, settings.offers)
    config.input_, config.actions_in_input_normalized = READER, True
    config.input_config = {**config.input_config, "demonstrations": given}


class Reader(InputReader):
    """Batches of steps drawn at random. It reads at first use, so a restore needs no recording."""

    def __init__(self, ioctx: IOContext) -> None:
        self._ioctx, self._config = ioctx, ioctx.config
        seed = self._config.seed
        self._rng = np.random.default_rng(None if seed is None else [seed, ioctx.worker_index])
        self._translator: Translator | None = None

    def next(self) -> SampleBatch:
        source, policy = (
            self._config.input_config["demonstrations"],
            self._ioctx.worker.get_policy(),
        )
        columns, lengths = source.steps()
        if self._translator is None:
            self._translator = Translator(policy, source.spec)
            self._returns = _discounted_returns(columns.reward, lengths, self._config.gamma)
            is_masked = bool(self._translator.mask_key)
            self._usable, note = learnable(
                columns,
                ActionSpec.from_space(policy.action_space),
                is_masked=is_masked,
                conditions=getattr(getattr(policy, "_head", None), "conditions", None),
            )
            self._usable, other = self._translator.feasible(columns, self._usable)
            for message in filter(None, (note, other)):
                warnings.warn(message, stacklevel=1)
        size = -(-self._config.train_batch_size // max(self._config.num_env_runners, 1))
        index = self._usable[self._rng.integers(len(self._usable), size=size)]
        steps, space = columns.rows(index), policy.action_space
        actions = self._translator.actions(steps)
        is_flat = _spaces.children(space) and not self._config._disable_action_flattening
        return SampleBatch(
            {
                SampleBatch.OBS: self._translator.observations(steps),
                SampleBatch.ACTIONS: codec.to_columns(space, actions)
                if is_flat
                else _spaces.pack(space, actions),
                SampleBatch.REWARDS: steps.reward,
                SampleBatch.TERMINATEDS: steps.done & ~steps.interrupted,
                SampleBatch.TRUNCATEDS: steps.done & steps.interrupted,
                "advantages": self._returns[index],  # MARWIL's name for them
            }
        )


def _discounted_returns(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    returns, ends, later = rewards.tolist(), set(np.cumsum(lengths).tolist()), 0.0
    for t in reversed(range(len(returns))):
        later = returns[t] = returns[t] + (0.0 if t + 1 in ends else gamma * later)
    return np.array(returns, np.float32)
