"""Foundry's additions to a Responses request: the response's id, its agent and its session."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.ids import CLIENT_ID, FOUNDRY_PREFIX, new_key, partition_of
from gateway.protocols.responses.request import Create

_DEFAULT_AGENT = "server-default-agent"


def chosen_id(request: Create, headers: Mapping[str, str]) -> str | None:
    id = headers.get("x-agent-response-id") or request.response_id
    return id and _checked(id, "response_id")


def new_response_id(parent_id: str | None) -> str:
    return f"{FOUNDRY_PREFIX}{partition_of(parent_id or '') or os.urandom(8).hex() + '00'}{new_key()}"


def labels(request: Create, id: str, parent_id: str | None) -> dict[str, Any]:
    """The fields that Foundry expects on the Response."""
    agent = request.agent_reference
    name, version = (agent.name, agent.version or "") if agent else (_DEFAULT_AGENT, "")
    session = request.agent_session_id or os.environ.get("FOUNDRY_AGENT_SESSION_ID")
    if not session and parent_id:
        seed = f"{name}:{version}:{partition_of(parent_id) or parent_id}"
        session = hashlib.sha256(seed.encode()).hexdigest()[:63]
    return {
        "response_id": id,
        "agent_reference": agent or {"type": "agent_reference", "name": name},
        "agent_session_id": _checked(session or os.urandom(32).hex()[:63], "agent_session_id"),
    }


def _checked(id: str, param: str) -> str:
    if not CLIENT_ID.fullmatch(id):
        raise GatewayError(f"'{param}' must be 1 to 256 characters of A-Z a-z 0-9 _ . : -", param=param)
    return id
