"""Puts the content of stored files in place of their ids, for a backend. What is stored keeps the ids."""

import asyncio
from base64 import b64encode

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import Abilities
from gateway.core.errors import GatewayError
from gateway.core.items import File, Image, Item, Message, Part, Text, ToolResult
from gateway.runtime.capacity import Reservation
from gateway.runtime.runtime import UNCOUNTED_BYTES, Runtime
from gateway.store.files.records import StoredFile

GONE = "[This message had a file, which has been deleted or has expired.]"


class _Content(Struct):
    file: StoredFile
    url: str


class InputFiles:
    """One request's. It reads each file once, and counts it among the bytes in flight."""

    def __init__(self, runtime: Runtime, tenant: str, reservation: Reservation, is_replay: bool) -> None:
        self._is_replay = is_replay  # its input was accepted before, and the client can no longer change it
        self._runtime = runtime
        self._tenant = tenant
        self._reservation = reservation
        self._contents: dict[str, _Content | None] = {}
        self._size = 0
        self._reading: asyncio.Lock | None = None

    async def inlined(
        self, items: list[Item], verdicts: dict[str, str], first_new: int, reader: Abilities | None = None
    ) -> list[Item]:
        """A missing file is an error from `first_new` on. An earlier one would fail every later turn."""
        changed: dict[int, Message | ToolResult] = {}
        size = 0
        for index, item, number, part in _parts_with_ids(items):
            id, is_new = part.file_id or "", index >= first_new and not self._is_replay
            given: Part
            if not await self._runtime.store.files.is_own_id(id):
                if is_new and reader and not self._takes_foreign_ids(reader):
                    raise _missing(id)
                continue
            if content := await self._content(id):
                self._check_size(size := size + content.file.size)  # a backend gets one copy for each mention
                given = _with_content(part, content)
            elif is_new:
                raise _missing(id)
            else:
                given, verdicts["file_ids"] = Text(GONE), "ignored"
            if index not in changed:
                changed[index] = replace(item, content=list(item.content))
            changed[index].content[number] = given
        return [changed.get(index, item) for index, item in enumerate(items)] if changed else items

    def _takes_foreign_ids(self, reader: Abilities) -> bool:
        """An agent may pass them on to an upstream whose own files clients may name."""
        if reader.named_resources or "file_ids" in self._runtime.settings.ignore_fields:
            return True
        if reader.kind == "upstream":
            return False
        backends = self._runtime.models.backends()
        return "file_ids" in reader.honours or any(each.abilities.named_resources for each in backends)

    async def _content(self, id: str) -> _Content | None:
        self._reading = self._reading or asyncio.Lock()
        async with self._reading:
            if id not in self._contents:
                file = await self._runtime.store.files.find(self._tenant, id)
                self._contents[id] = await self._read(file) if file else None
            return self._contents[id]

    async def _read(self, file: StoredFile) -> _Content:
        self._check_size(self._size + file.size)
        self._size += file.size
        if self._size > UNCOUNTED_BYTES:
            self._reservation.take(self._runtime.input_bytes, file.size * 4 // 3)
        pieces = [b64encode(chunk).decode() async for chunk in self._runtime.store.files.content(file)]
        return _Content(file, "".join([f"data:{file.media_type};base64,", *pieces]))

    def _check_size(self, size: int) -> None:
        if size > (limit := self._runtime.settings.max_history_bytes):
            message = (
                f"The files of this turn and of its history are over this server's limit of {limit} bytes."
                " Name fewer files, or delete some that earlier turns have named."
            )
            raise GatewayError(message, status=413, code="request_too_large")


def _parts_with_ids(items: list[Item]) -> list[tuple[int, Message | ToolResult, int, File | Image]]:
    """Each after its item, and each of the two after its index."""
    return [
        (index, item, number, part)
        for index, item in enumerate(items)
        if type(item) is Message or type(item) is ToolResult
        for number, part in enumerate(item.content)
        if (type(part) is File or type(part) is Image) and part.file_id
    ]


def _with_content(part: File | Image, content: _Content) -> File | Image:
    file = content.file
    is_image = file.media_type.startswith("image/")
    if isinstance(part, Image):
        if not is_image:
            raise GatewayError(f"The file '{file.id}' is {file.media_type}, and no image. Send it as a file.")
        return replace(part, url=content.url, file_id=None)
    if is_image and file.media_type != "image/svg+xml":  # Chat has no other way to name an image by its id
        return Image(content.url)
    return replace(part, url=content.url, file_id=None, name=part.name or file.name)


def _missing(id: str) -> GatewayError:
    message = f"File with id '{id[:256]}' not found. Upload it to /files, or send its content inline."
    return GatewayError(message, status=404, param="file_id")
