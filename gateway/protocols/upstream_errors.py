"""What an upstream's error means, whichever server wrote it."""

import re
from typing import Any

import msgspec

from gateway.core.errors import CONTEXT_LENGTH, OVERLOADED, RATE_LIMITED, SERVER_ERROR, GatewayError

MAX_MESSAGE = 2000

# The status that an error's code or type stands for, when it comes inside a 200.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "BadRequestError": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "server_is_overloaded": 503,
    "overloaded": 503,
    "overloaded_error": 529,
    "timeout_error": 504,
}
_OVERFLOW = re.compile(
    r"context.length|exceed_context_size|context (window|size|limit)|prompt is too long|maximum model length",
    re.IGNORECASE,
)
_SIZES = (
    re.compile(r"(?P<tokens>\d+) tokens > (?P<limit>\d+)"),
    re.compile(r"context length (?:is|of) (?P<limit>\d+) tokens\D+(?P<tokens>\d+) (?:input )?tokens(?! \()"),
    re.compile(r"\((?P<tokens>\d+) tokens\)[^(]+\((?P<limit>\d+) tokens\)"),
)


def upstream_error(body: Any, status: int = 200, retry_after: float | None = None) -> GatewayError:
    """`body` is bytes, JSON values or a struct: an error object, or anything that has one under `error`.

    The upstream's words are kept. The backend removes keys and URLs from them.
    """
    error = _error_object(body)
    message = str(error.get("message") or error.get("detail") or "")
    if len(message) > MAX_MESSAGE:
        message = message[:MAX_MESSAGE].rpartition(" ")[0]  # half a key could not be found and removed
    code, kind = error.get("code"), str(error.get("type"))
    if status < 300:
        numbered = isinstance(code, int) and 400 <= code < 600
        status = int(str(code)) if numbered else _STATUSES.get(str(code)) or _STATUSES.get(kind, 502)
    if status in (401, 403, 407):
        # The client's key is fine, and the upstream's words may quote ours.
        message = f"The upstream refused this gateway's credentials (HTTP {status})."
        return GatewayError(message, status=502, code="upstream_unauthorized")
    if status not in (429, 503, 529) and _OVERFLOW.search(f"{code} {kind} {message}"):
        return _overflow(message, error)
    message = message or f"The upstream answered with HTTP {status}."
    if status == 429:
        code = code if code == "insufficient_quota" else RATE_LIMITED
        return GatewayError(message, status=429, code=code, retry_after=retry_after)
    if status in (503, 529):
        return GatewayError(message, status=503, code=OVERLOADED, retry_after=retry_after)
    # llama.cpp answers 500 or 501 to what its model or its flags do not allow.
    if status in (400, 404, 413, 422, 501) or (status == 500 and "is not supported" in message):
        param = error.get("param")
        return GatewayError(
            message,
            status=status if status in (404, 413) else 400,
            code=code if isinstance(code, str) else None,
            param=param if isinstance(param, str) else None,
        )
    status = 504 if status in (408, 504) else 502
    return GatewayError(
        f"The upstream failed: {message}", status=status, code=SERVER_ERROR, retry_after=retry_after
    )


def upstream_fault(message: str) -> GatewayError:
    return GatewayError(message, status=502, code=SERVER_ERROR)


def too_long(tokens: int, limit: int) -> GatewayError:
    message = (
        f"This model's maximum context length is {limit} tokens. However, the input has {tokens} tokens."
    )
    return GatewayError(message, code=CONTEXT_LENGTH, details={"tokens": tokens, "limit": limit})


def _error_object(body: Any) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(body) if isinstance(body, bytes) else msgspec.to_builtins(body)
    except (ValueError, RecursionError):
        return {}  # a proxy's page, which says nothing that the status does not
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict):
        value = value.get("error") or value
    return value if isinstance(value, dict) else {"message": value}


def _overflow(message: str, error: dict[str, Any]) -> GatewayError:
    tokens, limit = error.get("n_prompt_tokens"), error.get("n_ctx")
    if isinstance(tokens, int) and isinstance(limit, int):
        return too_long(tokens, limit)
    for pattern in _SIZES:
        if (found := pattern.search(message)) and int(found["tokens"]) >= int(found["limit"]):
            return too_long(int(found["tokens"]), int(found["limit"]))
    if "maximum context length" not in message and not message.startswith("input length"):
        message = f"The input exceeds this model's maximum context length. {message}".strip()
    return GatewayError(message, code=CONTEXT_LENGTH)
