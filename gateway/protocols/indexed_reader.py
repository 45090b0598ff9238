"""Reading a stream whose items are numbered, and may overlap."""

from collections.abc import Hashable

from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Arguments, Event
from gateway.core.items import ToolCall
from gateway.protocols.client import Reader
from gateway.protocols.upstream_errors import upstream_fault


class IndexedReader(Reader[Event]):
    """The core has one item open at a time, so while a call is open, the other items' events wait.

    An item is closed by the next one or by the finish, which alone tells whether it was cut short.
    """

    def __init__(self) -> None:
        super().__init__()
        self._item_key: Hashable = None
        self._calling = False
        self._waiting: dict[Hashable, list[Event]] = {}
        self._stopped: set[Hashable] = set()

    def add(self, item_key: Hashable, event: Event) -> None:
        if item_key != self._item_key:
            if self._calling:
                self.withheld += 1
                return self._waiting.setdefault(item_key, []).append(event)
            if self._item_key is not None:
                self.events.append(BREAK)
            self._item_key = item_key
        if type(event) is ToolCall:
            self._calling = True
        elif type(event) is Arguments and not self._calling:
            raise unreadable("it has arguments outside a tool call")
        self.events.append(event)

    def stop(self, item_key: Hashable) -> None:
        self._stopped.add(item_key)
        while self._calling and self._item_key in self._stopped:
            self._release()

    def flush(self) -> None:
        while self._calling:
            self._release()

    def _release(self) -> None:
        self._calling = False
        while self._waiting and not self._calling:
            item_key = next(iter(self._waiting))
            for event in self._waiting.pop(item_key):
                self.add(item_key, event)


def unreadable(cause: str) -> GatewayError:
    return upstream_fault(f"The upstream's answer cannot be read: {cause}.")
