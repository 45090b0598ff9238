"""Reads a form whose files go on to a model.

The form may name its model after its files, and a request may be sent again. So the files wait in a temporary
file, and at most a slice of them is in memory.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO
from zlib import crc32

from gateway.core.errors import GatewayError
from gateway.core.files import UNKNOWN_TYPE
from gateway.core.turn import FormField, Upload
from gateway.http.exchange import Exchange
from gateway.http.multipart import MAX_FIELD_BYTES, FormPart, parts
from gateway.runtime.capacity import Reservation

SLICE_BYTES = 512 * 1024

_NAME = re.compile(r"[\w.-]{1,128}(\[[\w.-]{0,128}\]){0,8}", re.ASCII)
_MEDIA_TYPE = re.compile(r"[ -~]{1,256}")


@asynccontextmanager
async def read_form(exchange: Exchange) -> AsyncIterator[list[FormField]]:
    """Its files can be read until the block ends."""
    limit = exchange.runtime.settings.max_upload_bytes
    size = exchange.declared_size or limit
    form, text_size = [], 0
    with Reservation(exchange.tenant) as reservation, TemporaryFile() as file:
        if size <= limit:  # else reading it is refused at once
            exchange.runtime.reserve_bytes(reservation, size)
        async for part in parts(exchange, limit):
            if not _NAME.fullmatch(part.name):
                raise GatewayError(f"A form's field cannot be named {part.name[:128]!r}.")
            if part.filename is not None:
                form.append(FormField(part.name, await _spooled(part, part.filename, file)))
                continue
            form.append(FormField(part.name, text := await part.text()))
            if (text_size := text_size + len(text)) > 4 * MAX_FIELD_BYTES:
                message = (
                    f"A form's fields, without its files, have at most {4 * MAX_FIELD_BYTES} characters."
                )
                raise GatewayError(message, status=413, code="request_too_large")
        yield form


async def _spooled(part: FormPart, filename: str, file: IO[bytes]) -> Upload:
    start, checksum, unwritten = file.tell(), 0, bytearray()
    async for chunk in part.chunks:
        checksum = crc32(chunk, checksum)
        unwritten += chunk
        if len(unwritten) >= SLICE_BYTES:
            await asyncio.to_thread(_write, file, unwritten)
            unwritten.clear()
    await asyncio.to_thread(_write, file, unwritten)
    end = file.tell()
    kind = part.content_type if _MEDIA_TYPE.fullmatch(part.content_type) else UNKNOWN_TYPE
    return Upload(filename, kind, end - start, checksum, partial(_slices, file, start, end))


def _write(file: IO[bytes], data: bytearray) -> None:
    file.write(data)
    file.flush()


async def _slices(file: IO[bytes], start: int, end: int) -> AsyncIterator[bytes]:
    for offset in range(start, end, SLICE_BYTES):
        yield await asyncio.to_thread(_read, file, offset, min(SLICE_BYTES, end - offset))


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    """By position, since a try that has failed may still be reading when the next one starts."""
    return os.pread(file.fileno(), size, offset)
