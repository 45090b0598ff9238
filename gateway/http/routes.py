"""Every route. The router tries them in this order."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Literal

from gateway.core.errors import GatewayError
from gateway.core.observer import RequestInfo
from gateway.http import answering
from gateway.http.exchange import Exchange
from gateway.protocols.errors import Envelope, anthropic_error, invocations_error, openai_error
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


class InspectorEndpoint(Endpoint):
    @cached_property
    def handler(self) -> Handler:
        handler = super().handler

        async def unless_off(exchange: Exchange) -> None:
            if exchange.runtime.settings.no_inspector:
                raise GatewayError("This server's inspector is turned off.", status=404, code="unknown_url")
            await handler(exchange)

        return unless_off


ROUTES = [
    Endpoint("POST", "/responses", "http.responses:create"),
    Endpoint("POST", "/chat/completions", "protocols.chat.front:CHAT"),
    Endpoint("POST", "/invocations", "http.invocation_limits:invoke", invocations_error),
    Endpoint("POST", "/messages", "protocols.messages.front:MESSAGES", anthropic_error),
    Endpoint("POST", "/completions", "protocols.completions.front:COMPLETIONS"),
    Endpoint("POST", "/embeddings", "http.embeddings:create"),
    Endpoint("POST", "/messages/count_tokens", "http.messages:count_tokens", anthropic_error),
    Endpoint("POST", "/responses/input_tokens", "http.responses:input_tokens"),
    Endpoint("POST", "/responses/compact", "http.responses:compact"),
    Endpoint("GET", "/responses/{id}", "http.stored:get"),
    Endpoint("DELETE", "/responses/{id}", "http.stored:delete"),
    Endpoint("POST", "/responses/{id}/cancel", "http.stored:cancel"),
    Endpoint("GET", "/responses/{id}/input_items", "http.stored:input_items"),
    Endpoint(WEBSOCKET, "/responses", "http.responses_socket:connect"),
    Endpoint("POST", "/conversations", "http.conversations:create"),
    Endpoint("GET", "/conversations/{id}", "http.conversations:get"),
    Endpoint("POST", "/conversations/{id}", "http.conversations:update"),
    Endpoint("DELETE", "/conversations/{id}", "http.conversations:delete"),
    Endpoint("POST", "/conversations/{id}/items", "http.conversations:add_items"),
    Endpoint("GET", "/conversations/{id}/items", "http.conversations:list_items"),
    Endpoint("GET", "/conversations/{id}/items/{item}", "http.conversations:get_item"),
    Endpoint("DELETE", "/conversations/{id}/items/{item}", "http.conversations:delete_item"),
    Endpoint("POST", "/images/generations", "http.images:create"),
    # The AzureOpenAI client names the model in the path.
    Endpoint("POST", "/deployments/{deployment:path}/chat/completions", "protocols.chat.front:CHAT"),
    Endpoint("POST", "/deployments/{deployment:path}/completions", "protocols.completions.front:COMPLETIONS"),
    Endpoint("POST", "/deployments/{deployment:path}/embeddings", "http.embeddings:create"),
    Endpoint("POST", "/deployments/{deployment:path}/images/generations", "http.images:create"),
    Endpoint("GET", "/models", "http.listing:list_models", None),
    Endpoint("GET", "/models/{id:path}", "http.listing:get_model", None),
    Endpoint("GET", "/invocations/docs/{name}", "http.invocations:document", invocations_error),
    Endpoint("GET", "/invocations/{id}", "http.invocations:get", invocations_error),
    Endpoint("POST", "/invocations/{id}/cancel", "http.invocations:cancel", invocations_error),
    Endpoint(WEBSOCKET, "/invocations_ws", "http.invocation_limits:connect", invocations_error),
    Endpoint("GET", "/metrics", "http.operations:metrics", access="operator"),
    InspectorEndpoint("GET", "/ui/api/responses", "http.inspector:list_responses"),
    InspectorEndpoint("GET", "/ui/api/responses/{id}", "http.inspector:get_response"),
    # These show nobody's data.
    Endpoint("GET", "/health", "http.operations:health", access="public"),
    Endpoint("GET", "/readiness", "http.operations:readiness", access="public"),
    Endpoint("GET", "/openapi.json", "http.operations:openapi", access="public"),
    InspectorEndpoint("GET", "/", "http.inspector:redirect", access="public"),
    InspectorEndpoint("GET", "/ui", "http.inspector:redirect", access="public"),
    InspectorEndpoint("GET", "/ui/{file:path}", "http.inspector:static", access="public"),
]
