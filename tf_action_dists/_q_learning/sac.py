"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018; Christodoulou 2019)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from .._types import Tree
from .expectations import Actions
from .transitions import Losses, Transitions, q_stats

# They take observations and features `[rows, cases, width]`, and each gives `[rows, cases]`.
Critics = Callable[[Tree, tf.Tensor | None], list[tf.Tensor]]


class Networks(NamedTuple):
    actor: Callable[[Tree], tf.Tensor]
    critics: Critics
    target_critics: Critics
    log_alpha: tf.Tensor  # It has one element, or one for each leaf.


def loss(batch: Transitions, nets: Networks, actions: Actions) -> Losses:
    alpha = tf.stop_gradient(tf.exp(nets.log_alpha))

    later = actions.expectation(nets.actor(batch.next_obs))
    next_q = later.mean(least(nets.target_critics(batch.next_obs, later.features)))
    next_value = next_q + tf.reduce_sum(alpha * later.bonuses, 1)
    returns = tf.stop_gradient(batch.rewards + batch.discounts * next_value)
    taken = [q[:, 0] for q in nets.critics(batch.obs, actions.features(batch.actions)[:, None])]
    critic_losses = [tf.reduce_mean(batch.weights * half_square(q - returns)) for q in taken]

    now = actions.expectation(nets.actor(batch.obs))
    q = now.mean(least(nets.critics(batch.obs, now.features)))
    actor_loss = -tf.reduce_mean(q + tf.reduce_sum(alpha * now.bonuses, 1))

    targets = tf.reduce_mean(now.targets, 0)
    surplus = tf.stop_gradient(tf.reduce_mean(now.entropies, 0) - targets)
    alpha_loss = tf.reduce_sum(nets.log_alpha * surplus)

    found = summary(actor_loss, critic_losses, alpha_loss, taken, returns, alpha, targets)
    for i, name in enumerate(actions.names):
        found.stats[f"alpha_parts/{name}"] = alpha[i]
        found.stats[f"target_entropy_parts/{name}"] = targets[i]
    return found


def half_square(errors: tf.Tensor) -> tf.Tensor:
    return tf.square(errors) / 2


def least(twins: list[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(tf.minimum, twins)


def summary(
    actor_loss: tf.Tensor,
    critic_losses: list[tf.Tensor],
    alpha_loss: tf.Tensor,
    taken: list[tf.Tensor],
    returns: tf.Tensor,
    alpha: tf.Tensor,
    targets: tf.Tensor,
) -> Losses:
    parts = {"actor": actor_loss, "critic": tf.add_n(critic_losses), "alpha": alpha_loss}
    td_errors = tf.add_n([tf.abs(q - returns) for q in taken]) / len(taken)
    stats = q_stats(taken[0], td_errors) | {"actor_loss": actor_loss, "alpha_loss": alpha_loss}
    stats |= {"critic_loss": parts["critic"] / len(taken), "alpha_value": tf.reduce_mean(alpha)}
    return Losses(parts, td_errors, stats | {"target_entropy": tf.reduce_sum(targets)})
