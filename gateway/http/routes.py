"""Every route."""

from collections.abc import Awaitable

from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import Receive, Scope, Send

from gateway.http.endpoint import Endpoint
from gateway.protocols.errors import Envelope, anthropic_error, invocations_error, openai_error

_WS = "WEBSOCKET"

# method, path, handler, error envelope
_ROUTES: list[tuple[str, str, str, Envelope | None]] = [
    ("POST", "/responses", "responses:create", openai_error),
    ("POST", "/chat/completions", "chat:create", openai_error),
    ("POST", "/invocations", "invocations:invoke", invocations_error),
    ("POST", "/messages", "messages:create", anthropic_error),
    ("POST", "/completions", "completions:create", openai_error),
    ("POST", "/embeddings", "embeddings:create", openai_error),
    ("POST", "/messages/count_tokens", "messages:count_tokens", anthropic_error),
    ("POST", "/responses/input_tokens", "responses:input_tokens", openai_error),
    ("POST", "/responses/compact", "responses:compact", openai_error),
    ("GET", "/responses/{id}", "stored:get", openai_error),
    ("DELETE", "/responses/{id}", "stored:delete", openai_error),
    ("POST", "/responses/{id}/cancel", "stored:cancel", openai_error),
    ("GET", "/responses/{id}/input_items", "stored:input_items", openai_error),
    (_WS, "/responses", "responses_socket:connect", openai_error),
    ("POST", "/conversations", "conversations:create", openai_error),
    ("GET", "/conversations/{id}", "conversations:get", openai_error),
    ("POST", "/conversations/{id}", "conversations:update", openai_error),
    ("DELETE", "/conversations/{id}", "conversations:delete", openai_error),
    ("POST", "/conversations/{id}/items", "conversations:add_items", openai_error),
    ("GET", "/conversations/{id}/items", "conversations:list_items", openai_error),
    ("GET", "/conversations/{id}/items/{item}", "conversations:get_item", openai_error),
    ("DELETE", "/conversations/{id}/items/{item}", "conversations:delete_item", openai_error),
    ("POST", "/images/generations", "images:create", openai_error),
    ("GET", "/models", "listing:list_models", None),
    ("GET", "/models/{id:path}", "listing:get_model", None),
    ("GET", "/invocations/docs/{name}", "invocations:document", invocations_error),
    ("GET", "/invocations/{id}", "invocations:get", invocations_error),
    ("POST", "/invocations/{id}/cancel", "invocations:cancel", invocations_error),
    (_WS, "/invocations_ws", "invocations:connect", invocations_error),
    ("GET", "/metrics", "operations:metrics", openai_error),
    ("GET", "/ui/api/responses", "inspector:list_responses", openai_error),
    ("GET", "/ui/api/responses/{id}", "inspector:get_response", openai_error),
]

# These need no key, and show nobody's data.
_PUBLIC = [
    ("/health", "health:health"),
    ("/readiness", "health:readiness"),
    ("/openapi.json", "operations:openapi"),
    ("/", "inspector:redirect"),
    ("/ui", "inspector:redirect"),
    ("/ui/{file:path}", "inspector:static"),
]


def _make_router() -> Router:
    routes: list[BaseRoute] = []
    for method, path, handler, envelope in _ROUTES:
        endpoint = Endpoint(path, handler, envelope)
        routes.append(
            WebSocketRoute(path, endpoint) if method == _WS else Route(path, endpoint, methods=[method])
        )
    for path, handler in _PUBLIC:
        routes.append(Route(path, Endpoint(path, handler, openai_error, public=True), methods=["GET"]))
    routes.append(Route("/{path:path}", Endpoint("unknown", "unknown:refuse", None, public=True)))
    return Router(routes, redirect_slashes=False)


ROUTER = _make_router()
_BY_FIXED_PATH = {
    (method, route.path): route.app
    for route in ROUTER.routes
    if isinstance(route, Route) and not route.param_convertors
    for method in route.methods or ()
}


def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
    """An ASGI app. The router tries each pattern in turn, which a path without parameters does not need."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return _BY_FIXED_PATH.get((scope.get("method", _WS), path), ROUTER)(scope, receive, send)
