"""File names and messages, made safe for a terminal."""

from __future__ import annotations


def shown(value: object) -> str:
    """With escape codes, newlines and bytes that are no text written out as in Python."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


class Failed(Exception):
    """A command has ended badly, and has said so."""
