"""The failure of a framework's model, as an error for the client."""

import logging
from collections.abc import Iterator
from typing import Any

from gateway.core.errors import CONTEXT_LENGTH, OVERLOADED, RATE_LIMITED, SERVER_ERROR, GatewayError
from gateway.protocols.overflows import too_long
from gateway.protocols.upstream_errors import NO_CREDIT, UNAUTHORIZED, upstream_error

log = logging.getLogger("gateway")

# Errors are known by package and class name, so that no SDK is imported.
# For those that hold a server's answer: the attributes with its status and its body.
_ANSWERS = {
    ("openai", "APIError"): ("status_code", "body"),
    ("anthropic", "APIError"): ("status_code", "body"),
    ("pydantic_ai", "ModelHTTPError"): ("status_code", "body"),
    ("google", "APIError"): ("code", "details"),
}
# For those that say what happened by their class: the status and code that they stand for.
_KINDS = {
    ("openai", "APITimeoutError"): (504, None),
    ("anthropic", "APITimeoutError"): (504, None),
    ("langchain_core", "ContextOverflowError"): (400, CONTEXT_LENGTH),
    ("langchain_core", "ModelRateLimitError"): (429, None),
    ("langchain_core", "ModelAuthenticationError"): (401, None),
    ("langchain_core", "ModelTimeoutError"): (504, None),
    ("langchain_core", "ModelConnectionError"): (502, None),
    ("langchain_core", "ModelAPIError"): (502, None),
    ("langchain_core", "IncompleteStreamError"): (502, None),
}
_MESSAGES = {
    CONTEXT_LENGTH: "The input exceeds this model's maximum context length.",
    RATE_LIMITED: "The agent's model is over its rate limit. Try again later.",
    OVERLOADED: "The agent's model is overloaded. Try again later.",
    NO_CREDIT: "The account of the agent's model is out of credit, or over its spend limit.",
    UNAUTHORIZED: "The agent's model refused the agent's credentials.",
}


def model_error(error: BaseException) -> GatewayError | None:
    """None if neither this error nor any of its causes came from a model.

    The server's words go only to the log: they may quote a key, an address or the agent's own prompt.
    """
    if isinstance(error, GatewayError):
        return None
    # The innermost cause is the SDK's own error, which knows the most.
    meaning = next(filter(None, map(_meaning, reversed(list(_causes(error))))), None)
    if meaning is None:
        return None
    log.warning("An agent's model failed", exc_info=error)
    if meaning.code == CONTEXT_LENGTH and meaning.details:
        return too_long(meaning.details["tokens"], meaning.details["limit"])
    if message := _MESSAGES.get(meaning.code or ""):
        return GatewayError(
            message, status=meaning.status, code=meaning.code, retry_after=meaning.retry_after
        )
    if meaning.status < 500 and meaning.status != 404:
        message = "The agent's model refused the request. The server's log has the cause."
        return GatewayError(message, status=meaning.status)
    message = "The agent's model failed or could not be reached. The server's log has the cause."
    return GatewayError(message, status=max(meaning.status, 502), code=SERVER_ERROR)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _meaning(error: BaseException) -> GatewayError | None:
    classes = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]
    attributes = next(filter(None, map(_ANSWERS.get, classes)), None)
    status, body = (getattr(error, name, None) for name in attributes) if attributes else (None, None)
    if body or status:
        body = body if isinstance(body, (dict, list, str)) else str(error)
        return upstream_error(body, status if isinstance(status, int) else 200, _retry_after(error))
    if kind := next(filter(None, map(_KINDS.get, classes)), None):
        return upstream_error({"code": kind[1]}, kind[0])
    return upstream_error({}, 502) if attributes else None


def _retry_after(error: Any) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    seconds = str(headers.get("retry-after", ""))
    return float(seconds) if seconds.isascii() and seconds.isdigit() and len(seconds) < 8 else None
