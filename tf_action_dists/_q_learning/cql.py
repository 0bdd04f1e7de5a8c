"""Conservative Q-learning: CQL(H) with importance sampling (Kumar et al. 2020, appendix F)."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .expectations import Drawn, repeat
from .sac import Networks, least, summary
from .transitions import Losses, Transitions


def loss(
    batch: Transitions,
    nets: Networks,
    actions: Drawn,
    *,
    bounds: np.ndarray,
    draws: int,
    temperature: float,
    weight: float,
    is_cloning: tf.Tensor,
) -> Losses:
    """`bounds` has the lowest and the highest features, between which it draws uniformly."""
    alpha = tf.stop_gradient(tf.exp(nets.log_alpha))
    inputs, next_inputs = nets.actor(batch.obs), nets.actor(batch.next_obs)

    # The backup has no entropy bonus, as in the paper's experiments.
    next_q = least(nets.target_critics(batch.next_obs, actions.expectation(next_inputs).features))
    returns = tf.stop_gradient(batch.rewards + batch.discounts * next_q[:, 0])

    low, span = bounds[0], bounds[1] - bounds[0]
    uniform = low + span * tf.random.uniform([tf.shape(inputs)[0], draws, len(span)])
    proposals, logps = [uniform], [tf.zeros_like(uniform[..., 0]) - np.log(span[span > 0]).sum()]
    for each in (next_inputs, inputs):
        drawn = actions.expectation(repeat(each, draws))
        proposals.append(tf.reshape(drawn.features, [-1, draws, len(span)]))
        logps.append(-tf.reshape(drawn.entropies, [-1, draws]))
    features = tf.concat([actions.features(batch.actions)[:, None], *proposals], 1)
    values, logp = nets.critics(batch.obs, features), tf.concat(logps, 1)
    taken = [q[:, 0] for q in values]
    soft_maxima = [tf.reduce_logsumexp((q[:, 1:] - logp) / temperature, 1) for q in values]
    penalties = [
        weight * tf.reduce_mean(temperature * soft - q)
        for soft, q in zip(soft_maxima, taken, strict=True)
    ]
    critic_losses = [
        tf.reduce_mean(tf.square(q - returns)) + penalty
        for q, penalty in zip(taken, penalties, strict=True)
    ]

    now = actions.expectation(inputs)
    q = now.mean(least(nets.critics(batch.obs, now.features)))
    gain = tf.where(is_cloning, actions.distribution(inputs).logp(batch.actions), q)
    actor_loss = -tf.reduce_mean(gain + alpha * now.entropies[:, 0])
    alpha_loss = nets.log_alpha * tf.stop_gradient(tf.reduce_mean(now.entropies - now.targets))

    found = summary(actor_loss, critic_losses, alpha_loss, taken, returns, alpha, now.targets[0])
    found.stats["cql_loss"] = tf.add_n(penalties) / len(penalties)
    return found
