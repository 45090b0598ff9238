"""From the items that a client sent to those that are stored."""

from gateway.core.errors import GatewayError, not_found
from gateway.core.history import instructions_in
from gateway.core.ids import IdMaker
from gateway.core.items import Item, ItemReference, id_prefix
from gateway.core.run_request import User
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


def refuse_instructions_from_a_token(user: User, items: list[Item], instructions: str | None = None) -> None:
    """A token is in its user's hands, and an agent must be able to tell its operator's words from theirs."""
    if user.has_token and (instructions or instructions_in(items)):
        message = (
            "An end user cannot give an agent instructions. Remove them, and any system or developer message."
        )
        raise GatewayError(message, status=403, code="forbidden")
