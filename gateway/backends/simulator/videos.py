"""Simulated video jobs. A job's id holds all that is known of it, so any worker can answer for it."""

import struct
import time
from base64 import b64decode
from typing import Self

from msgspec import Struct, json

from gateway.backends.simulator.media import png_of
from gateway.core.errors import not_found
from gateway.core.seal import PREFIX, Sealer
from gateway.models import model_server as wire

FRAMES_PER_SECOND = 24
MAX_SECONDS = 600

_ID_PREFIX = "video_"
_PURPOSE = "\0video"  # added to the tenant, so that no other sealed text passes for a job
_IDENTITY = struct.pack(">9I", 0x10000, 0, 0, 0, 0x10000, 0, 0, 0, 0x40000000)  # MP4's display matrix


class VideoJob(Struct, array_like=True):
    model: str
    seed: int
    seconds: int
    width: int
    height: int
    created_at: float
    due_at: float

    async def to_id(self, sealer: Sealer, tenant: str) -> str:
        sealed = await sealer.seal(tenant + _PURPOSE, json.encode(self).decode())
        return _ID_PREFIX + sealed.removeprefix(PREFIX).rstrip("=")

    @classmethod
    async def from_id(cls, id: str, sealer: Sealer, tenant: str) -> Self:
        sealed = id.removeprefix(_ID_PREFIX)
        text = await sealer.open(tenant + _PURPOSE, sealed + "=" * (-len(sealed) % 4))
        if text is None:
            raise not_found("Video", id)
        return json.decode(text, type=cls)

    @property
    def is_done(self) -> bool:
        return time.time() >= self.due_at

    def to_wire(self, id: str) -> wire.Video:
        is_done = self.is_done
        share = 1 if is_done else (time.time() - self.created_at) / (self.due_at - self.created_at)
        return wire.Video(
            id=id,
            model=self.model,
            status="completed" if is_done else "in_progress",
            progress=int(100 * share),
            created_at=int(self.created_at),
            completed_at=int(self.due_at) if is_done else None,
            seconds=str(self.seconds),
            size=f"{self.width}x{self.height}",
        )

    def mp4(self) -> bytes:
        """One PNG frame that lasts the whole time, which needs no video encoder."""
        frame = b64decode(png_of(str(self.seed), self.width, self.height))
        file_type = _box(b"ftyp", b"isom", bytes(4), b"isom")
        codec = _box(
            b"png ",
            struct.pack(">6xH16xHHII4xH32xHh", 1, self.width, self.height, 72 << 16, 72 << 16, 1, 24, -1),
        )
        samples = _box(
            b"stbl",
            _table(b"stsd", 1, rest=codec),
            _table(b"stts", 1, 1, self.seconds),
            _table(b"stsc", 1, 1, 1, 1),
            _table(b"stsz", len(frame), 1),
            _table(b"stco", 1, len(file_type) + 8),
        )
        in_this_file = _box(b"dinf", _table(b"dref", 1, rest=_box(b"url ", b"\0\0\0\1")))
        media = _box(
            b"mdia",
            _table(b"mdhd", 0, 0, 1, self.seconds, 0),
            _table(b"hdlr", 0, rest=b"vide" + bytes(13)),
            _box(b"minf", _table(b"vmhd", 0, 0), in_this_file, samples),
        )
        sides = struct.pack(">II", self.width << 16, self.height << 16)
        track = _box(b"tkhd", struct.pack(">I8xI4xI16x", 3, 1, self.seconds), _IDENTITY, sides)
        after_volume = bytes(8) + _IDENTITY + bytes(24) + struct.pack(">I", 2)
        movie = _table(b"mvhd", 0, 0, 1, self.seconds, 0x10000, 0x1000000, rest=after_volume)
        return file_type + _box(b"mdat", frame) + _box(b"moov", movie, _box(b"trak", track, media))


def _box(kind: bytes, *content: bytes) -> bytes:
    return struct.pack(">I", 8 + sum(map(len, content))) + kind + b"".join(content)


def _table(kind: bytes, *numbers: int, rest: bytes = b"") -> bytes:
    """A box of version 0 with no flags."""
    return _box(kind, struct.pack(f">4x{len(numbers)}I", *numbers), rest)
