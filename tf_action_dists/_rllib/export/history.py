"""What a model recalls of earlier steps, as states that the caller of an export hands back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ... import _spaces
from ..._spaces import codec
from ..hooks import wrapped
from ..types import ModelV2, Nest, Policy, SampleBatch, Stock

_REWARD = "prev_reward"


class _Memory(NamedTuple):
    view: str  # the model's name for it
    steps: int  # the length of its time axis, or 0 if it has none
    start: np.ndarray  # its value for one step before an episode


class History:
    """The model's own states come first, then its previous actions, and then its rewards.

    A state is kept as its difference from the first one, so every episode begins with zeros.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, views = policy, policy.model.view_requirements
        self._leaves = _spaces.leaves(policy.action_space)
        own = [name for name in views if name.startswith("state_in_")]
        firsts = policy.model.get_initial_state()
        starts = {
            f"state_in_{i}": np.asarray(firsts[i]) if i < len(firsts) else None
            for i in range(len(own))
        }
        starts[SampleBatch.PREV_ACTIONS] = np.zeros(sum(leaf.size for leaf in self._leaves))
        starts[SampleBatch.PREV_REWARDS] = np.zeros(())
        given = [(name, [0]) for name in (SampleBatch.OBS, *(views[n].data_col for n in own))]
        self._memories: list[_Memory] = []
        for name, view in views.items():
            shifts = view.shift_arr.tolist()
            if name in starts and shifts == list(range(-len(shifts), 0)):
                start = np.zeros(view.space.shape) if starts[name] is None else starts[name]
                steps = len(shifts) if isinstance(view.shift, (str, list)) else 0
                self._memories.append(_Memory(name, steps, np.asarray(start, np.float32)))
            elif view.used_for_compute_actions and (name, shifts) not in given:
                raise ValueError(
                    f"The model reads {name!r}, which cannot be exported. An export recalls only "
                    "its states, and the latest actions and rewards."
                )
        self._memories.sort(key=lambda memory: list(starts).index(memory.view))
        self._own = len(own)
        # One reward needs no state: the caller gives it.
        self._kept = [m for m in self._memories if m.steps or m.view != SampleBatch.PREV_REWARDS]
        self.shapes = {
            f"state_in_{i}": (m.steps,) * bool(m.steps) + m.start.shape
            for i, m in enumerate(self._kept)
        }
        if any(m.view == SampleBatch.PREV_REWARDS for m in self._memories):
            self.shapes[_REWARD] = ()

    def _recalled(self, past: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        pairs = zip(self._kept, past, strict=False)
        found = {m.view: x + m.start if m.start.any() else x for m, x in pairs}
        if _REWARD in self.shapes:
            found[SampleBatch.PREV_REWARDS] = _pushed(found.get(SampleBatch.PREV_REWARDS), past[-1])
        return found

    def run(
        self, obs: Nest, past: Sequence[tf.Tensor], *, without_loops: bool
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The model's outputs and new states."""
        model, columns = self._policy.model, self._recalled(past)
        states = [columns.pop(f"state_in_{i}") for i in range(self._own)]
        if SampleBatch.PREV_ACTIONS in columns:
            columns[SampleBatch.PREV_ACTIONS] = self._as_taken(columns[SampleBatch.PREV_ACTIONS])
        batch = SampleBatch({SampleBatch.OBS: obs, **columns}, _is_training=False)
        with _single_steps(model, states) if without_loops else contextlib.nullcontext():
            return model(batch, states, tf.ones(tf.shape(past[0])[:1], tf.int32))

    def _as_taken(self, columns: tf.Tensor) -> Nest:
        """Previous actions, in the form that a sample batch holds them."""
        space, lead = self._policy.action_space, [-1, *columns.shape[1:-1]]
        if _spaces.children(space) and not self._policy.config["_disable_action_flattening"]:
            return columns
        values = (
            tf.reshape(tf.cast(x, tf.int64) if leaf.is_discrete else x, [*lead, *leaf.shape])
            for leaf, x in zip(self._leaves, codec.by_leaf(space, columns), strict=True)
        )
        return _spaces.pack(space, values)

    def after(
        self, past: Sequence[tf.Tensor], states: Sequence[tf.Tensor], actions: list[tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """The states for the next step, given the model's new ones and each leaf's action."""
        found = {}
        for i, (memory, before) in enumerate(zip(self._kept, past, strict=False)):
            if memory.view == SampleBatch.PREV_REWARDS:
                new = past[-1]
            elif memory.view == SampleBatch.PREV_ACTIONS:
                new = codec.to_columns(self._policy.action_space, actions)
            else:
                new = tf.reshape(states[i], [-1, *memory.start.shape])
                new = new - memory.start if memory.start.any() else new
            found[f"state_out_{i}"] = _pushed(before if memory.steps else None, new)
        return found


def _pushed(window: tf.Tensor | None, new: tf.Tensor) -> tf.Tensor:
    return new if window is None else tf.concat([window[:, 1:], new[:, None]], 1)


def _recurrent_layers(model: ModelV2) -> Iterator[Any]:
    for part in vars(model).values():
        for layer in (part, *part.submodules) if isinstance(part, tf.Module) else ():
            if isinstance(layer, tf.keras.layers.RNN):
                yield layer


@contextlib.contextmanager
def _single_steps(model: ModelV2, states: Sequence[tf.Tensor]) -> Iterator[None]:
    """A Keras layer that starts from the policy's state runs over time, and so for one step."""

    def step_of(layer: Any) -> Stock:
        def call(loop: Stock, inputs: Nest, *args: object, **kwargs: Any) -> Any:
            x, *first = tf.nest.flatten([inputs, kwargs.get("initial_state") or []])
            is_over_time = first and all(any(s is own for own in states) for s in first)
            if not (is_over_time and layer.return_state) or layer.time_major:
                return loop(inputs, *args, **kwargs)
            out, after = layer.cell(x[:, 0], first, training=False)
            return [out[:, None] if layer.return_sequences else out, *tf.nest.flatten(after)]

        return call

    with contextlib.ExitStack() as stack:
        for layer in set(_recurrent_layers(model)):
            stack.enter_context(wrapped(layer, "call", step_of(layer)))
        yield
