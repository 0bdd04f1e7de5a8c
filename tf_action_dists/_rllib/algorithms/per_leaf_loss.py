"""RLlib's loss for a continuous SAC, shown an `Outlook` in place of a draw.

Its entropy bonus becomes Σ alpha (entropy - target) over the leaves that count. Without the
target, a choice would be paid for bringing a leaf with it whose entropy is large in its units.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf
from ray.rllib.algorithms.sac import sac_tf_policy

from ..._heads import Cases, Elements, Outlook, Step, Visit
from ..hooks import replaced
from ..types import ModelV2, Nest, Policy, SampleBatch
from . import entropy_targets


class _Shown(NamedTuple):
    """What the loss takes for a distribution. It is given an alpha of 1."""

    outlook: Outlook
    alpha: tf.Tensor

    def sample(self) -> Outlook:
        return self.outlook

    def logp(self, _: Outlook) -> tf.Tensor:
        return tf.reduce_sum(self.alpha * (self.outlook.measures - self.outlook.entropies), 1)


class PerLeafLoss:
    def __init__(self, elements: Elements, target_entropy: object) -> None:
        self._elements, self._cases = elements, Cases(elements)
        self._chosen = entropy_targets.chosen(target_entropy, elements.head)
        self.stats: dict[str, tf.Tensor] = {}  # of the latest call

    def _target(self, step: Step, visit: Visit) -> tf.Tensor:
        if step.place not in self._chosen:
            return entropy_targets.automatic(visit)
        return visit.zeros() + self._chosen[step.place] / len(self._elements.scopes[step.place])

    def __call__(self, policy: Policy, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        alpha, head_class, shown = tf.exp(model.log_alpha), policy._head_class, []

        def show(inputs: tf.Tensor, _: Nest) -> _Shown:
            outlook = self._cases.outlook(lambda x: head_class(x, model), inputs, self._target)
            shown.append(outlook)
            return _Shown(outlook, tf.stop_gradient(alpha))

        with (
            replaced(batch, actions=self._elements.features(batch[SampleBatch.ACTIONS])),
            replaced(vars(policy), dist_class=show),
            replaced(vars(model), alpha=1.0),
        ):
            sac_tf_policy.sac_actor_critic_loss(policy, model, None, batch)
        entropies, targets = (tf.reduce_mean(x, 0) for x in (shown[0].entropies, shown[0].measures))
        policy.alpha_loss = tf.reduce_sum(model.log_alpha * tf.stop_gradient(entropies - targets))
        policy.alpha_value = alpha
        self.stats = {"target_entropy": tf.reduce_sum(targets)}
        for place, part in enumerate(self._elements.head.parts):
            name = part.leaf.name
            self.stats[f"alpha_parts/{name}"] = alpha[place]
            self.stats[f"target_entropy_parts/{name}"] = targets[place]
        return policy.actor_loss + tf.add_n(policy.critic_loss) + policy.alpha_loss
