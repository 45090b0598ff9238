"""One route, whose handler loads on first use."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Literal

from gateway.core.observer import RequestInfo
from gateway.http import answering
from gateway.protocols.errors import Envelope, anthropic_error, openai_error
from gateway.protocols.front import FrontProtocol

WEBSOCKET = "WEBSOCKET"

Handler = Callable[..., Awaitable[None]]


@dataclass
class Endpoint:
    method: str
    path: str
    target: str | Handler  # `module:name` of a handler or a `FrontProtocol`, which loads on first use
    envelope: Envelope | None = openai_error  # None: that of the protocol which the headers show
    access: Literal["tenant", "operator", "public"] = "tenant"

    @cached_property
    def handler(self) -> Handler:
        target = resolve_name(f"gateway.{self.target}") if isinstance(self.target, str) else self.target
        return partial(answering.create, target) if isinstance(target, FrontProtocol) else target

    def envelope_for(self, info: RequestInfo) -> Envelope:
        return self.envelope or (anthropic_error if "anthropic-version" in info.headers else openai_error)
