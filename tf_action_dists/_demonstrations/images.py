"""PNG observations."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from .messages import MAX_OBSERVATION_SIZE

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def decode(
    payload: bytes, shape: tuple[int, ...], mapping: Sequence[int], *, is_new: bool
) -> np.ndarray:
    """An observation in [0, 1], in its declared shape. `is_new` decides the axes of a cube."""
    files = list(_split(payload))
    if not files or len(shape) != 3:
        raise ValueError(f"a PNG observation needs an image and three axes, but has shape {shape}")
    sizes = {struct.unpack_from(">II", file, 16)[::-1] for file in files}
    size = max(sizes)
    if len(sizes) > 1 or size not in (shape[:2], shape[1:]):
        raise ValueError(
            f"a PNG of size {size[0]} x {size[1]} does not fit the declared shape {shape}"
        )
    if len(files) * size[0] * size[1] > MAX_OBSERVATION_SIZE:
        raise ValueError(
            f"the PNGs of one observation are over the limit of {MAX_OBSERVATION_SIZE} pixels"
        )
    channels_first = size == shape[1:] and (is_new or size != shape[:2])
    wanted = shape[0] if channels_first else shape[2]
    is_grey = wanted == 1 and not mapping  # the mean of the first file's channels
    pixels = np.concatenate([_pixels(file) for file in (files[:1] if is_grey else files)], -1)
    image = _channels(pixels.astype(np.float32) / 255, wanted, mapping)
    return image.transpose(2, 0, 1) if channels_first else image


def _split(payload: bytes) -> Iterator[bytes]:
    """PNG files that lie end to end. Pixel data can hold the signature, so walk the chunks."""
    end = 0
    while end < len(payload):
        start, end, kind = end, end + 8, b""
        if payload[start:end] != _SIGNATURE or payload[end + 4 : end + 8] != b"IHDR":
            raise ValueError("a compressed observation is not a PNG")
        while kind != b"IEND":
            kind = payload[end + 4 : end + 8]
            end += 12 + int.from_bytes(payload[end : end + 4], "big")
            if end > len(payload):
                raise ValueError("a PNG is cut off")
        yield payload[start:end]


def _pixels(file: bytes) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(file), formats=["PNG"]) as image:
            if image.size != struct.unpack_from(">II", file, 16):
                raise ValueError("it states two sizes")
            return np.asarray(image.convert("RGBA" if image.mode == "RGBA" else "RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"a PNG is damaged ({error})") from error


def _channels(pixels: np.ndarray, wanted: int, mapping: Sequence[int]) -> np.ndarray:
    found = pixels.shape[-1]
    if mapping:
        if len(mapping) != found or sorted(set(mapping) - {-1}) != list(range(wanted)):
            raise ValueError(
                f"the channel mapping {list(mapping)} does not take {found} channels to {wanted}"
            )
        return np.stack([pixels[..., np.equal(mapping, i)].mean(-1) for i in range(wanted)], -1)
    if found < wanted:
        raise ValueError(f"the PNGs hold {found} channels, but the shape declares {wanted}")
    return pixels.mean(-1, keepdims=True) if wanted == 1 else pixels[..., :wanted]
