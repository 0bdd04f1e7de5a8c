"""RLlib's models for leaves over rows. Checkpoints depend on their layers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.policy.rnn_sequencing import add_time_dimension

from ..._agent import Candidates
from ..._agent.resizing import padded
from ..._heads.rows import Block, Role, blocks_of
from ..._numerics.shapes import dims
from ..types import Config, Nest, SampleBatch, Space, Tree
from .encoder import Dense, Encoder, Layers, activation_of, see

_REFUSED = {
    "custom_model": "It has a network of its own",
    "use_attention": "Attention over time is not built; row_attention=True is that among rows",
    "no_final_linear": "Its last layer must be linear",
    "lstm_use_prev_action": "The last action's form would depend on the number of rows",
    "lstm_use_prev_reward": "Put the last reward in the observation",
}


class Design(NamedTuple):
    """What a network must know beyond its model's config."""

    candidates: Candidates
    attends: bool
    frees_log_std: bool = False
    is_recurrent: bool = False


def check_model(config: Config) -> None:
    is_ours = getattr(config.get("custom_model"), "__module__", None) == __name__  # as in a tower
    for key, reason in _REFUSED.items():
        if config.get(key) and not (is_ours and key == "custom_model"):
            raise ValueError(f"picks and for_each cannot work with the model's {key}. {reason}.")
    if not config["fcnet_hiddens"]:
        raise ValueError("picks and for_each need at least one layer in fcnet_hiddens.")


class _Outputs(tf.Module):
    """A linear layer whose outputs have roles."""

    def __init__(self, name: str, inputs: int, roles: np.ndarray) -> None:
        super().__init__()
        roles = roles.ravel()
        self._reads = (roles <= Role.EMBEDDING).astype(np.float32)
        self._is_spread = (roles == Role.SPREAD).astype(np.float32)
        gains = np.where(roles == Role.EMBEDDING, 1, 0.01).astype(np.float32)
        self.dense = Dense(name, inputs, len(roles), gain=gains)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y = self.dense(x)
        return y if self._reads.all() else y * self._reads + self.dense.bias * self._is_spread


def _joined(blocks: Iterable[Block]) -> list[Block]:
    """Neighbours without rows share one layer."""
    found: list[Block] = []
    for is_plain, group in itertools.groupby(blocks, lambda block: block.part is None):
        own = list(group)
        found += [Block(None, np.hstack([b.roles.ravel() for b in own]))] if is_plain else own
    return found


class _Scorer(tf.Module):
    """It writes the blocks' outputs, from the codes of the rows and the summary."""

    def __init__(
        self, name: str, candidates: Candidates, blocks: Sequence[Block], config: Config, width: int
    ) -> None:
        super().__init__()
        size, given = config["fcnet_hiddens"][-1], config.get("post_fcnet_hiddens")
        sizes = [size, *(given or [size])]
        activation = activation_of(config["post_fcnet_activation" if given else "fcnet_activation"])
        keys = sorted({block.part.key for block in blocks if block.part})
        self.hidden = {
            key: Layers(f"{name}/scores_{i}", sizes, activation, width)
            for i, key in enumerate(keys)
        }
        self.of_rows, self.of_summary = {}, {}
        for i, (part, roles) in enumerate(blocks):
            if part:
                self.of_rows[str(i)] = _Outputs(f"{name}/row_outputs_{i}", sizes[-1], roles)
            if fixed := candidates.fixed_actions(part) if part else 1:
                every = np.tile(roles.ravel(), fixed)
                self.of_summary[str(i)] = _Outputs(f"{name}/outputs_{i}", width, every)

    def __call__(
        self,
        candidates: Candidates,
        blocks: Sequence[Block],
        x: tf.Tensor,
        codes: dict[str, tf.Tensor],
        summary: tf.Tensor,
    ) -> tf.Tensor:
        hidden, found = {key: own(codes[key], summary) for key, own in self.hidden.items()}, []
        for i, (part, roles) in enumerate(blocks):
            if part is None:
                found.append(self.of_summary[str(i)](summary))
                continue
            y, table = self.of_rows[str(i)](hidden[part.key]), candidates.rows[part.key].nodes
            if dims(y)[1] != len(table):
                y = padded(y, 1, len(table) - tf.shape(y)[1])
                y = tf.reshape(y, [-1, len(table), roles.size])
            if table.count is not None and (flags := roles.ravel() == Role.ABSENCE).any():
                y += tf.cast(~table.present(x), tf.float32)[..., None] * flags.astype(np.float32)
            if fixed := self.of_summary.get(str(i)):
                shape = [-1, candidates.fixed_actions(part), roles.size]
                y = tf.concat([y, tf.reshape(fixed(summary), shape)], 1)
            if len(roles) > 1:
                y = tf.transpose(tf.reshape(y, [-1, part.length, *roles.shape]), [0, 2, 1, 3])
            found.append(tf.reshape(y, [-1, part.length * roles.size]))
        return tf.concat(found, 1)


def _flat(candidates: Candidates) -> Space:
    """Given the nest, RLlib would take each observation apart again."""
    return gym.spaces.Box(-np.inf, np.inf, (candidates.encoding.width,))


class CandidateNetwork(TFModelV2):
    """It gives a head's masked inputs, and a value unless `values` is 0."""

    def __init__(
        self,
        obs_space: Space,
        action_space: Space,
        num_outputs: int | None,
        config: Config,
        name: str,
        *,
        design: Design,
        values: int = 1,
    ) -> None:
        self._candidates = candidates = design.candidates
        super().__init__(_flat(candidates), action_space, candidates.head.width, config, name)
        encoder = functools.partial(
            Encoder, candidates=candidates, config=config, attends=design.attends
        )
        self.encoder, size = encoder(f"{name}_actor"), config["fcnet_hiddens"][-1]
        self._cells = config["lstm_cell_size"] if design.is_recurrent else 0
        if self._cells:
            self.lstm = tf.keras.layers.LSTM(self._cells, return_sequences=True, return_state=True)
            with tf.name_scope("lstm"):
                self.lstm.build((None, None, size))
        self._blocks, width = self._blocks_of(design, values), size + self._cells
        self.scorer = _Scorer(f"{name}_actor", candidates, self._blocks, config, width)
        is_apart = values and not (config.get("vf_share_layers") or self._cells)
        self.critic_encoder = encoder(f"{name}_critic") if is_apart else None
        if values:
            activation = activation_of(config["fcnet_activation"])
            inputs = width + len(candidates.rows)
            self.critic = Layers(f"{name}_critic/hidden", [inputs, size], activation)
            self.value = Dense(f"{name}_critic/value", size, values, gain=0.01)

    def _blocks_of(self, design: Design, values: int) -> list[Block]:
        structure, frees = design.candidates.head.structure, design.frees_log_std
        steps = (structure.steps[i] for i in structure.laid_out)
        each = (blocks_of(structure.steps, step, frees_log_std=frees) for step in steps)
        return _joined(itertools.chain(*each))

    def get_initial_state(self) -> list[np.ndarray]:
        return [np.zeros(self._cells, np.float32) for _ in range(2 * bool(self._cells))]

    def forward(self, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Tree:
        x = tf.cast(input_dict["obs_flat"], tf.float32)
        codes, summary = self.encoder(seen := see(self._candidates, x))
        if self._cells:
            steps = add_time_dimension(summary, seq_lens=seq_lens, framework="tf")
            steps = tf.ensure_shape(steps, [None, None, dims(summary)[1]])
            memory, *state = self.lstm(steps, initial_state=state)
            summary = tf.concat([summary, tf.reshape(memory, [-1, self._cells])], 1)
        self._latest = seen, summary
        outputs = self.scorer(self._candidates, self._blocks, x, codes, summary)
        return self._finished(outputs, x), state

    def _finished(self, outputs: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return self._candidates.masked(outputs, x)

    def _values(self) -> tf.Tensor:
        """A return often grows with the number of rows, which no mean or maximum tells."""
        seen, summary = self._latest
        summary = self.critic_encoder(seen)[1] if self.critic_encoder else summary
        counts = [tf.math.log(1 + each.count) for each in seen.rows.values()]
        return self.value(self.critic(tf.concat([summary, *counts], 1)))

    def value_function(self) -> tf.Tensor:
        return tf.reshape(self._values(), [-1])


def network_class(design: Design) -> type:
    """RLlib gives a model only its config, and would store whatever that held."""
    build = functools.partialmethod(CandidateNetwork.__init__, design=design)
    return type(CandidateNetwork.__name__, (CandidateNetwork,), {"__init__": build})


class QNetwork(CandidateNetwork):
    """It gives the state's value plus each action's own score, as `[batch, actions x atoms]`."""

    def __init__(self, design: Design, config: Config, name: str, atoms: int = 1) -> None:
        space, config = design.candidates.head.space, config | {"vf_share_layers": True}
        super().__init__(space, space, None, config, name, design=design, values=atoms)

    def _blocks_of(self, design: Design, values: int) -> list[Block]:
        return [Block(design.candidates.leaves[0], np.full((1, values), Role.OUTPUT))]

    def _finished(self, outputs: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        self.state_value = self._values()
        return outputs + tf.tile(self.state_value, [1, self.num_outputs])


class SoftModel(SACTFModel):
    """SAC's actor and critics for one pick."""

    def __init__(self, design: Design, config: Config, name: str) -> None:
        self._design, space = design, design.candidates.head.space
        keys = "policy_model_config", "q_model_config"
        own = {key: config["model"] | config[key] for key in keys}
        own |= {key: config[key] for key in ("twin_q", "initial_alpha")}
        super().__init__(_flat(design.candidates), space, None, config["model"], name, **own)

    def build_policy_model(self, obs_space: Space, _: int, config: Config, name: str) -> TFModelV2:
        spaces = obs_space, self.action_space
        return CandidateNetwork(*spaces, None, config, name, design=self._design, values=0)

    def build_q_model(self, _: Space, __: Space, ___: int, config: Config, name: str) -> TFModelV2:
        return QNetwork(self._design, config, name)
