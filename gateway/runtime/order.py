"""A request, as the runtime takes it."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gateway.core.items import Item
from gateway.core.turn import Turn
from gateway.store.idempotency import Idempotency


class Keeping(Struct, kw_only=True):
    """The state that a Responses request reads and writes."""

    shell: dict[str, Any] = {}
    created_at: float = 0
    store: bool = False
    background: bool = False
    previous_id: str | None = None
    conversation_id: str | None = None
    carried: list[Item] = []  # unstored turns that follow `previous_id`, from a WebSocket's memory
    idempotency: Idempotency | None = None
    id_is_clients: bool = False

    @property
    def needs_row_first(self) -> bool:
        """Whether others must be able to find the response before it runs."""
        return bool(self.background or self.conversation_id or self.idempotency or self.id_is_clients)


class Order(Struct, kw_only=True):
    id: str
    tenant: str
    headers: Mapping[str, str]
    turns: list[Turn]  # one for each prompt; each is answered `n` times
    keeping: Keeping | None = None
    compact: bool = False  # answer with a sealed summary of the input
    generate: bool = True  # False only checks and keeps the input
