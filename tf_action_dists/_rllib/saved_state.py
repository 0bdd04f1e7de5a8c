"""Make a policy's checkpoint restore as that same policy, with the same next update."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

import gymnasium as gym
from ray.rllib.utils.policy import create_policy_for_framework

from .. import _spaces
from .._heads.rules import as_mapping
from .hooks import PolicyMixin
from .patches.training_state import TrainingState
from .settings import KEY, Settings
from .types import Config, Space

_FACTORS = ("temperature", "std_scale")
_CONNECTOR_SETTINGS = ("normalize_actions", "clip_actions")


class DurableState(PolicyMixin):
    config: dict[str, Any]
    _schedule_step = 0  # the timestep at which the schedules were last read

    def _all_optimizers(self) -> list[Any]:
        return self._optimizers

    @functools.cached_property
    def _training_state(self) -> TrainingState:
        return TrainingState(self)

    def _own_graph(self) -> Any:
        session = self.get_session()
        return contextlib.nullcontext() if session is None else session.graph.as_default()

    def on_global_var_update(self, global_vars: dict[str, Any]) -> None:
        super().on_global_var_update(global_vars)
        self._schedule_step = int(global_vars["timestep"])

    def get_state(self) -> dict[str, Any]:
        with self._lock, self._own_graph():
            state = super().get_state()
            state[KEY] = {
                "schedule_step": self._schedule_step,
                "variables": self._training_state.get(),
            }
        state.pop("_optimizer_variables", None)
        # RLlib names the class by its `__name__`, which would restore the stock one.
        state["policy_spec"]["policy_class"] = self._durable_class()
        _save_starts(state["policy_spec"]["action_space"]["space"], self.action_space)
        return state

    def _durable_class(self) -> type:
        """The class to build this policy from: for a stock algorithm, one that pickles by name."""
        cls = type(self)
        cls = cls.__base__ if cls.__name__.endswith("_traced") else cls  # type: ignore[assignment]
        return vars(cls).get("_saved_as", cls)

    def set_state(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = (state.get("policy_spec") or {}).get("config") or self.config
        self._adopt_format(Settings.of(saved).format)
        self._warn_of_other_classes(saved)
        if self.action_connectors and any(saved[k] != self.config[k] for k in _CONNECTOR_SETTINGS):
            connectors = state.get("connector_configs", {})
            state["connector_configs"] = {k: v for k, v in connectors.items() if k != "action"}
        with self._lock, self._own_graph():
            if set(state.get("_exploration_state", ())) != set(self.get_exploration_state()):
                state.pop("_exploration_state", None)  # evaluation may explore in another way
            extra = state.get(KEY) or self._what_older_states_lack(state)
            # This passes by the check of the weights, so that any checkpoint opens.
            DurableState.on_global_var_update(self, {"timestep": extra["schedule_step"]})
            own = self.config
            super().set_state(state)
            # RLlib adopts the state's config, even in evaluation. Only policies that take turns in
            # one object need that.
            if own.get("policy_states_are_swappable"):
                own = self.config | {key: own[key] for key in ("model", KEY)}
            self.config = own
            if "target" not in extra["variables"] and hasattr(self, "update_target"):
                self.update_target(1.0)
            self._training_state.set(extra["variables"])
            self.num_grad_updates = state.get("num_grad_updates", 0)

    def _what_older_states_lack(self, state: dict[str, Any]) -> dict[str, Any]:
        """The best stand-ins for a checkpoint of format 1, or of a stock policy."""
        variables = {"global_step": [state.get("num_grad_updates", 0)]}
        if self._all_optimizers() is not self._optimizers:  # it holds one that was never used
            state.pop("_optimizer_variables", None)
        elif self.framework == "tf2":
            variables["optimizer_0"] = list(state.pop("_optimizer_variables", ()))
        return {"schedule_step": int(state["global_timestep"]), "variables": variables}

    def _adopt_format(self, saved: int) -> None:
        """Become the policy that this config gives in the checkpoint's format, if that differs."""
        if saved == Settings.of(self.config).format or not self._depends_on_format:
            return
        session = self.get_session()
        twin = create_policy_for_framework(
            self.config.get("__policy_id", "default_policy"),
            type(self),
            {**self._given_config, KEY: {**self._given_config[KEY], "format": saved}},
            self.observation_space,
            self._given_space,
            worker_index=self.config.get("worker_index", 0),
            seed=session and session.graph.seed,
        )
        twin._agent_connectors = self.agent_connectors
        twin._action_connectors = self.action_connectors
        self.__dict__ = twin.__dict__  # shared, as the twin's own functions refer to the twin
        if session is not None:
            session.close()

    def _describe(self, config: Config) -> str:
        """All that decides which actions a model's outputs stand for."""
        try:
            if (recipe := self._recipe(config)) is None:
                return repr(config["model"]["custom_action_dist"])
        except ImportError:  # a user's class, which these weights can do without
            return ", ".join(path for path, _ in Settings.of(config).own.values())
        words, parts = [], recipe.parts(self.action_space)
        for part in parts:
            idle = {"validate", *(k for k in _FACTORS if part.options.get(k) == 1)}
            shown = {k: v for k, v in sorted(part.options.items()) if k not in idle}
            where = f" at '{_spaces.path_name(part.leaf.path)}'" if part.leaf.path else ""
            words.append(f"{part.name}{f' {shown}' if shown else ''}{where}")
        if not recipe.normalized and any(part.env.normalized() is not part.env for part in parts):
            words.append("normalize_actions=False")
        rules = Settings.of(config).rules.items()
        words += [f"{what}={as_mapping(found)}" for what, found in rules if found]
        if mask := Settings.of(config).action_mask:
            words.append(f"action_mask={mask!r}")
        if Settings.of(config).normalize_values:
            words.append("normalize_values=True")
        if Settings.of(config).standardizes:
            words.append("a clone's standardised observations")
        return ", ".join(words)

    def _warn_of_other_classes(self, saved: Config) -> None:
        if not self._is_primary:
            return
        theirs, ours = map(self._describe, (saved, self.config))
        if theirs != ours:
            warnings.warn(
                f"The checkpoint was trained with {theirs}, but this config has {ours}, so the "
                "weights will act differently. Algorithm.from_checkpoint keeps the former.",
                stacklevel=2,
            )


def _save_starts(saved: Config, space: Space) -> None:
    """RLlib leaves a MultiDiscrete's `start` out of a checkpoint, but does read one back."""
    if isinstance(space, gym.spaces.MultiDiscrete) and space.start.any():
        saved["start"] = space.start.tolist()
    for key, part in (_spaces.children(space) or {}).items():
        _save_starts(saved["spaces"][key], part)
