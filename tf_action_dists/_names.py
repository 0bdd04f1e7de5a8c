"""The names of the distributions. Checkpoints store them, so none may change."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

# A name, and the exported class that it selects.
LEAF_CLASSES = {
    "categorical": "Categorical",
    "multi_categorical": "MultiCategorical",
    "slate": "SlateMultiCategorical",
    "gumbel_softmax": "GumbelSoftmax",
    "bernoulli": "Bernoulli",
    "diag_gaussian": "DiagGaussian",
    "squashed_gaussian": "SquashedGaussian",
    "beta": "Beta",
    "deterministic": "Deterministic",
    "dirichlet": "Dirichlet",
}
NAMES = ("auto", *LEAF_CLASSES, "multi_action")
PREFIX = "tfad_"


def unknown(what: str, given: Any, known: Iterable[str]) -> str:
    """The message for a mistyped name."""
    known = list(known)
    close = difflib.get_close_matches(str(given), known, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {what} {given!r}.{hint} Choose from: {', '.join(known)}."


def check_name(name: str) -> str:
    """The plain name, given with or without the registry's prefix."""
    plain = name.removeprefix(PREFIX)
    if plain not in NAMES:
        raise ValueError(unknown("distribution", name, NAMES))
    return plain
