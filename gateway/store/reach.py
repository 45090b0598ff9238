"""Finds out whether a store could be used, without changing it. Opening it would migrate it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from gateway.store import Store
from gateway.store.schema import MIGRATIONS

_VERSION = "SELECT value FROM gw_meta WHERE name = 'version'"
TIMEOUT_SECONDS = 10


async def format_of(url: str) -> int:
    """0 for one that is new. Raises ValueError, with the cause, for one that cannot be used."""
    Store(url)  # it checks the spelling
    if url == "memory":
        return 0
    path = url.removeprefix("sqlite:///")
    version = _sqlite_format(Path(path)) if path != url else await _postgres_format(url)
    if version > len(MIGRATIONS):
        raise ValueError(f"it has format {version}, and this release reads up to {len(MIGRATIONS)}")
    return version


def _sqlite_format(path: Path) -> int:
    for needed in (path.absolute().parent, *([path] if path.exists() else [])):
        if not os.access(needed, os.W_OK):
            raise ValueError(f"{needed} is missing, or cannot be written")
    if not path.exists():
        return 0
    try:
        with closing(sqlite3.connect(path, timeout=TIMEOUT_SECONDS)) as connection:
            has_meta = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'gw_meta'").fetchall()
            return int(connection.execute(_VERSION).fetchone()[0]) if has_meta else 0
    except sqlite3.Error as error:
        raise ValueError(f"{path}: {error}") from None


async def _postgres_format(url: str) -> int:
    import asyncpg

    from gateway.store.postgres.connections import Connector

    try:
        connection = await Connector(url, TIMEOUT_SECONDS).connect()
        try:
            may_create, has_meta = await connection.fetchrow(
                "SELECT has_schema_privilege(current_schema(), 'CREATE'), to_regclass('gw_meta') IS NOT NULL",
                timeout=TIMEOUT_SECONDS,
            )
            version = int(await connection.fetchval(_VERSION, timeout=TIMEOUT_SECONDS)) if has_meta else 0
        finally:
            connection.terminate()
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise ValueError(str(error) or "PostgreSQL did not answer in time") from None
    if version < len(MIGRATIONS) and not may_create:
        raise ValueError("its user may not create tables")
    return version
