"""Tell from its shape what the mask of a leaf means."""

from __future__ import annotations

import math
from typing import NamedTuple

import tensorflow as tf

from .._numerics.shapes import Dims, dims, with_tail
from .masking import Mask, axes_of, refusal
from .part import Part
from .steps import Scope, Steps, size


class _Form(NamedTuple):
    """
    Attributes:
        tail: the mask's axes after those of the batch.
        parents: the steps that the first of those axes stand for.
        is_joint: the other axes are the elements of an autoregressive leaf.
    """

    tail: list[int]
    parents: Scope
    is_joint: bool = False


def _forms(steps: Steps, part: Part, own: Scope) -> list[_Form]:
    """List the forms that a leaf's mask may have, from the fewest axes to the most."""
    forms = []
    for parents in dict.fromkeys([(), axes_of(steps, steps[own[0]])]):
        axes = [n for i in parents for n in steps[i].leaf.branches]
        forms.append(_Form([*axes, part.family.mask_size], parents))
        if len(own) > 1 and part.is_chained:
            forms.append(_Form([*axes, *part.leaf.branches], parents, is_joint=True))
    return sorted(forms, key=lambda form: len(form.tail))


def _lead(shape: Dims, form: _Form) -> Dims | None:
    cut = len(shape) - len(form.tail)
    return shape[:cut] if cut >= 0 and shape[cut:] == form.tail else None


def _broadcasts(lead: Dims | None, batch: Dims) -> bool:
    if lead is None or len(lead) > len(batch):
        return False
    pairs = zip(reversed(lead), reversed(batch), strict=False)
    return all(n in (1, m, None) or m is None for n, m in pairs)


def _of_caller(forms: list[_Form], shape: Dims, batch: Dims, part: Part) -> _Form | None:
    """A mask's leading axes broadcast, so at some batch sizes it has two readings. That raises."""
    plain = [form for form in forms if not form.parents]
    ones = [1] * (len(forms[-1].tail) - len(plain[-1].tail))
    for form in (form._replace(tail=ones + form.tail) for form in plain if ones):
        lead = _lead(shape, form)
        if lead is not None and len(lead) == len(batch) and _broadcasts(lead, batch):
            return form
    fitting = [form for form in forms if _broadcasts(_lead(shape, form), batch)]
    # A constant's fixed axis is not taken for that of a batch whose size is unknown.
    known: Dims = [0 if n is None else n for n in batch]
    certain = [form for form in fitting if _broadcasts(_lead(shape, form), known)]
    if certain and math.prod(certain[0].tail) < math.prod(certain[-1].tail):
        by_row, shared = [*batch, *ones, *certain[0].tail], [1] * len(batch) + certain[-1].tail
        is_simple = len(batch) == len(ones) == 1
        first, second = (" (mask[:, None])", " (mask[None])") if is_simple else ("", "")
        raise ValueError(
            f"The mask for {part.leaf} has shape {shape}, which has two readings for a batch of "
            f"shape {batch}. Give it the shape {by_row}{first} if each row has a mask of its own, "
            f"or {shared}{second} if its axes stand for the parents' values."
        )
    return (certain or fitting or [None])[-1]  # type: ignore[list-item]


def _of_observation(forms: list[_Form], shape: Dims) -> _Form | None:
    """After one axis of rows and those of the parents, the entries may lie in any shape."""
    found = [form for form in forms if shape[1:] == form.tail] or [
        form
        for form in forms
        if not form.is_joint
        and shape[1 : len(form.tail)] == form.tail[:-1]
        and math.prod(shape[len(form.tail) :]) == form.tail[-1]  # type: ignore[arg-type]
    ]
    return found[0] if found else None


def read(
    steps: Steps, part: Part, own: Scope, allowed: tf.Tensor, batch: Dims | None
) -> list[tuple[int, Mask]]:
    """Give the masks of a leaf's steps `own`. `batch` is None for the mask in an observation."""
    forms = _forms(steps, part, own)
    if allowed.shape.rank is None:
        allowed = tf.ensure_shape(
            allowed, [None] * (1 if batch is None else len(batch)) + forms[0].tail
        )
    elif dims(allowed)[-1] is None:
        allowed = tf.ensure_shape(allowed, dims(allowed)[:-1] + forms[0].tail)
    shape = dims(allowed)
    form = _of_observation(forms, shape) if batch is None else _of_caller(forms, shape, batch, part)
    if form is None:
        rows = "" if batch is None else f", after the axes {batch} of the batch"
        raise ValueError(
            f"The mask for {part.leaf} has shape {shape[1:] if batch is None else shape}, but "
            f"needs {' or '.join(str(form.tail) for form in forms)}{rows}."
        )
    scope = (*form.parents, *own[:-1]) if form.is_joint else form.parents
    for i in own[-1:] if form.is_joint else own:
        axes = axes_of(steps, steps[i]) if form.parents else scope
        if axes and (reason := refusal(steps, steps[i], axes)):
            raise ValueError(f"The mask for {part.leaf} cannot have shape {form.tail}: {reason}")
    entries = steps[own[-1]].count if form.is_joint else form.tail[-1]
    rank = len(shape) - 1 if batch is None else len(form.tail)
    allowed = with_tail(allowed, rank, [size(steps, scope), entries])
    if form.is_joint or len(own) == 1:
        return [(own[-1], Mask(allowed, scope))]
    pieces = tf.split(allowed, [steps[i].part.family.mask_size for i in own], -1)
    return [(i, Mask(piece, scope)) for i, piece in zip(own, pieces, strict=True)]
