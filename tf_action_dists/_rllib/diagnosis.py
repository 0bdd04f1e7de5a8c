"""`diagnose=True`: how each leaf explores, and how far the policy moves.

It is measured once in an iteration, on a few of the batches that the policy learned from, so that
the updates themselves are as fast as without it, and the same.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .._distributions.factory import class_for
from .._heads.gauges import gauges
from .hooks import PolicyMixin
from .types import ActionHead, Array, Leaf, SampleBatch

_MOST_BATCHES, _MOST_ROWS = 8, 128  # the latter, of each
_LEAST_SHARE = 0.01  # of the entropy that a discrete leaf could have
_SPREADS = {True: (0.01, 3.0), False: (1e-3, 1e3)}  # the sound range, with bounds and without
_MOST_ON_BOUND = 0.95
Lesson = tuple[SampleBatch, dict[Any, Any] | None]  # a batch, and a graph's feeds for it


class Diagnosed(PolicyMixin):
    _diagnoses = False
    _said: frozenset[tuple[str, str]] = frozenset()  # each remark is a warning only once
    _latest: Lesson | None = None
    _lessons: tuple[Lesson, ...] = ()  # each `_stride`th since the last diagnosis
    _count, _stride = 0, 1
    _earlier: tuple[Lesson, Array] | None = None  # of the last diagnosis, with its outputs

    @property
    def _chooser(self) -> ActionHead:
        """The head whose inputs the model gives."""
        return self._head

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        results = super().learn_on_batch(postprocessed_batch)
        if self._diagnoses and self.framework == "tf2":
            self._note((postprocessed_batch.copy(shallow=True), None))
        return results

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Any:
        feeds = super()._get_loss_inputs_dict(train_batch, shuffle)
        if self._diagnoses and self._is_built:
            self._note((train_batch, dict(feeds)))
        return feeds

    def _note(self, lesson: Lesson) -> None:
        """One batch alone may hold just one phase of episodes that all began together."""
        self._latest, self._count = lesson, self._count + 1
        if self._count % self._stride == 0:
            self._lessons += (lesson,)
        if len(self._lessons) == _MOST_BATCHES:
            self._lessons, self._stride = self._lessons[1::2], 2 * self._stride

    def _outputs(self, lesson: Lesson) -> Array:
        """The model's present outputs for a batch."""
        batch, feeds = lesson
        if feeds is not None:
            return self.get_session().run(self._dist_inputs, feeds)
        batch = self._lazy_tensor_dict(batch.copy(shallow=True))
        batch.set_training(False)
        if set(self.model.view_requirements) == {SampleBatch.OBS}:
            return self._inputs_for(self, batch[SampleBatch.OBS]).numpy()
        return self.model(batch)[0].numpy()

    @functools.cached_property
    def _measure(self) -> Callable[[Array, Array, Array], Any]:
        def measure(*inputs: tf.Tensor) -> Any:
            cls = class_for(self._chooser)
            now, before, after = (cls(x, self.model) for x in inputs)
            has_kl = all(part.family.stochastic for part in self._head.parts)
            return gauges(now), {"kl": tf.reduce_mean(before.kl(after))} if has_kl else {}

        spec, session = tf.TensorSpec([None, self._input_width]), self.get_session()
        if session is None:
            return tf.function(measure, [spec] * 3, autograph=False)
        with session.graph.as_default():
            inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for _ in range(3)]
            fetches = measure(*inputs)
        return lambda *values: session.run(fetches, dict(zip(inputs, values, strict=True)))

    def _diagnosis(self) -> dict[str, Any] | None:
        if (lesson := self._latest) is None:
            return None
        with self._lock:
            now = self._outputs(lesson)
            before = np.asarray(dict.get(lesson[0], SampleBatch.ACTION_DIST_INPUTS))
            if self._NEEDS_BEHAVIOUR_LOGP and before.shape == now.shape:
                pair = [_real_rows(lesson, x) for x in (before, now)]
            elif self._earlier:  # a replay buffer's or a file's rows are from any time
                old, before = self._earlier
                pair = [_real_rows(old, x) for x in (before, self._outputs(old))]
            else:
                pair = []
            others = [each for each in self._lessons if each is not lesson]
            rows = np.concatenate([_real_rows(x, self._outputs(x)) for x in (*others, lesson)])
            self._earlier, self._lessons, self._count, self._stride = (lesson, now), (), 0, 1
            each, moved = self._measure(rows, *(pair or [rows, rows]))
        report: dict[str, Any] = {k: float(x) for k, x in moved.items() if pair}
        report |= {"leaves": {}, "remarks": []}
        for part, found in zip(self._chooser.parts, each, strict=True):
            found = {key: np.asarray(x) for key, x in found.items()}
            name = part.leaf.name
            report["leaves"][name] = {key: float(x.mean()) for key, x in found.items()}
            for kind, words in _remarks(part.leaf, found) if self._EXPLORES_BY_DRAWING else ():
                subject = f"The leaf '{name}'" if part.leaf.path else "The action"
                report["remarks"].append(remark := f"{subject} {kind}: {words}.")
                if (name, kind) not in self._said:
                    self._said |= {(name, kind)}
                    warnings.warn(remark, stacklevel=1)
        return report


def _real_rows(lesson: Lesson, x: Array) -> Array:
    """Without the padding of a recurrent model's sequences, and not too many."""
    lengths = dict.get(lesson[0], SampleBatch.SEQ_LENS)
    if lengths is not None and len(lengths) and "state_in_0" in lesson[0]:
        x = x[(np.arange(len(x) // len(lengths)) < np.asarray(lengths)[:, None]).ravel()]
    return x[:: -(-len(x) // _MOST_ROWS)]


def _remarks(leaf: Leaf, found: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    def among(flags: Array) -> str:
        return f", in {flags.sum()} of its {flags.size} elements" if flags.size > 1 else ""

    if "spread" in found:
        spread, (least, most) = found["spread"], _SPREADS[leaf.is_bounded]
        unit = " half ranges" * leaf.is_bounded
        if (flags := spread < least).any():
            words = f"its spread is down to {spread.min():.2g}{unit}{among(flags)}"
            yield "has collapsed", f"{words}, so it no longer explores"
        if (flags := spread > most).any():
            yield "is running away", f"its spread is up to {spread.max():.3g}{unit}{among(flags)}"
    elif leaf.is_discrete and found.get("entropy", np.inf) < _LEAST_SHARE * found.get(
        "max_entropy", 0
    ):
        share = max(found["entropy"] / found["max_entropy"], 0)
        yield "has collapsed", f"its entropy is {share:.2%} of the most, so it no longer explores"
    if "on_bound" in found and (flags := found["on_bound"] > _MOST_ON_BOUND).any():
        yield (
            "is saturated",
            f"{found['on_bound'].max():.0%} of its draws lie on a bound{among(flags)}",
        )
