"""Simulated embeddings and images."""

import math
import re
import struct
import zlib
from array import array
from base64 import b64encode
from collections.abc import Sequence
from hashlib import shake_128

from gateway.core.errors import GatewayError

DIMENSIONS = 768
MAX_DIMENSIONS = 8192
MAX_NUMBERS = 2048 * 3072  # in one answer: as many as OpenAI's largest has
MAX_SIDE = 4096
_BANDS = 8


def dimensions_of(asked: int | None, inputs: int) -> int:
    dimensions = DIMENSIONS if asked is None else asked
    most = min(MAX_DIMENSIONS, MAX_NUMBERS // max(inputs, 1))
    if not 1 <= dimensions <= most:
        raise GatewayError(f"'dimensions' must be from 1 to {most} for this input.", param="dimensions")
    return dimensions


def embedding_of(content: str | list[int], dimensions: int) -> Sequence[float]:
    """A unit vector that depends only on the input. It is exact in float32, so base64 carries the same."""
    numbers = array("h", shake_128(str(content).encode()).digest(2 * dimensions))
    numbers[0] |= 1
    scale = 1 / math.hypot(*numbers)
    return array("f", [number * scale for number in numbers])


def sides_of(size: str | None) -> tuple[int, int]:
    match = re.fullmatch(
        r"([1-9]\d{0,3})x([1-9]\d{0,3})", "1024x1024" if size in (None, "auto") else str(size)
    )
    if not match or max(int(match[1]), int(match[2])) > MAX_SIDE:
        raise GatewayError(f"'size' must be 'auto' or WIDTHxHEIGHT, each at most {MAX_SIDE}.", param="size")
    return int(match[1]), int(match[2])


def png_of(subject: str, width: int, height: int, done: float = 1.0) -> str:
    """Bands in colours that depend on the subject, as base64. A preview is grey below the share `done`."""
    palette = shake_128(subject.encode()).digest(3 * _BANDS) + b"\x80\x80\x80"
    bands = [y * _BANDS // height if y < done * height else _BANDS for y in range(height)]
    # Each row is a filter byte, then two pixels to a byte.
    rows = b"".join([b"\0" + bytes([band * 0x11]) * ((width + 1) // 2) for band in bands])
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 4, 3, 0, 0, 0),
        b"PLTE" + palette,
        b"IDAT" + zlib.compress(rows, 1),
        b"IEND",
    )
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    return b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
