"""Refuse numbers that RLlib would accept, and then train backwards, for ever or not at all."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_MOST_WEIGHTS = 2**29  # in one layer; they take 2 GiB, and the optimizer three times as much
_LAYERS = ("fcnet_hiddens", "post_fcnet_hiddens", "hiddens")
_NESTED = ("model", "policy_model_config", "q_model_config", "optimization", "replay_buffer_config")


class _Range(NamedTuple):
    words: str
    low: float
    high: float
    is_whole: bool = False

    def holds(self, value: object) -> bool:
        kind = numbers.Integral if self.is_whole else numbers.Real
        return isinstance(value, kind) and self.low <= float(value) <= self.high


def _whole(low: int, high: int) -> _Range:
    return _Range(f"a whole number from {low} to {high:,}", low, high, is_whole=True)


_GROUPS = {
    _Range("a number from 0 to 1", 0, 1): "gamma lambda tau",
    _Range("a finite number of at least 0", 0, 1e30): """
        lr lr_schedule actor_lr critic_lr alpha_lr actor_learning_rate critic_learning_rate
        entropy_learning_rate _lr_vf entropy_coeff entropy_coeff_schedule vf_loss_coeff vf_coeff
        kl_coeff kl_target adam_epsilon min_q_weight min_time_s_per_iteration
        min_sample_timesteps_per_iteration min_train_timesteps_per_iteration
        num_steps_sampled_before_learning_starts target_network_update_freq
    """,
    _Range("a number above 0", math.ulp(0), math.inf): """
        grad_clip clip_param vf_clip_param initial_alpha training_intensity capacity
        vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold
    """,
    _whole(1, 2**26): """
        train_batch_size minibatch_size rollout_fragment_length metrics_num_episodes_for_smoothing
    """,
    _whole(1, 2**16): "num_epochs num_envs_per_env_runner n_step num_atoms num_actions max_seq_len",
    _whole(1, 2**13): "lstm_cell_size attention_dim",
    _whole(0, 2**16): "num_env_runners evaluation_num_env_runners",
    _whole(0, 2**32 - 1): "seed",
    _whole(1, 2**20): " ".join(_LAYERS),
}
_RANGES = {name: allowed for allowed, names in _GROUPS.items() for name in names.split()}
# RLlib reads None or "auto" in the others as "off", or as "choose for me".
_NEEDED = {"gamma", "lambda", "tau", "num_epochs", "train_batch_size", "num_envs_per_env_runner"}


def _numbers_in(value: object) -> Iterator[object]:
    """A list holds sizes, or else the [step, value] pairs of a schedule."""
    if not isinstance(value, (list, tuple)):
        yield value
        return
    for item in value:
        yield item[-1] if isinstance(item, (list, tuple)) and item else item


def check_ranges(config: Mapping[str, object], prefix: str = "") -> None:
    for name, value in config.items():
        if name in _NESTED and isinstance(value, Mapping):
            check_ranges(value, f"{name}.")
        is_unset = value is None or (isinstance(value, str) and value == "auto")
        if name not in _RANGES or (is_unset and name not in _NEEDED):
            continue
        for number in itertools.filterfalse(_RANGES[name].holds, _numbers_in(value)):
            raise ValueError(f"{prefix}{name} needs {_RANGES[name].words}, not {number!r}.")
        for inputs, outputs in itertools.pairwise(_numbers_in(value) if name in _LAYERS else ()):
            if (weights := math.prod([inputs, outputs])) > _MOST_WEIGHTS:  # type: ignore[list-item]
                raise ValueError(
                    f"{prefix}{name}={value} needs {weights:,} weights in one layer, over the "
                    f"limit of {_MOST_WEIGHTS:,}."
                )
