"""This package's routes. An agent's name may hold slashes, so the shortest paths come last."""

from gateway.http.endpoint import Endpoint
from gateway.protocols.a2a.errors import jsonrpc_error, rest_error

_AGENT = "/a2a/{model:path}"
_PUSH = "/tasks/{task}/pushNotificationConfigs"

_REST = [
    ("GET", "/.well-known/agent-card.json", "card"),
    ("POST", "/message:send", "send_message"),
    ("POST", "/message:stream", "stream_message"),
    ("POST", "/tasks/{id}:cancel", "cancel_task"),
    # The specification's proto has GET, and its prose has POST.
    ("GET", "/tasks/{id}:subscribe", "subscribe"),
    ("POST", "/tasks/{id}:subscribe", "subscribe"),
    ("POST", _PUSH, "push_configs"),
    ("GET", _PUSH, "push_configs"),
    ("GET", _PUSH + "/{config}", "push_configs"),
    ("DELETE", _PUSH + "/{config}", "push_configs"),
    ("GET", "/extendedAgentCard", "extended_card"),
    ("GET", "/tasks", "list_tasks"),
    ("GET", "/tasks/{id}", "get_task"),
    ("GET", "", "refuse_unknown"),
]

A2A_ROUTES = [
    *(Endpoint(method, _AGENT + path, f"http.a2a.rest:{name}", rest_error) for method, path, name in _REST),
    Endpoint("POST", _AGENT, "http.a2a.jsonrpc:call", jsonrpc_error),
]
