"""Make a policy's checkpoint restore as that same policy, in any process."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from .. import _spaces
from .hooks import PolicyMixin
from .settings import KEY


class DurableState(PolicyMixin):
    config: dict[str, Any]

    def get_state(self) -> dict[str, Any]:
        state = super().get_state()
        # RLlib names the class by its `__name__`, which would restore the stock one.
        state["policy_spec"]["policy_class"] = self._durable_class()
        if self.framework == "tf2":  # unpickling variables would build ops before eager mode is on
            state["_optimizer_variables"] = [
                v.numpy() for v in state.get("_optimizer_variables", [])
            ]
        _save_starts(state["policy_spec"]["action_space"]["space"], self.action_space)
        return state

    def _durable_class(self) -> type:
        """The class to build this policy from: for a stock algorithm, one that pickles by name."""
        cls = type(self)
        cls = cls.__base__ if cls.__name__.endswith("_traced") else cls  # type: ignore[assignment]
        return vars(cls).get("_saved_as", cls)

    def set_state(self, state: dict[str, Any]) -> None:
        own = {key: self.config.get(key) for key in ("model", KEY)}
        super().set_state(state)
        # RLlib adopts the state's config, which may be a stock policy's. Ours stays as built.
        self.config = {**self.config, **own}


def _save_starts(saved: dict[str, Any], space: Any) -> None:
    """RLlib leaves a MultiDiscrete's `start` out of a checkpoint, but does read one back."""
    if isinstance(space, gym.spaces.MultiDiscrete) and space.start.any():
        saved["start"] = space.start.tolist()
    for key, part in (_spaces.children(space) or {}).items():
        _save_starts(saved["spaces"][key], part)
