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
            await handler(exchange)

        return unless_off


INSPECTOR_ROUTES = [
    InspectorEndpoint("GET", "/ui/api/responses", "http.inspector.handlers:list_responses"),
    InspectorEndpoint("GET", "/ui/api/responses/{id}", "http.inspector.handlers:get_response"),
    InspectorEndpoint("GET", "/", "http.inspector.handlers:redirect", access="public"),
    InspectorEndpoint("GET", "/ui", "http.inspector.handlers:redirect", access="public"),
    InspectorEndpoint("GET", "/ui/{file:path}", "http.inspector.handlers:static", access="public"),
]
