"""What an upstream's error means, whichever server wrote it."""

import re
from typing import Any

import msgspec

from gateway.core.errors import OVERLOADED, RATE_LIMITED, SERVER_ERROR, GatewayError
from gateway.protocols.overflows import size_error

MAX_MESSAGE = 2000

NO_CREDIT = "insufficient_quota"
UNAUTHORIZED = "upstream_unauthorized"

# The status that an error's code or type stands for, when it comes inside a 200.
_STATUSES = {
    "invalid_request_error": 400,
    "BadRequestError": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "server_error": 502,
    "server_is_overloaded": 503,
    "overloaded": 503,
    "overloaded_error": 529,
    "timeout_error": 504,
    "vector_store_timeout": 504,
}
# The codes of a failed response that blame the request: its prompt, an image, or a policy that it breaks.
_CLIENTS_CODE = re.compile(r"^invalid_|image|_policy|content_filter|data_residency_mismatch|^refusal$")

_CREDIT_CODE = re.compile(
    r"insufficient_quota|billing_|credit_balance|(spend|usage)_limit_|blocked_api_access|payment_required"
)
# A 400 may quote the request, so only its first words count: else a client could put a server out of use.
_CREDIT_OPENING = re.compile(
    r"(your )?credit balance is too low|you have reached your specified (workspace )?API usage limits", re.I
)
# Not "exceeded your current quota", which Gemini says of a rate limit.
_CREDIT_WORDS = re.compile(
    r"spend(ing)? (limit|cap)|insufficient (credit|balance)|credits are depleted|key limit exceeded", re.I
)
_BAD_KEY_OPENING = re.compile(r"API key (not valid|expired)|incorrect API key", re.I)  # Gemini's 400, xAI's
_FLAGGED_WORDS = re.compile(r"flagged|moderation|content.(policy|filter)|guardrail|^request blocked", re.I)


def upstream_error(body: Any, status: int = 200, retry_after: float | None = None) -> GatewayError:
    """`body` is bytes, JSON values or a struct: an error object, or anything that has one under `error`.

    The upstream's words are kept. The backend removes keys and URLs from them.
    """
    error = _with_nested_reason(_error_object(body))
    message = _message(error)
    code = error["code"] if isinstance(error.get("code"), str) else None
    names = _names(error)
    if status < 300:
        status = _status_inside_a_200(error, names)
    if status == 403 and _is_flagged(error, names, message):
        message = message or "The upstream's moderation flagged the input."
        return GatewayError(message, status=403, code=code or "content_policy_violation")
    if _lacks_credit(status, names, message):
        # OpenAI's own 429 stays one, since its clients know it by its code.
        status = 429 if status == 429 and NO_CREDIT in names else 402
        message = f"The upstream's account is out of credit, or over its spend limit. {message}".strip()
        return GatewayError(message, status=status, code=NO_CREDIT, retry_after=retry_after)
    if status in (401, 403, 407) or _BAD_KEY_OPENING.match(message):
        # The client's key is fine, and the upstream's words may quote ours.
        message = f"The upstream refused this gateway's credentials (HTTP {status})."
        return GatewayError(message, status=502, code=UNAUTHORIZED)
    if status not in (429, 503, 529) and (too_large := size_error(message, error)):
        return too_large
    message = message or f"The upstream answered with HTTP {status}."
    if status == 429:
        return GatewayError(message, status=429, code=RATE_LIMITED, retry_after=retry_after)
    if status in (503, 529):
        return GatewayError(message, status=503, code=OVERLOADED, retry_after=retry_after)
    # llama.cpp answers 500 or 501 to what its model or its flags do not allow.
    if status in (400, 404, 413, 422, 501) or (status == 500 and "is not supported" in message):
        param = error["param"] if isinstance(error.get("param"), str) else None
        return GatewayError(message, status=status if status in (404, 413) else 400, code=code, param=param)
    status = 504 if status in (408, 504) else 502
    return GatewayError(
        f"The upstream failed: {message}", status=status, code=SERVER_ERROR, retry_after=retry_after
    )


def upstream_fault(message: str) -> GatewayError:
    return GatewayError(message, status=502, code=SERVER_ERROR)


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


def _with_nested_reason(error: dict[str, Any]) -> dict[str, Any]:
    """OpenRouter says "Provider returned error", and has the provider's own error in `metadata.raw`."""
    if not (raw := _object(error, "metadata").get("raw")):
        return error
    nested = _error_object(raw.encode(errors="replace") if isinstance(raw, str) else raw)
    reason = _message(nested) or (raw if isinstance(raw, str) else msgspec.json.encode(raw).decode())
    return nested | error | {"message": f"{_message(error)}: {reason}".removeprefix(": ")}


def _object(error: dict[str, Any], key: str) -> dict[str, Any]:
    value = error.get(key)
    return value if isinstance(value, dict) else {}


def _message(error: dict[str, Any]) -> str:
    message = str(error.get("message") or error.get("detail") or "")
    if len(message) > MAX_MESSAGE:
        return message[:MAX_MESSAGE].rpartition(" ")[0]  # half a key could not be found and removed
    return message


def _names(error: dict[str, Any]) -> list[str]:
    """Whatever a vendor calls its error, the finest name first."""
    names = (
        error.get("code"),
        _object(error, "details").get("error_code"),  # Anthropic
        _object(error, "metadata").get("error_type"),  # OpenRouter
        error.get("type"),
    )
    return [name for name in names if isinstance(name, str)]


def _status_inside_a_200(error: dict[str, Any], names: list[str]) -> int:
    for number in (error.get("code"), error.get("status_code")):
        if re.fullmatch(r"[45]\d\d", str(number)):
            return int(str(number))
    for name in names:
        if name in _STATUSES:
            return _STATUSES[name]
    return 400 if any(map(_CLIENTS_CODE.search, names)) else 502


def _is_flagged(error: dict[str, Any], names: list[str], message: str) -> bool:
    has_findings = not _object(error, "metadata").keys().isdisjoint(("reasons", "flagged_input", "patterns"))
    return has_findings or any(map(_FLAGGED_WORDS.search, (message, *names)))


def _lacks_credit(status: int, names: list[str], message: str) -> bool:
    return bool(
        status == 402
        or any(map(_CREDIT_CODE.search, names))
        or _CREDIT_OPENING.match(message)
        or (status in (403, 429) and _CREDIT_WORDS.search(message))
    )
