"""Write .demo files byte by byte, sharing no code with the reader or the recorder."""

import io
import struct

import numpy as np
from PIL import Image


def varint(n):
    n %= 2**64
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def number(tag, value):
    return varint(tag << 3) + varint(int(value)) if value else b""


def blob(tag, data):
    return varint(tag << 3 | 2) + varint(len(data)) + data


def ints(tag, values):
    return blob(tag, b"".join(varint(int(v)) for v in values)) if len(values) else b""


def floats(tag, values):
    return blob(tag, np.array(values, "<f4").tobytes()) if len(values) else b""


def vector(values, shape=None):
    return ints(1, shape or [len(values)]) + blob(4, floats(1, values))


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def image(payload, shape, mapping=()):
    return ints(1, shape) + number(2, 1) + blob(3, payload) + ints(5, mapping)


def record(
    obs, continuous=(), discrete=(), *, old=(), reward=0.0, done=False, limit=False, mask=(), id=-5
):
    """Each observation is a list of floats, or bytes. In `mask`, true is forbidden."""
    info = varint(7 << 3 | 5) + struct.pack("<f", reward) + number(8, done) + number(9, limit)
    info += number(10, id) + ints(11, mask)
    info += b"".join(blob(13, o if isinstance(o, bytes) else vector(o)) for o in obs)
    return blob(1, info) + blob(2, floats(1, old) + floats(6, continuous) + ints(7, discrete))


def demo_bytes(
    records, *, continuous=0, branches=(), old=False, count=None, version=1, trailer=True
):
    meta = (
        number(1, version) + blob(2, b"demo") + number(3, len(records) if count is None else count)
    )
    if old:
        brain = ints(3, branches or [continuous]) + number(6, not branches)
    else:
        brain = blob(9, number(1, continuous) + number(2, len(branches)) + ints(3, branches))
    frames = b"".join(varint(len(body)) + body for body in [brain, *records])
    return (varint(len(meta)) + meta).ljust(33, b"\0") + frames + meta * trailer
