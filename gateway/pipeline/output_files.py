"""Stores each file that an agent or a hook yields, and passes on a citation of it."""

import asyncio
import hashlib
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from gateway.core.backend import Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.files import read_data_url, safe_name
from gateway.core.items import Citation, File, Message
from gateway.core.turn import Turn
from gateway.store.database import to_json
from gateway.store.files.files import Files
from gateway.store.files.records import StoredFile
from gateway.store.files.upload import FileLimits

PURPOSE = "assistants_output"


class FileSaver(Wrapper):
    def __init__(self, inner: Planner, files: Files, limits: FileLimits) -> None:
        super().__init__(inner)
        self._files = files
        self._limits = limits

    async def plan(self, work: Any, ctx: Context) -> Plan:
        plan = await self.inner.plan(work, ctx)
        if not isinstance(work, Turn):
            return plan

        async def answer(turn: Turn, ctx: Context) -> Events:
            event: Any
            async with aclosing(plan.answer(turn, ctx)) as events:
                async for event in events:
                    if type(event) is File:
                        yield await self._citation(event, ctx)
                    elif type(event) is Message and File in map(type, event.content):
                        yield replace(event, content=[])
                        for part in event.content:
                            yield await self._citation(part, ctx) if type(part) is File else part  # type: ignore[misc]
                    else:
                        yield event

        return Plan(plan.work, answer, plan.verdicts)

    async def _citation(self, file: File, ctx: Context) -> Citation:
        if file.url is None and file.file_id:
            stored = await self._files.get(ctx.tenant, file.file_id)
        elif isinstance(file.url, str) and file.url[:5].lower() == "data:":
            stored = await self._store(file.url, safe_name(file.name), ctx)
        else:  # the gateway fetches no address
            raise TypeError("to yield a file, give it content, as in File.from_bytes(content, 'report.csv')")
        return Citation(file_id=stored.id, title=stored.name, media_type=stored.media_type)

    async def _store(self, url: str, name: str, ctx: Context) -> StoredFile:
        """A turn that is replayed after a crash finds the file that it has stored before."""
        content, media_type, key = await asyncio.to_thread(_read, url, to_json([ctx.tenant, ctx.id, name]))
        if stored := await self._files.find_replayed(ctx.tenant, key):
            return stored
        async with self._files.upload(ctx.tenant, self._limits) as upload:
            upload.describe(name, media_type)
            await upload.write(content)
            return await upload.finish(PURPOSE, replay_key=key)


def _read(url: str, origin: str) -> tuple[bytes, str, str]:
    """The content, its media type, and a key for this content from this origin."""
    content, media_type = read_data_url(url)
    digest = hashlib.sha256(origin.encode())
    digest.update(content)
    return content, media_type, digest.hexdigest()
