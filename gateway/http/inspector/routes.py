"""The inspector's routes."""

from functools import cached_property

from gateway.core.errors import GatewayError
from gateway.http.endpoint import Endpoint, Handler
from gateway.http.exchange import Exchange


class InspectorEndpoint(Endpoint):
    @cached_property
    def handler(self) -> Handler:
        handler = super().handler

        async def unless_off(exchange: Exchange) -> None:
            if exchange.runtime.settings.no_inspector:
                raise GatewayError("This server's inspector is turned off.", status=404, code="unknown_url")
            if self.access != "public":
                exchange.answer_headers.append((b"cache-control", b"no-store"))
            await handler(exchange)

        return unless_off


INSPECTOR_ROUTES = [
    InspectorEndpoint("GET", "/ui/api/responses", "http.inspector.responses:search"),
    InspectorEndpoint("GET", "/ui/api/responses/{id}", "http.inspector.responses:get"),
    InspectorEndpoint("GET", "/ui/api/responses/{id}/timeline", "http.inspector.responses:timeline"),
    InspectorEndpoint("GET", "/ui/api/threads/{id}", "http.inspector.threads:get"),
    InspectorEndpoint("GET", "/ui/api/threads/{id}/state", "http.inspector.threads:state"),
    InspectorEndpoint("GET", "/ui/api/usage", "http.inspector.usage:report"),
    InspectorEndpoint("GET", "/ui/api/upstreams", "http.inspector.usage:upstreams"),
    InspectorEndpoint("GET", "/", "http.inspector.page:redirect", access="public"),
    InspectorEndpoint("GET", "/ui", "http.inspector.page:redirect", access="public"),
    InspectorEndpoint("GET", "/ui/{file:path}", "http.inspector.page:static", access="public"),
]
