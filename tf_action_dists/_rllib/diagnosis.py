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
from .._heads import metrics
from .types import ActionHead, Array, Leaf, Policy, SampleBatch

MOST_BATCHES, _MOST_ROWS = 8, 128  # the latter, of each
_LEAST_SHARE = 0.01  # of the entropy that a discrete leaf could have
_SPREADS = {True: (0.01, 3.0), False: (1e-3, 1e3)}  # the sound range, with bounds and without
_MOST_ON_BOUND = 0.95
Noted = tuple[SampleBatch, dict[tf.Tensor, Array] | None]  # A batch, and a graph's feeds for it.


class Diagnosis:
    """`head` is the one whose inputs the policy's model gives."""

    def __init__(self, policy: Policy, head: ActionHead) -> None:
        self._policy, self._head = policy, head
        self._said: set[tuple[str, str]] = set()  # Each remark is a warning only once.
        self._groups: list[list[int]] = []  # These leaves are measured together.
        self._latest: Noted | None = None
        self._kept: tuple[Noted, ...] = ()  # It keeps each `_stride`th since the last report.
        self._count, self._stride = 0, 1
        self._earlier: tuple[Noted, Array] | None = None  # The last report's, with its outputs.

    def note(self, batch: SampleBatch, feeds: dict[tf.Tensor, Array] | None = None) -> None:
        """One batch alone may hold just one phase of episodes that all began together."""
        self._latest = noted = batch, feeds
        self._count += 1
        if self._count % self._stride == 0:
            self._kept += (noted,)
        if len(self._kept) == MOST_BATCHES:
            self._kept, self._stride = self._kept[1::2], 2 * self._stride

    def _outputs(self, noted: Noted) -> Array:
        """The model's present outputs for a batch."""
        return self._carrying_outputs(*noted)[:, : self._policy._input_width]

    def _carrying_outputs(self, batch: SampleBatch, feeds: dict[tf.Tensor, Array] | None) -> Array:
        policy = self._policy
        if feeds is not None:
            return policy.get_session().run(policy._dist_inputs, feeds)
        batch = policy._lazy_tensor_dict(batch.copy(shallow=True))
        batch.set_training(False)
        if set(policy.model.view_requirements) == {SampleBatch.OBS}:
            return policy._inputs_for(policy, batch[SampleBatch.OBS]).numpy()
        return policy.model(batch)[0].numpy()

    @functools.cached_property
    def _measure(self) -> Callable[[Array, Array, Array], Any]:
        def measure(*inputs: tf.Tensor) -> Any:
            cls = class_for(self._head)
            now, before, after = (cls(x, self._policy.model) for x in inputs)
            has_kl = all(part.family.stochastic for part in self._head.parts)
            self._groups, sums = metrics.measure(now)
            return sums, {"kl": tf.reduce_mean(before.kl(after))} if has_kl else {}

        spec, session = tf.TensorSpec([None, self._policy._input_width]), self._policy.get_session()
        if session is None:
            return tf.function(measure, [spec] * 3, autograph=False)
        with session.graph.as_default():
            inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for _ in range(3)]
            fetches = measure(*inputs)
        return lambda *values: session.run(fetches, dict(zip(inputs, values, strict=True)))

    def report(self) -> dict[str, Any] | None:
        if (noted := self._latest) is None:
            return None
        with self._policy._lock:
            now = self._outputs(noted)
            before = np.asarray(dict.get(noted[0], SampleBatch.ACTION_DIST_INPUTS))
            if self._policy._NEEDS_BEHAVIOUR_LOGP and before.shape == now.shape:
                pair = [_real_rows(noted, x) for x in (before, now)]
            elif self._earlier:  # a replay buffer's or a file's rows are from any time
                old, before = self._earlier
                pair = [_real_rows(old, x) for x in (before, self._outputs(old))]
            else:
                pair = []
            others = [each for each in self._kept if each is not noted]
            rows = np.concatenate([_real_rows(x, self._outputs(x)) for x in (*others, noted)])
            self._earlier, self._kept, self._count, self._stride = (noted, now), (), 0, 1
            sums, moved = self._measure(rows, *(pair or [rows, rows]))
        report: dict[str, Any] = {k: float(x) for k, x in moved.items() if pair}
        report |= {"leaves": {}, "remarks": []}
        for part, found in zip(self._head.parts, metrics.by_leaf(self._groups, sums), strict=True):
            name = part.leaf.name
            report["leaves"][name] = {key: float(x.mean()) for key, x in found.items()}
            for kind, words in (
                _remarks(part.leaf, found) if self._policy._EXPLORES_BY_DRAWING else ()
            ):
                subject = f"The leaf '{name}'" if part.leaf.path else "The action"
                report["remarks"].append(remark := f"{subject} {kind}: {words}.")
                if (name, kind) not in self._said:
                    self._said.add((name, kind))
                    warnings.warn(remark, stacklevel=1)
        return report


def _real_rows(noted: Noted, x: Array) -> Array:
    """Without the padding of a recurrent model's sequences, and not too many."""
    lengths = dict.get(noted[0], SampleBatch.SEQ_LENS)
    if lengths is not None and len(lengths) and "state_in_0" in noted[0]:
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
        share = max((found["entropy"] / found["max_entropy"]).item(), 0)
        yield "has collapsed", f"its entropy is {share:.2%} of the most, so it no longer explores"
    if "on_bound" in found and (flags := found["on_bound"] > _MOST_ON_BOUND).any():
        yield (
            "is saturated",
            f"{found['on_bound'].max():.0%} of its draws lie on a bound{among(flags)}",
        )
