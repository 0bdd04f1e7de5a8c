"""The names of the distributions. Checkpoints store them, so none may change."""

from __future__ import annotations

import difflib
import pathlib
import pkgutil
from collections.abc import Iterable

# Each file is named for its family. Listing them, unlike importing them, needs no TensorFlow.
_FILES = pkgutil.iter_modules([str(pathlib.Path(__file__).with_name("_families"))])
FAMILIES = tuple(file.name for file in _FILES if not file.name.startswith("_"))
CHAINED = "autoregressive"  # no family, but a categorical per element, each given those before it
NAMES = ("auto", *FAMILIES, CHAINED, "multi_action")
PREFIX = "tfad_"
SHARINGS = ("shared", "separate")  # of policies among agents
FORMATS = ("savedmodel", "tflite", "onnx")


def hint(given: object, known: Iterable[str], most: int = 1) -> str:
    close = difflib.get_close_matches(str(given), list(known), most)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """The message for a mistyped name."""
    known = list(known)
    return f"Unknown {what} {given!r}.{hint(given, known)} Choose from: {', '.join(known)}."
