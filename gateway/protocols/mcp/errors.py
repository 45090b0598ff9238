"""MCP's errors, which are JSON-RPC's."""

from typing import Any

from gateway.core.errors import GatewayError

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class McpError(GatewayError):
    """A method's own error has the HTTP status 200, or clients would take it for a fault of the transport."""

    def __init__(
        self, number: int, message: str, http_status: int = 200, data: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.number = number
        self.http_status = http_status
        self.data = data


def mcp_error(error: GatewayError, request_id: str | int | None = None) -> tuple[int, dict[str, Any]]:
    if isinstance(error, McpError):
        status, number, data = error.http_status, error.number, error.data
    else:
        status, number = error.status, INTERNAL_ERROR if error.status >= 500 else INVALID_REQUEST
        data = {"code": error.code} if error.code else None
    fields = {"code": number, "message": error.message} | ({"data": data} if data else {})
    # MCP's schema allows no null for an id that is not known.
    return status, {"jsonrpc": "2.0", **({} if request_id is None else {"id": request_id}), "error": fields}
