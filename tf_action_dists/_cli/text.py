"""File names and messages, made safe for a terminal, and figures."""

from __future__ import annotations

import math


def shown(value: object) -> str:
    """With escape codes, newlines and bytes that are no text written out as in Python."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def figure(x: float, decimals: int = 1) -> str:
    """With at least three significant digits, and at least so many decimals."""
    if not 1e-4 <= abs(x) < 1e15:
        return f"{x:.2e}" if x else f"{0:.{max(decimals, 2)}f}"
    return f"{x:.{max(decimals, 2 - math.floor(math.log10(abs(x))))}f}"


class Failed(Exception):
    """A command has ended badly, and has said so."""
