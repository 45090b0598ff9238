"""All that Microsoft Foundry expects of a hosted agent's container: defaults, headers, ids and labels."""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gateway.core.errors import GatewayError
from gateway.core.ids import CLIENT_ID, KEY_LENGTH, new_key
from gateway.core.run_request import RunRequest
from gateway.version import __version__

if TYPE_CHECKING:
    from gateway.protocols.responses.request import Create

USER_HEADER = "x-agent-user-id"
RESPONSE_ID_HEADER = "x-agent-response-id"
INVOCATION_ID_HEADER = b"x-agent-invocation-id"
SESSION_ID_HEADER = b"x-agent-session-id"
ERROR_SOURCE_HEADER = b"x-platform-error-source"
SERVER_HEADER = (
    b"x-platform-server",
    "gateway/{} (python/{}.{})".format(__version__, *sys.version_info).encode(),
)

ID_PREFIX = "caresp_"
_PARTITION_LENGTH = 18
_DEFAULT_AGENT = "server-default-agent"
_VARIABLES = {
    "drain": "AGENTSERVER_GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS",
    "websocket_ping": "WS_KEEPALIVE_INTERVAL",
}


def default_settings() -> dict[str, tuple[Any, str]]:
    """What `--foundry` stands for, each with where it comes from."""
    defaults: dict[str, tuple[Any, str]] = {"host": ("0.0.0.0", "foundry"), "no_auth": (True, "foundry")}
    for name, variable in _VARIABLES.items():
        if text := os.environ.get(variable, "").strip():
            defaults[name] = (text, variable)
    return defaults


def service_name() -> str:
    return os.environ.get("FOUNDRY_AGENT_NAME", "gateway")


def container_session() -> str | None:
    return os.environ.get("FOUNDRY_AGENT_SESSION_ID")


def keep_alive_seconds(setting: float) -> float:
    """For an invocation's stream. Foundry's variable wins over the setting, and 0 is off."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(os.environ["SSE_KEEPALIVE_INTERVAL"]))
    return setting


def chosen_id(body: "Create", headers: Mapping[str, str]) -> str | None:
    id = headers.get(RESPONSE_ID_HEADER) or body.response_id
    return id and _checked(id, "response_id")


def new_response_id(parent_id: str | None) -> str:
    return f"{ID_PREFIX}{_partition_of(parent_id or '') or os.urandom(8).hex() + '00'}{new_key()}"


def add_labels(request: RunRequest, body: "Create", parent_id: str | None) -> None:
    """Give the Response the fields that Foundry expects, and its items ids in its partition."""
    assert request.storage
    agent = body.agent_reference
    name, version = (agent.name, agent.version or "") if agent else (_DEFAULT_AGENT, "")
    session = body.agent_session_id or container_session()
    if not session and parent_id:
        seed = f"{name}:{version}:{_partition_of(parent_id) or parent_id}"
        session = hashlib.sha256(seed.encode()).hexdigest()[:63]
    request.storage.response_template |= {
        "response_id": request.id,
        "agent_reference": agent or {"type": "agent_reference", "name": name},
        "agent_session_id": _checked(session or os.urandom(32).hex()[:63], "agent_session_id"),
    }
    if request.id.startswith(ID_PREFIX):
        partition = _partition_of(request.id)
        request.make_item_id = lambda prefix: f"{prefix}_{partition}{new_key()}"


def session_headers(response_template: Mapping[str, Any]) -> list[tuple[bytes, bytes]]:
    session = response_template.get("agent_session_id")
    return [(SESSION_ID_HEADER, session.encode())] if session else []


def _partition_of(id: str) -> str:
    """The key that related ids share. Empty for an id of another form."""
    body = id.partition("_")[2]
    return body[:_PARTITION_LENGTH] if len(body) == _PARTITION_LENGTH + KEY_LENGTH else ""


def _checked(id: str, param: str) -> str:
    if not CLIENT_ID.fullmatch(id):
        raise GatewayError(f"'{param}' must be 1 to 256 characters of A-Z a-z 0-9 _ . : -", param=param)
    return id
