"""Each protocol's error envelope: the HTTP status and the JSON body."""

from collections.abc import Callable
from typing import Any

from gateway.core.errors import CONTEXT_LENGTH, OVERLOADED, GatewayError
from gateway.protocols.upstream_errors import NO_CREDIT

Envelope = Callable[[GatewayError], tuple[int, dict[str, Any]]]

_ANTHROPIC_STATUSES = {OVERLOADED: 529, NO_CREDIT: 402}
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def openai_error_type(error: GatewayError) -> str:
    if error.code == NO_CREDIT:
        return NO_CREDIT
    return "invalid_request_error" if error.status < 500 else "server_error"


def openai_error(error: GatewayError) -> tuple[int, dict[str, Any]]:
    kind = openai_error_type(error)
    body = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return error.status, {"error": body}


def anthropic_error(error: GatewayError) -> tuple[int, dict[str, Any]]:
    status = _ANTHROPIC_STATUSES.get(error.code or "", error.status)
    kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    body: dict[str, Any] = {"type": kind, "message": error.message}
    details = error.details or {}
    if error.code == CONTEXT_LENGTH:
        # These words make Claude Code compact and go on.
        if "tokens" in details and "limit" in details:
            body["message"] = f"prompt is too long: {details['tokens']} tokens > {details['limit']} maximum"
        elif not error.message.startswith(("prompt is too long", "input length")):
            body["message"] = f"prompt is too long: {error.message}"
    elif details:
        body["details"] = details
    return status, {"type": "error", "error": body, "request_id": None}


def invocations_error(error: GatewayError) -> tuple[int, dict[str, Any]]:
    general = "internal_error" if error.status >= 500 else "invalid_request"
    code = error.code or ("not_found" if error.status == 404 else general)
    return error.status, {"error": {"code": code, "message": error.message}}
