"""A running response's output. Each checkpoint adds a row of its new items, and the end removes them."""

from gateway.core.items import Item
from gateway.store.database import Statement, Transaction, to_json
from gateway.store.lease import RUN, Lease

# The output of the response `r`, as JSON.
OUTPUT = """
    CASE WHEN r.status = 'in_progress' THEN coalesce((
        SELECT '[' || {concat}(items, ',') || ']' FROM (
            SELECT k.items FROM gw_kept_output k
            WHERE k.response_id = r.id AND k.tenant = r.tenant ORDER BY k.first_index
        ) in_order
    ), r.output) ELSE r.output END
"""


async def add_output(tx: Transaction, lease: Lease, first_index: int, items: list[Item]) -> None:
    if items:
        await tx.run(
            "INSERT INTO gw_kept_output (tenant, response_id, first_index, items) VALUES ($1, $2, $3, $4)"
            " ON CONFLICT DO NOTHING",
            *(lease.tenant, lease.id, first_index, to_json(items)[1:-1]),
        )


def deletion(lease: Lease) -> Statement:
    return f"DELETE FROM gw_kept_output WHERE {RUN}", (lease.tenant, lease.id)
