"""Tell from its shape what the mask of a leaf means."""

from __future__ import annotations

import math
import warnings
from typing import NamedTuple

import tensorflow as tf

from ..._numerics.shapes import Dims, dims
from ..choice import Part
from .grids import with_tail
from .masking import Mask, axes_of, refusal
from .steps import Scope, Steps, size


class _Form(NamedTuple):
    tail: list[int]  # the axes after those of the batch
    parents: Scope  # which the first of those stand for
    is_joint: bool = False  # the others are the elements of an autoregressive leaf


def _forms(steps: Steps, part: Part, own: Scope) -> list[_Form]:
    """From the fewest axes to the most."""
    forms = []
    for parents in dict.fromkeys([(), axes_of(steps, steps[own[0]])]):
        axes = [n for i in parents for n in steps[i].leaf.branches]
        forms.append(_Form([*axes, part.family.mask_size], parents))
        if len(own) > 1:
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


def _is_whole(lead: Dims, batch: Dims) -> bool:
    """A constant's fixed axis is not taken for that of a batch whose size is unknown."""
    return len(lead) == len(batch) and all(
        n in (1, m, None) for n, m in zip(lead, batch, strict=True)
    )


def _of_caller(forms: list[_Form], shape: Dims, batch: Dims, part: Part) -> _Form | None:
    """A mask's leading axes broadcast. If they can be all of the batch's, then they are."""
    fitting = [form for form in forms if _broadcasts(_lead(shape, form), batch)]
    exact = [form for form in fitting if _is_whole(shape[: -len(form.tail)], batch)]
    if exact and math.prod(fitting[-1].tail) > math.prod(exact[0].tail):
        warnings.warn(
            f"The mask for {part.leaf} has shape {shape}, and is read as {exact[0].tail} for each "
            f"row of the batch. If it is {fitting[-1].tail} for all rows, pass mask[None].",
            stacklevel=1,
        )
    return exact[0] if exact else fitting[-1] if fitting else None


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
    """The masks that this gives the steps `own` of a leaf. `batch` is None for an observation's."""
    forms = _forms(steps, part, own)
    if allowed.shape.rank is None:
        allowed = tf.ensure_shape(allowed, [None] * len(batch or [None]) + forms[0].tail)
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
    pieces = tf.split(allowed, list(part.leaf.branches), -1)
    return [(i, Mask(piece, scope)) for i, piece in zip(own, pieces, strict=True)]
