"""A2A's errors, and their envelopes in its two bindings. The routes import this, so it loads no models."""

from typing import Any, NamedTuple

from gateway.core.errors import GatewayError

RpcId = str | int | float | None


class ErrorKind(NamedTuple):
    reason: str
    rpc_code: int
    http_status: int
    grpc_status: str

    def error(self, message: str, param: str | None = None) -> GatewayError:
        return GatewayError(message, status=self.http_status, code=self.reason, param=param)


PARSE_ERROR = ErrorKind("JSON_PARSE", -32700, 400, "INVALID_ARGUMENT")
INVALID_REQUEST = ErrorKind("INVALID_REQUEST", -32600, 400, "INVALID_ARGUMENT")
METHOD_NOT_FOUND = ErrorKind("METHOD_NOT_FOUND", -32601, 404, "NOT_FOUND")
INVALID_PARAMS = ErrorKind("INVALID_PARAMS", -32602, 400, "INVALID_ARGUMENT")
INTERNAL_ERROR = ErrorKind("INTERNAL_ERROR", -32603, 500, "INTERNAL")
TASK_NOT_FOUND = ErrorKind("TASK_NOT_FOUND", -32001, 404, "NOT_FOUND")
TASK_NOT_CANCELABLE = ErrorKind("TASK_NOT_CANCELABLE", -32002, 400, "FAILED_PRECONDITION")
PUSH_NOT_SUPPORTED = ErrorKind("PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, "FAILED_PRECONDITION")
UNSUPPORTED_OPERATION = ErrorKind("UNSUPPORTED_OPERATION", -32004, 400, "FAILED_PRECONDITION")
CONTENT_TYPE_NOT_SUPPORTED = ErrorKind("CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, "INVALID_ARGUMENT")
VERSION_NOT_SUPPORTED = ErrorKind("VERSION_NOT_SUPPORTED", -32009, 400, "FAILED_PRECONDITION")

_KINDS = {
    kind.reason: kind
    for kind in (
        *(PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, TASK_NOT_FOUND, TASK_NOT_CANCELABLE),
        *(PUSH_NOT_SUPPORTED, UNSUPPORTED_OPERATION, CONTENT_TYPE_NOT_SUPPORTED, VERSION_NOT_SUPPORTED),
    )
}
_KINDS_BY_STATUS = {400: INVALID_PARAMS, 500: INTERNAL_ERROR}

# For what A2A has no error of its own.
_RPC_SERVER_ERROR = -32000
_GRPC_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    415: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def push_not_supported() -> GatewayError:
    return PUSH_NOT_SUPPORTED.error(
        "This agent sends no push notifications. Subscribe to the task, or poll it."
    )


def rest_error(error: GatewayError) -> tuple[int, dict[str, Any]]:
    kind = _kind_of(error)
    body = {"code": error.status, "status": kind.grpc_status, "message": error.message}
    return error.status, {"error": body | {"details": _details(error, kind)}}


def jsonrpc_error(error: GatewayError, id: RpcId = None) -> tuple[int, dict[str, Any]]:
    """A2A's own errors are HTTP 200. The others keep their status, on which proxies and retries depend."""
    kind = _kind_of(error)
    body = {"code": kind.rpc_code, "message": error.message, "data": _details(error, kind)}
    keeps_status = kind is INTERNAL_ERROR or kind.rpc_code == _RPC_SERVER_ERROR
    return error.status if keeps_status else 200, {"jsonrpc": "2.0", "id": id, "error": body}


def _kind_of(error: GatewayError) -> ErrorKind:
    if kind := _KINDS.get(error.code or "") or _KINDS_BY_STATUS.get(error.status):
        return kind
    grpc_status = _GRPC_STATUSES.get(error.status, "UNKNOWN")
    return ErrorKind((error.code or grpc_status).upper(), _RPC_SERVER_ERROR, error.status, grpc_status)


def _details(error: GatewayError, kind: ErrorKind) -> list[dict[str, Any]]:
    types = "type.googleapis.com/google.rpc"
    details: list[dict[str, Any]] = [
        {"@type": f"{types}.ErrorInfo", "reason": kind.reason, "domain": "a2a-protocol.org"}
    ]
    if error.param and error.status == 400:
        violation = {"field": error.param, "description": error.message}
        details.append({"@type": f"{types}.BadRequest", "fieldViolations": [violation]})
    return details
