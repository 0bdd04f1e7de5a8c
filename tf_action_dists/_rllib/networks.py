"""Ready a policy's networks: their configs before they are built, and their outputs after."""

from __future__ import annotations

from typing import Any, ClassVar

from ray.rllib.policy.sample_batch import SampleBatch

from .. import _spaces
from .._distributions.masks import mask_inputs
from .hooks import PolicyMixin, wrap
from .pairings import Pairing
from .patches import free_log_std, previous_actions
from .patches.dense_network import with_buildable_model
from .settings import Settings, with_recipe


class AdaptedNetworks(PolicyMixin):
    _MODEL_CONFIGS: ClassVar[tuple[str, ...]] = ("model",)  # the first is that of the actor

    @property
    def _models(self) -> list[Any]:
        return [m for m in (self.model, getattr(self, "target_model", None)) if m is not None]

    @property
    def _helps_previous_actions(self) -> bool:
        pairing = self._pairing
        return bool(pairing) and previous_actions.need_help(self.config["model"], pairing.leaves)

    @property
    def _flattens_actions(self) -> bool:
        is_nest = _spaces.children(self.action_space) is not None
        return is_nest and not self.config["_disable_action_flattening"]

    def _prepare_model(self, config: dict[str, Any], obs_space: Any) -> None:
        model, is_nest = dict(config["model"]), _spaces.children(obs_space) is not None
        # With preprocessor_pref=None nests arrive whole, and a graph must be told so.
        if config["framework"] == "tf" and is_nest:
            config["_disable_preprocessor_api"] = model["_disable_preprocessor_api"] = True
        is_flat = not (model["_disable_preprocessor_api"] or is_nest)
        model = with_buildable_model(model, obs_space, is_flat=is_flat)
        if self._pairing:
            model = with_recipe(model, self._pairing.recipe)
            if previous_actions.need_help(model, self._pairing.leaves):
                model["_disable_action_flattening"] = True
        config["model"] = model

    def _hide_free_log_std(self, config: dict[str, Any]) -> dict[str, Any]:
        """Keep the setting from networks that would misapply it. Returns what to put back."""
        first = self._MODEL_CONFIGS[0]
        actor = {**config["model"], **config[first]}
        is_ours = self._pairing is not None and Settings.of(config).format > 1
        self._frees_log_std = is_ours and bool(actor["free_log_std"])
        if not self._frees_log_std:
            return {}
        asked = {key: config[key] for key in ("model", *self._MODEL_CONFIGS)}
        is_shown = free_log_std.suits_rllib(self._pairing.cls, actor)
        for key, model in asked.items():
            config[key] = {**model, "free_log_std": is_shown and key == first}
        return asked

    def _update_model_view_requirements_from_init_state(self) -> None:
        # Every kind of policy calls this between making its model and its placeholders.
        seen = getattr(self.model, "view_requirements", {}).get(SampleBatch.OBS)
        # RLlib's network for mixed observations would get a column per Discrete, not a one-hot.
        is_preprocessed = hasattr(self.observation_space, "original_space")
        if seen and is_preprocessed and _spaces.children(seen.space):
            seen.space = self.observation_space
        if self._helps_previous_actions and self._flattens_actions:
            previous_actions.declare_flat(self.model, self._pairing.leaves)
        super()._update_model_view_requirements_from_init_state()

    def _adapt_networks(self, pairing: Pairing) -> None:
        for model in self._models:
            if self._frees_log_std:
                free_log_std.install(getattr(model, "action_model", model), pairing.cls)
            if self._helps_previous_actions:
                previous_actions.install(model, pairing.leaves)
        if pairing.mask:
            self._apply_mask(pairing.cls, pairing.mask)

    def _apply_mask(self, cls: Any, read_mask: Any) -> None:
        def forward(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            mask = read_mask(input_dict[SampleBatch.OBS])
            inputs, state = original(input_dict, state, seq_lens)
            return mask_inputs(cls, inputs, mask), state

        for model in self._models:
            wrap(model, "forward", forward)
