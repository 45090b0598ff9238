"""From the items that a client sent to those that are stored."""

from gateway.core.errors import GatewayError, not_found
from gateway.core.ids import IdMaker
from gateway.core.items import Item, ItemReference, id_prefix
from gateway.runtime.runtime import Runtime
from gateway.store.database import MAX_ID_LENGTH, storable


async def resolve_references(
    runtime: Runtime, tenant: str, items: list[Item], param: str = "input"
) -> list[Item]:
    """With the stored item in place of each reference."""
    if not (ids := [item.id or "" for item in items if type(item) is ItemReference]):
        return items
    found = await runtime.store.references.find(tenant, ids, runtime.settings.max_body_bytes)
    for id in ids:
        if id not in found:
            raise not_found("Item", id, param)
    return [found[item.id or ""] if type(item) is ItemReference else item for item in items]


def give_ids(items: list[Item], make_id: IdMaker, param: str = "input") -> None:
    for item in items:
        if not item.id:
            item.id = make_id(id_prefix(item))
        elif not storable(item.id):
            raise GatewayError(f"An item's id has at most {MAX_ID_LENGTH} printable characters.", param=param)
