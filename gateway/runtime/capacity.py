"""What all requests of a process share, and each tenant's part of it."""

from typing import Self

from gateway.core.errors import RATE_LIMITED, GatewayError


class Capacity:
    """Among tenants, one may take more only while it holds less than is free. So none can fill it."""

    def __init__(self, limit: int, unit: str, has_tenants: bool) -> None:
        self.used = 0
        self._limit = limit
        self._unit = unit
        self.has_tenants = has_tenants
        self._held: dict[str, int] = {}

    def has_room(self, tenant: str) -> bool:
        return (self._held.get(tenant, 0) if self.has_tenants else 0) < self._limit - self.used

    def check_room(self, tenant: str) -> None:
        if not self.has_room(tenant):
            limit = f"limit of {self._limit} {self._unit}"
            message = f"This server is at its {limit}."
            if self.used < self._limit:
                message = f"This tenant has its full share of the server's {limit}."
            raise GatewayError(message, status=429, code=RATE_LIMITED, retry_after=1)

    def add(self, tenant: str, amount: int) -> None:
        self.used += amount
        if held := self._held.pop(tenant, 0) + amount:
            self._held[tenant] = held


class Reservation:
    """What one request holds, until it is released."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._taken: list[tuple[Capacity, int]] | None = []

    def take(self, capacity: Capacity, amount: int = 1, force: bool = False) -> None:
        if amount > 0 and self._taken is not None:
            if not force:
                capacity.check_room(self._tenant)
            capacity.add(self._tenant, amount)
            self._taken.append((capacity, amount))

    def release(self) -> None:
        for capacity, amount in self._taken or ():
            capacity.add(self._tenant, -amount)
        self._taken = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
