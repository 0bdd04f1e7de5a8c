"""RLlib's Q-network and `QLoss`, with each branch of an action shown as a transition of its own.

All the branches learn one target, made from the mean of their best next Q-values. A list of whole
actions is a single branch, and then this is RLlib's DQN.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import tensorflow as tf
from ray.rllib.algorithms.dqn.dqn_tf_policy import QLoss
from ray.rllib.utils.tf_utils import huber_loss, l2_loss

from ..._numerics.shapes import dims
from ..types import Config, ModelV2, SampleBatch
from .q_layouts import Layout


class QValues(NamedTuple):
    values: tf.Tensor
    atoms: tf.Tensor  # logits, `[rows, values, num_atoms]`
    inputs: tf.Tensor  # of the distribution, with the mask


def _centred(x: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
    """Less the mean of each branch, along the second of three axes."""
    runs, atoms = [(n, len(list(run))) for n, run in itertools.groupby(sizes)], dims(x)[2]
    found = []
    for (n, count), piece in zip(runs, tf.split(x, [n * k for n, k in runs], 1), strict=True):
        table = tf.reshape(piece, [-1, n, atoms])
        table -= tf.reduce_mean(table, 1, keepdims=True)
        found.append(tf.reshape(table, [-1, n * count, atoms]))
    return tf.concat(found, 1)


def q_values(layout: Layout, config: Config, model: ModelV2, batch: SampleBatch) -> QValues:
    out, _ = model(batch, [], None)
    scores, support, atoms, *_ = model.get_q_value_distributions(out)
    has_atoms = config["num_atoms"] > 1
    atoms = atoms if has_atoms else scores[..., None]
    if config["dueling"]:
        atoms = model.get_state_value(out)[:, None] + _centred(atoms, layout.sizes)
    values = tf.reduce_sum(support * tf.nn.softmax(atoms) if has_atoms else atoms, 2)
    mask = getattr(out, "tfad_mask", None)
    return QValues(values, atoms, layout.masked(values, mask, strict=False))


def _shares(counts: tf.Tensor) -> tf.Tensor:
    ones = tf.cast(counts, tf.float32)
    return ones / tf.maximum(tf.reduce_sum(ones, 1, keepdims=True), 1)


def loss(
    layout: Layout, config: Config, model: ModelV2, target: ModelV2, batch: SampleBatch
) -> QLoss:
    def at(network: ModelV2, column: str) -> QValues:
        return q_values(layout, config, network, SampleBatch({SampleBatch.OBS: batch[column]}))

    def picked(x: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, columns, batch_dims=1)

    def for_each_branch(x: tf.Tensor) -> tf.Tensor:
        return tf.repeat(tf.stop_gradient(tf.cast(x, tf.float32)), branches, 0)

    branches = len(layout.sizes)
    now, later = at(model, SampleBatch.OBS), at(target, SampleBatch.NEXT_OBS)
    best, counts = layout.best(
        (at(model, SampleBatch.NEXT_OBS) if config["double_q"] else later).inputs
    )
    shares = _shares(counts)
    next_value = tf.reduce_sum(shares * picked(later.values, best), 1)
    next_atoms = tf.reduce_sum(shares[..., None] * tf.nn.softmax(picked(later.atoms, best)), 1)
    taken, counts = layout.columns(batch[SampleBatch.ACTIONS])
    shares = _shares(counts)
    found = QLoss(
        tf.reshape(picked(now.values, taken), [-1]),
        tf.reshape(picked(now.atoms, taken), [-1, config["num_atoms"]]),
        for_each_branch(next_value),
        for_each_branch(next_atoms),
        for_each_branch(batch["weights"]) * tf.reshape(shares * branches, [-1]),
        for_each_branch(batch[SampleBatch.REWARDS]),
        for_each_branch(batch[SampleBatch.TERMINATEDS]),
        *(config[key] for key in ("gamma", "n_step", "num_atoms", "v_min", "v_max")),
        huber_loss if config["td_error_loss_fn"] == "huber" else l2_loss,
    )
    errors = tf.reshape(found.td_error, [-1, branches])
    found.td_error = tf.reduce_sum(shares * (tf.abs(errors) if branches > 1 else errors), 1)
    found.stats["mean_td_error"] = tf.reduce_mean(found.td_error)
    return found
