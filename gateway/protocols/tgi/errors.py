"""TGI's error envelope."""

from typing import Any

from gateway.core.errors import GatewayError

# Its clients choose an exception by these.
_TYPES = {400: "validation", 429: "overloaded", 503: "overloaded"}


def tgi_error(error: GatewayError) -> tuple[int, dict[str, Any]]:
    kind = _TYPES.get(error.status) or ("generation" if error.status >= 500 else error.code or "request")
    return 422 if error.status == 400 else error.status, {"error": error.message, "error_type": kind}
