"""Uploading, listing and deleting files."""

from typing import get_args

from gateway.core.errors import GatewayError
from gateway.http import multipart
from gateway.http.exchange import Exchange
from gateway.http.paging import cursors, page_of, query_of
from gateway.models import files as wire
from gateway.store.files.records import StoredFile
from gateway.store.files.upload import FileWriter

MAX_LIMIT = 10_000
FORM_BYTES = 64 * 1024  # what a form may hold beside its file
MAX_LIFETIME_SECONDS = 30 * 86400  # also that of a batch's file that names none, as at OpenAI

_ANCHOR, _SECONDS = "expires_after[anchor]", "expires_after[seconds]"


async def create(exchange: Exchange) -> None:
    runtime, tenant = exchange.runtime, exchange.tenant
    runtime.file_limits.check_file_size(exchange.declared_size - FORM_BYTES)
    async with runtime.store.files.upload(tenant, runtime.file_limits) as upload:
        fields = await _read_form(exchange, upload)
        file = await upload.finish(_purpose(fields), _lifetime(fields))
    await exchange.json(_to_wire(file))


async def list_files(exchange: Exchange) -> None:
    page = page_of(exchange, "purpose", default_limit=MAX_LIMIT, max_limit=MAX_LIMIT)
    found = await exchange.runtime.store.files.page(
        exchange.tenant, exchange.query.get("purpose"), page.after, page.limit + 1, page.ascending
    )
    shown = [_to_wire(file) for file in found[: page.limit]]
    ends = cursors(shown) if shown else {}  # OpenAI's schema for this list allows no null
    await exchange.json(wire.FileList(data=shown, has_more=len(found) > page.limit, **ends))


async def get(exchange: Exchange) -> None:
    query_of(exchange)
    await exchange.json(
        _to_wire(await exchange.runtime.store.files.get(exchange.tenant, exchange.path["id"]))
    )


async def delete(exchange: Exchange) -> None:
    await exchange.runtime.store.files.delete(exchange.tenant, exchange.path["id"])
    await exchange.json(wire.DeletedFile(id=exchange.path["id"]))


async def _read_form(exchange: Exchange, upload: FileWriter) -> dict[str, str]:
    """Writes the file, and returns the other fields. Each is checked as it comes, which may be before it."""
    fields: dict[str, str] = {}
    seen: set[str] = set()
    async for part in multipart.parts(exchange, exchange.runtime.file_limits.file_bytes + FORM_BYTES):
        name = part.name[:256]
        if name in seen:
            raise GatewayError(f"The form has '{name}' twice. Upload one file in each request.", param=name)
        seen.add(name)
        if name == "file":
            if part.filename is None:
                raise GatewayError("'file' must be a file, with a filename, and not text.", param="file")
            upload.describe(part.filename, part.content_type)
            async for chunk in part.chunks:
                await upload.write(chunk)
        elif name in ("purpose", _ANCHOR, _SECONDS):
            fields[name] = await part.text()
            if name == "purpose":
                _purpose(fields)
        else:
            exchange.refuse_unknown_fields([name])
    if "file" not in seen:
        raise GatewayError("'file' is required.", param="file")
    return fields


def _purpose(fields: dict[str, str]) -> str:
    if (purpose := fields.get("purpose", "")) not in get_args(wire.Purpose):
        raise GatewayError(f"'purpose' must be one of {', '.join(get_args(wire.Purpose))}.", param="purpose")
    return purpose


def _lifetime(fields: dict[str, str]) -> int | None:
    if _ANCHOR not in fields and _SECONDS not in fields:
        return MAX_LIFETIME_SECONDS if fields["purpose"] == "batch" else None
    if fields.get(_ANCHOR) != "created_at":
        raise GatewayError(f"'{_ANCHOR}' must be created_at.", param=_ANCHOR)
    seconds = fields.get(_SECONDS, "")
    if not (seconds.isdecimal() and len(seconds) < 10 and 1 <= int(seconds) <= MAX_LIFETIME_SECONDS):
        raise GatewayError(f"'{_SECONDS}' must be from 1 to {MAX_LIFETIME_SECONDS}.", param=_SECONDS)
    return int(seconds)


def _to_wire(file: StoredFile) -> wire.FileObject:
    return wire.FileObject(
        id=file.id,
        bytes=file.size,
        created_at=int(file.created_at),
        expires_at=int(file.expires_at) if file.expires_at else None,
        filename=file.name,
        purpose=file.purpose,
    )
