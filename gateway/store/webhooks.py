"""Webhooks that are still to be delivered. Any replica takes those that are due."""

from typing import NamedTuple

from gateway.store.database import Database, Transaction

WEBHOOK_TOPIC = "webhooks"


class Delivery(NamedTuple):
    id: str
    url: str
    body: str
    attempts: int  # this one included
    age: float


async def add_webhook(tx: Transaction, id: str, urls: list[str], body: str) -> None:
    await tx.many(
        "INSERT INTO gw_webhooks (id, url, body, created_at, due_at, attempts)"
        " VALUES ($1, $2, $3, {now}, {now}, 0) ON CONFLICT DO NOTHING",
        [(id, url, body) for url in urls],
    )
    tx.notify(WEBHOOK_TOPIC)


class Webhooks:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def take(self, url: str, limit: int, seconds: float) -> list[Delivery]:
        """They are due again after `seconds`, in case this replica dies."""
        due = "SELECT id FROM gw_webhooks WHERE url = $1 AND due_at <= {now} ORDER BY due_at LIMIT $2"
        if not await self._database.rows(due, url, 1):
            return []
        sql = (
            "UPDATE gw_webhooks SET due_at = {now} + $3, attempts = attempts + 1"
            f" WHERE url = $1 AND id IN ({due} {{unless_locked}})"
            " RETURNING id, url, body, attempts, {now} - created_at"
        )
        rows = await self._database.write(lambda tx: tx.rows(sql, url, limit, float(seconds)))
        return [Delivery(*row) for row in rows]

    async def put_off(self, delivery: Delivery, seconds: float) -> None:
        sql = "UPDATE gw_webhooks SET due_at = {now} + $3 WHERE id = $1 AND url = $2"
        await self._database.write(lambda tx: tx.run(sql, delivery.id, delivery.url, float(seconds)))

    async def remove(self, delivery: Delivery) -> None:
        sql = "DELETE FROM gw_webhooks WHERE id = $1 AND url = $2"
        await self._database.write(lambda tx: tx.run(sql, delivery.id, delivery.url))
