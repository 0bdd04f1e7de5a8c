"""Ready a policy's networks: their configs before they are built, and their outputs after."""

from __future__ import annotations

from typing import Any

from .. import _spaces
from . import standardizing
from .hooks import PolicyMixin, wrap
from .observations import MaskReader
from .patches import free_log_std, previous_actions
from .patches.dense_network import with_buildable_model
from .patches.model_config import with_recipe
from .settings import Settings
from .types import ActionHead, Config, Leaf, ModelV2, Nest, SampleBatch, Space, Stock


class AdaptedNetworks(PolicyMixin):
    @property
    def _models(self) -> list[Any]:
        return [m for m in (self.model, getattr(self, "target_model", None)) if m is not None]

    @property
    def _leaves(self) -> list[Leaf]:
        return [part.leaf for part in self._head.parts]

    @property
    def _input_width(self) -> int:
        """Of the distribution's inputs, after which a mask may be carried."""
        return (self._read_mask or self._head).width

    @property
    def _helps_previous_actions(self) -> bool:
        return bool(self._head) and previous_actions.need_help(self.config["model"], self._leaves)

    @property
    def _flattens_actions(self) -> bool:
        is_nest = _spaces.children(self.action_space) is not None
        return is_nest and not self.config["_disable_action_flattening"]

    def _prepare_model(self, config: Config, obs_space: Space) -> None:
        model, is_nest = dict(config["model"]), _spaces.children(obs_space) is not None
        if config["framework"] == "tf" and is_nest:
            _accept_whole_nests(config, model)
        is_flat = not (model["_disable_preprocessor_api"] or is_nest)
        model = with_buildable_model(model, obs_space, is_flat=is_flat)
        if self._head:
            model = with_recipe(
                model, str(Settings.of(config).name_in(config)), self._recipe(config)
            )
            if previous_actions.need_help(model, self._leaves):
                model["_disable_action_flattening"] = True
        config["model"] = model

    def _hide_free_log_std(self, config: Config) -> dict[str, Any]:
        """Keep the setting from networks that would misapply it. Returns what to put back."""
        first = self._MODEL_CONFIGS[0]
        actor = {**config["model"], **config[first]}
        is_ours = self._head is not None and Settings.of(config).format > 1
        self._frees_log_std = is_ours and bool(actor["free_log_std"])
        if not self._frees_log_std:
            return {}
        asked = {key: config[key] for key in ("model", *self._MODEL_CONFIGS)}
        is_shown = free_log_std.suits_rllib(self._head, actor)
        for key, model in asked.items():
            config[key] = {**model, "free_log_std": is_shown and key == first}
        return asked

    def _update_model_view_requirements_from_init_state(self) -> None:
        # Every kind of policy calls this between making its model and its placeholders.
        _keep_one_hots(self.model, self.observation_space)
        if self._helps_previous_actions and self._flattens_actions:
            previous_actions.declare_flat(self.model, self._leaves)
        super()._update_model_view_requirements_from_init_state()

    def _adapt_networks(self, head: ActionHead) -> None:
        for model in self._models:
            actor = getattr(model, "action_model", model)
            free_log_std.install(actor, head, of_all=self._frees_log_std)
            if Settings.of(self.config).standardizes:
                standardizing.install(model, self.observation_space)
            if self._helps_previous_actions:
                previous_actions.install(model, self._leaves)
        if self._read_mask:
            self._apply_mask(head, self._read_mask)

    def _apply_mask(self, head: ActionHead, read_mask: MaskReader) -> None:
        for model in self._models:
            mask_outputs(model, head, read_mask)


def _accept_whole_nests(config: Config, model: Config) -> None:
    """With preprocessor_pref=None nests arrive whole, and a graph must be told so."""
    config["_disable_preprocessor_api"] = model["_disable_preprocessor_api"] = True


def _keep_one_hots(model: ModelV2, obs_space: Space) -> None:
    """RLlib's network for mixed observations would get a column per Discrete, not a one-hot."""
    seen = getattr(model, "view_requirements", {}).get(SampleBatch.OBS)
    if seen and hasattr(obs_space, "original_space") and _spaces.children(seen.space):
        seen.space = obs_space


def mask_outputs(model: ModelV2, head: ActionHead, read_mask: MaskReader) -> None:
    def forward(original: Stock, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
        mask = read_mask(input_dict[SampleBatch.OBS])
        inputs, state = original(input_dict, state, seq_lens)
        return head.masked(inputs, mask, strict=False), state

    wrap(model, "forward", forward)
