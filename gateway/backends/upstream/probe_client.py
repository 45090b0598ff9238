"""The server that is being probed, asked directly: no verdict holds a field back, no enforcer mends one."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace
from typing import Any, cast

from gateway.backends.upstream.backend import Upstream, make_upstream
from gateway.backends.upstream.profiles import UpstreamProtocol, load_profile
from gateway.core.assembler import Assembler
from gateway.core.backend import TokenCount
from gateway.core.context import Context
from gateway.core.items import Item, Message, Reasoning, Text, ToolCall, user_message
from gateway.core.observer import AnswerInfo
from gateway.core.outcome import Answer
from gateway.core.turn import Turn


class Reply(Answer):
    @property
    def text(self) -> str:
        return "".join(item.text for item in self.items if isinstance(item, Message))

    @property
    def reasoning(self) -> str:
        return "".join(item.text for item in self.items if isinstance(item, Reasoning))

    @property
    def written(self) -> str:
        return self.reasoning + self.text

    @property
    def calls(self) -> list[ToolCall]:
        return [item for item in self.items if isinstance(item, ToolCall)]

    @property
    def has_logprobs(self) -> bool:
        parts = [part for item in self.items if isinstance(item, Message) for part in item.content]
        return any(isinstance(part, Text) and part.logprobs for part in parts)


# A probe has no client, and an upstream reads only these of a context.
_NO_CLIENT = cast(
    Context,
    SimpleNamespace(tenant="probe", headers={}, answer_info=AnswerInfo(), add_usage=lambda usage: None),
)


class ProbeClient:
    def __init__(
        self, url: str, base: str, protocol: UpstreamProtocol | None, api_key_env: str | None
    ) -> None:
        self.base = base
        self.protocol = load_profile({"base": base}, protocol).protocol
        self.model = ""
        self.quirks: dict[str, Any] = {}
        self.usual: dict[str, Any] = {"temperature": 0, "max_output_tokens": 48}
        self.room = 0  # tokens on top of the usual cap, for a model that cannot be kept from thinking
        self._url = url
        self._options = {"protocol": self.protocol, "api_key_env": api_key_env}

    def can_send(self, field: str) -> bool:
        return field in load_profile({"honours": [field]}, self.protocol).honours

    async def model_names(self) -> list[str]:
        async with self._backend() as backend:
            return await backend.model_names()

    async def count(self, question: str) -> TokenCount:
        async with self._backend() as backend:
            return await backend.count(self._turn(question, {}), _NO_CLIENT)

    async def ask(self, input: str | list[Item], limit: int | None = None, **settings: Any) -> Reply:
        """With `limit`, it hangs up after that many pieces of text."""
        turn = self._turn(input, {"stream": limit is not None, **settings})
        assembler = Assembler()
        pieces = 0
        async with self._backend() as backend, aclosing(backend.generate(turn, _NO_CLIENT)) as events:
            async for event in events:
                assembler.feed(event)
                pieces += isinstance(event, (str, Reasoning))
                if pieces == limit:
                    break
        assembler.close()
        answer = assembler.answer
        return Reply(answer.items, answer.finish, answer.usage)

    def _turn(self, input: str | list[Item], settings: dict[str, Any]) -> Turn:
        items: list[Item] = [user_message(input)] if isinstance(input, str) else input
        turn = Turn(model=self.model, input=items, **self.usual | settings)
        if self.room and (turn.max_output_tokens or 0) > 16 and not turn.extra:
            turn.max_output_tokens = self.room
        return turn

    @asynccontextmanager
    async def _backend(self) -> AsyncIterator[Upstream]:
        profile = {"base": self.base, **self.quirks, "trims": False}
        backend = make_upstream("*", self._url, profile=profile, retries=0, **self._options)
        try:
            yield backend
        finally:
            await backend.close()
