"""What an operator does with keys, tenants and usage, from Python or through the commands."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypedDict, Unpack

from msgspec.structs import asdict, replace

from gateway.config.settings import TENANT_NAME, refuse_unknown
from gateway.config.tables import converted
from gateway.store.accounts import records, usage
from gateway.store.accounts.records import NO_LIMITS, AccountLimits, ApiKey, Tenant
from gateway.store.database import Database, Transaction, storable

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class LimitChanges(TypedDict, total=False):
    """A limit that is left out stays as it is, and None removes one."""

    rpm: int | None
    tpm: int | None
    budget: float | None


class Accounts:
    """A mistake in an argument raises ValueError. A change holds on every replica within a second."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create_key(
        self,
        tenant: str,
        *,
        name: str | None = None,
        models: Iterable[str] | None = None,
        expires: datetime | timedelta | None = None,
        **limits: Unpack[LimitChanges],
    ) -> tuple[ApiKey, str]:
        """The key's record, and its secret, which cannot be read again."""
        if name is not None and not storable(name):
            raise ValueError("a key's name has from 1 to 256 printable characters")
        secret = records.SECRET_PREFIX + secrets.token_hex(24)
        key = ApiKey(
            id=f"key_{secrets.token_hex(8)}",
            tenant=_checked_tenant(tenant),
            name=name,
            digest=records.digest_of(secret),
            models=_checked_models(models),
            limits=_changed(NO_LIMITS, limits),
            created_at=time.time(),
            expires_at=_expiry(expires),
        )
        await self._database.write(partial(records.save, record=key))
        return key, secret

    async def revoke_key(self, id: str) -> ApiKey:
        """The key stops working, and stays in the list."""

        async def write(tx: Transaction) -> ApiKey:
            key = await _find_key(tx, id)
            key = replace(key, revoked_at=key.revoked_at or time.time())
            await records.save(tx, key)
            return key

        return await self._database.write(write)

    async def delete_key(self, id: str) -> ApiKey:
        """Take a revoked or expired key off the list. With the last one, the store stops requiring keys."""

        async def write(tx: Transaction) -> ApiKey:
            key = await _find_key(tx, id)
            if key.status == "active":
                raise ValueError(f"{id} is active: revoke it first")
            await records.save(tx, key := replace(key, is_deleted=True))
            return key

        return await self._database.write(write)

    async def limit_key(self, id: str, **limits: Unpack[LimitChanges]) -> ApiKey:
        """A limit that is not given stays as it is, and None removes one."""
        _changed(NO_LIMITS, limits)

        async def write(tx: Transaction) -> ApiKey:
            key = await _find_key(tx, id)
            key = replace(key, limits=_changed(key.limits, limits))
            await records.save(tx, key)
            return key

        return await self._database.write(write)

    async def limit_tenant(self, name: str, **limits: Unpack[LimitChanges]) -> Tenant:
        """These limits cover all of its keys and users together."""
        new = Tenant(_checked_tenant(name), _changed(NO_LIMITS, limits))

        async def write(tx: Transaction) -> Tenant:
            old = await records.find_for_change(tx, new.scope)
            tenant = Tenant(name, _changed(old.limits, limits)) if old else new
            await records.save(tx, tenant)
            return tenant

        return await self._database.write(write)

    async def keys(self) -> list[ApiKey]:
        """Oldest first, with those that are revoked or expired."""
        keys = [record for record in await self._records() if isinstance(record, ApiKey)]
        return sorted(keys, key=lambda key: key.created_at)

    async def tenants(self) -> list[Tenant]:
        """Those that have a key in the store, or were given limits."""
        found = await self._records()
        tenants = {record.tenant: Tenant(record.tenant) for record in found if isinstance(record, ApiKey)}
        tenants |= {record.name: record for record in found if isinstance(record, Tenant)}
        return [tenants[name] for name in sorted(tenants)]

    async def spending(self) -> dict[str, float]:
        """This month's dollars, by the `scope` of each key and tenant that has spent any."""
        return await self._database.read(partial(usage.spending, month=usage.month_of(time.time())))

    async def usage(
        self,
        by: Sequence[str] = ("tenant", "model"),
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[dict[str, Any]]:
        """A row for each group, over the whole hours that overlap this time."""
        by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
        refuse_unknown(by, usage.GROUPS, "column")
        start, end = since.timestamp() if since else 0, until.timestamp() if until else _END_OF_TIME
        return await self._database.read(partial(usage.report, by=by, since=start, until=end))

    async def _records(self) -> list[ApiKey | Tenant]:
        found = await self._database.read(partial(records.changed_since, revision=0))
        return [each for _, each in found if not (isinstance(each, ApiKey) and each.is_deleted)]


async def _find_key(tx: Transaction, id: str) -> ApiKey:
    key = await records.find_for_change(tx, records.key_scope(id)) if storable(id) else None
    if not isinstance(key, ApiKey) or key.is_deleted:  # not quoted, since it may be the secret by mistake
        raise ValueError("no key has this id; an id starts with key_")
    return key


def _changed(limits: AccountLimits, changes: LimitChanges) -> AccountLimits:
    return converted({**asdict(limits), **changes}, AccountLimits, "limit")


def _checked_tenant(name: str) -> str:
    if not re.fullmatch(TENANT_NAME, name):
        raise ValueError("a tenant's name has from 1 to 128 letters, digits or _.@-")
    return name


def _checked_models(models: Iterable[str] | None) -> tuple[str, ...] | None:
    if models is None:
        return None
    names = (models,) if isinstance(models, str) else tuple(models)
    if not names or not all(map(storable, names)):
        raise ValueError("models: name at least one, each in printable characters; leave it out to allow all")
    return names


def _expiry(expires: datetime | timedelta | None) -> float | None:
    if expires is None:
        return None
    at = time.time() + expires.total_seconds() if isinstance(expires, timedelta) else expires.timestamp()
    if not time.time() < at < _END_OF_TIME:
        raise ValueError("expires: give a time in the future, before the year 9999")
    return at
