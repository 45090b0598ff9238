"""Makes a history and its tools into what a server takes.

Each turn replays the history, so one refused item would end a conversation for good. Every change depends
only on what comes before it, so that each turn repeats it and the server's prefix cache holds.
"""

import re
from collections import deque
from collections.abc import Collection
from hashlib import sha256

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.history import is_user_message, without_unmade_calls
from gateway.core.items import Item, Message, Opaque, Reasoning, Text, ToolCall, ToolResult, ToolRun
from gateway.core.json_text import is_json_object
from gateway.core.turn import Turn
from gateway.protocols.client import Dialect
from gateway.protocols.replay import retold
from gateway.protocols.signatures import for_server
from gateway.protocols.tool_schemas import with_schema_fitted
from gateway.protocols.wire import encode

NO_RESULT = "This call was not run."


def fitted(turn: Turn, dialect: Dialect, protocol: str, own_servers: Collection[object] = ()) -> Turn:
    """Tool runs become calls and results, but for those of `own_servers`, which the upstream ran itself."""
    if turn.tools and dialect.tool_schemas != "any":
        turn = replace(turn, tools=[with_schema_fitted(tool, dialect.tool_schemas) for tool in turn.tools])
    if set(map(type, turn.input)) <= {Message}:
        return turn
    items: list[Item] = []
    for item in without_unmade_calls(turn.input):
        if type(item) is Reasoning and item.signature and protocol != "chat":
            signature = for_server(item.signature, turn, dialect, protocol)
            items.append(replace(item, signature=signature, native=item.native if signature else None))
        elif type(item) is ToolRun and item.server in own_servers:
            items.append(item)
        else:
            items += retold(item)
    # Anthropic's own clients leave a call open on purpose when they count tokens.
    needs_results = dialect.needs_results and not turn.protocol == protocol == "messages"
    pairing = _Pairing(
        dialect.call_id_pattern, "messages" if turn.protocol in ("chat", "messages") else "input"
    )
    for item in items:
        pairing.add(item)
    return replace(turn, input=pairing.with_all_results() if needs_results else pairing.items)


class _Pairing:
    """Gives each result its call, and both an id that the server takes. Some servers use one id for all."""

    def __init__(self, id_pattern: str | None, param: str) -> None:
        self.items: list[Item] = []
        self._id_pattern = id_pattern
        self._param = param
        self._uses: dict[str, int] = {}  # of each id
        # The positions of open calls, by the id that they came with.
        self._waiting: dict[str, deque[int]] = {}
        self._open: set[int] = set()
        self._results: dict[str, int] = {}  # the position of the last result with each such id
        self._vendor_calls: set[object] = set()
        self._answer_start = 0

    def add(self, item: Item) -> None:
        if type(item) is ToolCall:
            return self._add_call(item)
        if type(item) is ToolResult:
            self._add_result(item)
        else:
            self.items.append(item)
        if type(item) is Opaque:
            self._vendor_calls.add(str(item.native_to("responses").get("call_id")))
        elif type(item) is ToolResult or is_user_message(item):
            self._answer_start = len(self.items)

    def with_all_results(self) -> list[Item]:
        items: list[Item] = []
        missing: list[Item] = []
        for position, item in enumerate(self.items):
            if not isinstance(item, (ToolCall, Reasoning)):
                items += missing
                missing = []
            items.append(item)
            if position in self._open and type(item) is ToolCall:
                missing.append(ToolResult(item.call_id, [Text(NO_RESULT)], kind=item.kind))
        return items + missing

    def _add_call(self, call: ToolCall) -> None:
        waiting = self._waiting.setdefault(call.call_id, deque())
        if waiting and waiting[-1] < self._answer_start:  # an earlier answer's, which nobody ran
            waiting.clear()
        waiting.append(len(self.items))
        self._open.add(len(self.items))
        arguments = call.arguments if call.kind == "custom" else _as_json(call.arguments)
        self.items.append(replace(call, call_id=self._new_id(call.call_id), arguments=arguments))

    def _add_result(self, result: ToolResult) -> None:
        id = result.call_id
        if waiting := self._waiting.get(id):
            self._open.discard(position := waiting.popleft())
            call = self.items[position]
            assert isinstance(call, ToolCall)
            self._results[id] = len(self.items)
            self.items.append(replace(result, call_id=call.call_id, content=list(result.content)))
        elif id in self._results:  # a call has room for one result
            first = self.items[self._results[id]]
            assert isinstance(first, ToolResult)
            first.content += result.content
        elif id in self._vendor_calls:
            self.items.append(result)
        else:
            message = (
                f"The tool result for '{id[:256]}' has no call before it. Send the call too, or remove it."
            )
            raise GatewayError(message, code="invalid_value", param=self._param)

    def _new_id(self, id: str) -> str:
        if self._id_pattern is None:
            return id
        while True:
            uses = self._uses[id] = self._uses.get(id, 0) + 1
            if uses == 1 and re.fullmatch(self._id_pattern, id):
                return id
            # Nine letters and digits fit every vendor's rule.
            made = sha256(encode([id, uses])).hexdigest()[:9]
            if made not in self._uses:
                self._uses[made] = 1
                return made


def _as_json(arguments: str) -> str:
    """Servers parse earlier arguments for their chat template."""
    if not arguments.strip():
        return "{}"
    return arguments if is_json_object(arguments) else encode({"input": arguments}).decode()
