"""Put demonstrations in a config. Checkpoints hold the paths of both classes here."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.offline.io_context import IOContext

from .._action_tuple import ActionSpec
from .._demonstrations.reading import Reading
from .._demonstrations.recording import Recording
from .._demonstrations.sources import Demonstrations, Saved, as_provider, has_own_spaces
from .._demonstrations.spec import BehaviorSpec, Spaces, check_fit, provenance
from .._demonstrations.trajectory import Columns
from .adapter import Adapter
from .config import searches
from .config.settings import READER, Settings, demonstrations_in
from .env_offers import observing
from .envs import make_env
from .expert import Expert
from .recordings import with_mask
from .teams import members
from .types import AlgorithmConfig, SampleBatch


class Source:
    """The demonstrations in a config. It is pickled as its path if it has one, else as arrays."""

    has_transitions = False  # It is known once they have been read, and then even without the file.

    def __init__(
        self, given: Demonstrations | Saved, spaces: Spaces, mask: str | None, limits: Sequence[str]
    ) -> None:
        given, self._reading = given if isinstance(given, Saved) else (given, Reading())
        self._path, self._mask, self._limits = None, mask, limits
        if isinstance(given, (str, os.PathLike)):  # what does not exist is a Minari dataset's id
            path = os.path.expanduser(given)
            self._path = os.path.abspath(path) if os.path.exists(path) else path
        self._provider: Any = as_provider(given, spaces, mask, limits, self._reading)
        self.spec = self._provider.get_behavior_spec()
        self._recording: Recording | None = None

    def recording(self) -> Recording:
        if self._recording is None:
            spaces = self.spec.observation_space, self.spec.action_space
            provider = self._provider or as_provider(
                str(self._path), spaces, self._mask, self._limits, self._reading
            )
            self._recording, self._provider = Recording.of(provider), None
            self.has_transitions = self._recording.has_transitions
        return self._recording

    def __deepcopy__(self, memo: object) -> Source:
        return self  # RLlib copies its config many times over

    def __getstate__(self) -> dict[str, Any]:
        spec = self.spec
        state = {"path": self._path, "mask": self._mask, "limits": self._limits}
        state |= {"spec": (spec.observation_shapes, spec.action_space, *provenance(spec))}
        state |= {"has_transitions": self.has_transitions}
        if self._path:
            return state | {"reading": vars(self._reading)}
        steps, ends, *rest = self.recording()
        return state | {"columns": tuple(steps), "lengths": np.diff(ends, prepend=0), "rest": rest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        shapes, space, *rest = state["spec"]
        self._path, self._provider, self._recording = state["path"], None, None
        self._mask, self._limits = state.get("mask"), state.get("limits", ())
        self.has_transitions = state.get("has_transitions", False)
        self._reading = Reading(**state.get("reading", {}))
        self.spec = BehaviorSpec(shapes, ActionSpec.from_space(space), *rest)
        if not self._path:
            ends = np.cumsum(state["lengths"])
            rest = state.get("rest", (True, np.zeros(len(ends), bool), []))
            self._recording = Recording(Columns(*state["columns"]), ends, *rest)

    def __repr__(self) -> str:
        return f"Source({self._path or 'a provider'})"


def _spaces_of(config: AlgorithmConfig, settings: Settings) -> Spaces:
    if config.env is None:  # With our reader, they are those of earlier demonstrations.
        is_given = config.input_ != READER
        return (config.observation_space, config.action_space) if is_given else (None, None)
    with contextlib.closing(make_env(config, settings.wrappers)) as env:
        each = members.spaces_of(observing(env, settings.offers, masks=False)).values()
    return next(iter(each), None) or (
        getattr(env, "observation_space", None),
        getattr(env, "action_space", None),
    )


def sources(
    config: AlgorithmConfig,
    adapter: type[Adapter],
    given: Demonstrations | Saved,
    settings: Settings,
) -> Any:
    """Give a Source, or a search over several. They must fit the config's spaces, if it has any."""
    if not adapter._TAKES_DEMONSTRATIONS:
        raise ValueError(
            f"demonstrations= cannot work with {type(config).__name__}. Use BC, MARWIL, PPO, APPO, "
            "IMPALA, SAC or DQN."
        )
    if config.input_ not in ("sampler", READER):
        raise ValueError(
            f"demonstrations= cannot work with your input {config.input_!r}. Give one or the other."
        )
    needs_no_env = adapter._IS_OFFLINE and all(map(has_own_spaces, searches.candidates(given)))
    spaces = (None, None) if needs_no_env else _spaces_of(config, settings)
    mask = settings.action_mask if isinstance(settings.action_mask, str) else None
    limits = [offer.name for offer in settings.offers if offer.what != "mask"]
    found = searches.each(lambda each: Source(each, spaces, mask, limits), given)
    specs = [source.spec for source in searches.candidates(found)]
    if not specs or any(spec != specs[0] for spec in specs):
        raise ValueError("A search over demonstrations must list recordings with equal spaces.")
    spec = specs[0]
    if not adapter._IS_OFFLINE:
        check_fit(spec, *spaces, "The recording", "the env")
        return found
    if settings.action_mask is None:
        settings.action_mask = provenance(spec).mask_key
    if config.env is None:
        config.action_space = spec.action_space
        config.observation_space = (
            with_mask(spec, settings.action_mask, settings.offers)
            if settings.action_mask
            else spec.observation_space
        )
    return found


def check_settings(adapter: type[Adapter], settings: Settings, *, is_given: bool) -> None:
    """Refuse a weight or a share that would have no effect."""
    if settings.cloning_weight is not None and (adapter._IS_OFFLINE or not is_given):
        raise ValueError("cloning_weight needs demonstrations, and an algorithm that samples.")
    if settings.demonstration_share is not None and not (is_given and adapter._DEMONSTRATION_SHARE):
        raise ValueError("demonstration_share needs demonstrations, and SAC or DQN.")


def check(config: AlgorithmConfig, adapter: type[Adapter]) -> None:
    """Refuse what cannot learn from demonstrations. An offline config gets our reader as input."""
    is_recurrent = config.model["use_lstm"] or config.model["use_attention"]
    names = list(config.policies)
    if is_recurrent or (names != ["default_policy"] if adapter._IS_OFFLINE else len(names) > 1):
        raise ValueError("demonstrations= needs a single feed-forward policy.")
    if config._disable_preprocessor_api:
        raise ValueError("demonstrations= needs RLlib's preprocessors, which are switched off.")
    if adapter._IS_OFFLINE:
        config.input_ = READER
        if config.observation_filter != "NoFilter":
            raise ValueError(
                "RLlib does not filter offline observations. Set observation_filter='NoFilter'."
            )


def attach(config: AlgorithmConfig, adapter: type[Adapter], given: Any, settings: Settings) -> None:
    sources = searches.candidates(given)
    recordings = [source.recording() for source in sources]
    config.input_config = {**config.input_config, "demonstrations": given}
    if adapter._IS_OFFLINE:
        config.input_, config.actions_in_input_normalized = READER, True
        has_masks = not all(recording.steps.mask.all() for recording in recordings)
        if has_masks and settings.action_mask is None and config.env is None:
            settings.action_mask = key = "action_mask"
            config.observation_space = with_mask(sources[0].spec, key, settings.offers)
        return
    is_unmasked = [
        provenance(source.spec).mask_key is None and recording.steps.mask.all()
        for source, recording in zip(sources, recordings, strict=True)
    ]
    if isinstance(name := settings.action_mask, str) and any(is_unmasked):
        message = f"The demonstrations' masks forbid nothing, so they may lack the mask {name!r}."
        warnings.warn(message, stacklevel=3)
    if adapter._DEMONSTRATION_SHARE and not all(source.has_transitions for source in sources):
        lack = "next observations" if all(each.has_rewards for each in recordings) else "rewards"
        message = f"The demonstrations have no {lack}, so they serve only the cloning loss"
        if settings.cloning_weight == 0:
            raise ValueError(f"{message}, and cloning_weight is 0.")
        warnings.warn(f"{message}, and are not replayed.", stacklevel=3)


class Reader(InputReader):
    """Batches of steps drawn at random. It reads at first use, so a restore needs no recording."""

    def __init__(self, ioctx: IOContext) -> None:
        self._ioctx, self._config = ioctx, ioctx.config

    @functools.cached_property
    def _expert(self) -> Expert:
        source = demonstrations_in(self._config)
        return Expert(self._ioctx.worker.get_policy(), source.spec, source.recording())

    @functools.cached_property
    def _returns(self) -> np.ndarray:
        return self._expert.recording.discounted_returns(self._config.gamma)

    def next(self) -> SampleBatch:
        size = -(-self._config.train_batch_size // max(self._config.num_env_runners, 1))
        rows, steps = self._expert.rows(size), self._expert.recording.steps
        done, interrupted = steps.done[rows], steps.interrupted[rows]
        return SampleBatch(
            {
                **self._expert.decisions(rows),
                SampleBatch.REWARDS: steps.reward[rows],
                SampleBatch.TERMINATEDS: done & ~interrupted,
                SampleBatch.TRUNCATEDS: done & interrupted,
                "advantages": self._returns[rows],  # This is MARWIL's name for them.
            }
        )
