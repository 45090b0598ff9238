"""Keys, limits and usage from a program that does not serve. One that does has `Gateway.accounts`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.store import Store
from gateway.store.accounts.admin import Accounts
from gateway.store.accounts.records import AccountLimits, ApiKey, Tenant

__all__ = ["AccountLimits", "Accounts", "ApiKey", "Tenant", "open_accounts"]


@asynccontextmanager
async def open_accounts(store: str) -> AsyncIterator[Accounts]:
    """`store` is written as the setting of that name."""
    database = Store(store).database
    try:
        await database.open()
        yield Accounts(database)
    finally:
        await database.close()
