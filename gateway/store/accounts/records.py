"""A key and a tenant, and their rows. No row is ever removed, so a replica need only read the newer ones."""

import hashlib
import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.store.database import Transaction, to_json

SECRET_PREFIX = "gw-"

PerMinute = Annotated[int, Meta(ge=1, le=10**12)]


class AccountLimits(Struct, frozen=True):
    """Requests and tokens a minute, and dollars in a calendar month of UTC. None is no limit."""

    rpm: PerMinute | None = None
    tpm: PerMinute | None = None
    budget: Annotated[float, Meta(ge=0, le=1e12)] | None = None


NO_LIMITS = AccountLimits()


class ApiKey(Struct, frozen=True, kw_only=True, tag="key"):
    """Times are seconds since the epoch."""

    id: str
    tenant: str
    name: str | None = None
    digest: str
    models: tuple[str, ...] | None = None
    limits: AccountLimits = NO_LIMITS
    created_at: float
    expires_at: float | None = None
    revoked_at: float | None = None
    is_deleted: bool = False  # its row stays, so that every replica hears of the deletion

    @property
    def scope(self) -> str:
        return key_scope(self.id)

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= time.time() else "active"


class Tenant(Struct, frozen=True, tag="tenant"):
    name: str
    limits: AccountLimits = NO_LIMITS

    @property
    def scope(self) -> str:
        return tenant_scope(self.name)


_decode = msgspec.json.Decoder(ApiKey | Tenant).decode


def key_scope(id: str) -> str:
    return f"key:{id}"


def tenant_scope(tenant: str) -> str:
    """The users of a tenant, who are named "TENANT/USER", share its limits."""
    return f"tenant:{tenant.partition('/')[0]}"


def digest_of(secret: str) -> str:
    """A fast hash is enough, since the keys that are stored are random and long."""
    return hashlib.sha256(secret.encode()).hexdigest()


async def changed_since(tx: Transaction, revision: int) -> list[tuple[int, ApiKey | Tenant]]:
    sql = "SELECT revision, record FROM gw_accounts WHERE revision > $1 ORDER BY revision"
    return [(number, _decode(record)) for number, record in await tx.rows(sql, revision)]


async def find_for_change(tx: Transaction, scope: str) -> ApiKey | Tenant | None:
    await tx.exclusive()
    rows = await tx.rows("SELECT record FROM gw_accounts WHERE scope = $1", scope)
    return _decode(rows[0][0]) if rows else None


async def save(tx: Transaction, record: ApiKey | Tenant) -> None:
    await tx.exclusive()  # so that revisions are committed in their order
    [(last,)] = await tx.rows("SELECT coalesce(max(revision), 0) FROM gw_accounts")
    # From the clock, so that the numbers also go on rising after a backup was restored.
    revision = max(last + 1, time.time_ns() // 1000)
    await tx.run(
        "INSERT INTO gw_accounts (scope, revision, record) VALUES ($1, $2, $3)"
        " ON CONFLICT (scope) DO UPDATE SET revision = excluded.revision, record = excluded.record",
        record.scope,
        revision,
        to_json(record),
    )
