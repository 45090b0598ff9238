"""The one error type whose words may reach a client."""

from collections.abc import Sequence
from typing import Any

from gateway.core.rates import RateLeft

CONTEXT_LENGTH = "context_length_exceeded"
CONVERSATION_LOCKED = "conversation_locked"
OVERLOADED = "overloaded"
RATE_LIMITED = "rate_limit_exceeded"
SERVER_ERROR = "server_error"


class GatewayError(Exception):
    """A refusal or failure that each protocol puts into its own envelope.

    Agents raise it to fail a turn with a public message. Any other exception is logged and masked.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int = 400,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        # It gets stored and sent as JSON, whatever an agent passed.
        self.message = encodable(message)
        self.status = int(status)
        if not 400 <= self.status <= 599:
            raise ValueError(f"a GatewayError's status is from 400 to 599, not {status}")
        self.code = None if code is None else encodable(code)
        self.param = None if param is None else encodable(param)
        self.retry_after = None if retry_after is None else float(retry_after)
        # Anthropic's `error.details`; for CONTEXT_LENGTH, "tokens" and "limit" where known.
        self.details = details
        self.headers: list[tuple[bytes, bytes]] = []  # for the HTTP answer, if this error is that answer
        self.rates: Sequence[RateLeft] = ()


def encodable(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def not_found(what: str, id: str, param: str | None = None) -> GatewayError:
    return GatewayError(f"{what} with id '{id[:256]}' not found.", status=404, param=param)


def unavailable(message: str) -> GatewayError:
    return GatewayError(message, status=503, code="service_unavailable", retry_after=1)


def shutting_down() -> GatewayError:
    return unavailable("This server is shutting down. Try again.")


def is_retried(status: int) -> bool:
    """Whether the SDKs send the request again by themselves."""
    return status >= 500 or status in (408, 409, 429)


def not_to_be_retried(error: GatewayError) -> GatewayError:
    """The SDKs would send the request again, and what has been done would be done twice."""
    message = f"{error.message} Tools had run by then, and would run again if you retried."
    return GatewayError(message, status=424, code=error.code or SERVER_ERROR)


def masked(request_id: str) -> GatewayError:
    message = f"The server failed while answering. Its log has the cause, under {request_id}."
    return GatewayError(message, status=500, code=SERVER_ERROR)


def previous_not_found(id: str) -> GatewayError:
    return GatewayError(
        f"Previous response with id '{id[:256]}' not found.",
        code="previous_response_not_found",
        param="previous_response_id",
    )
