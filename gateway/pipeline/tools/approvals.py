"""Approval requests. The id of one proves that this gateway asked this tenant about exactly this call."""

import re
from collections.abc import Collection
from typing import Any

from msgspec import json

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Message, Opaque, Reasoning, ToolCall, ToolRun
from gateway.core.questions import APPROVAL_REQUEST, APPROVAL_RESPONSE, approval_id_of, declined, pause_of
from gateway.core.seal import PREFIX, Sealer
from gateway.pipeline.tools.offer import PROTOCOL, mcp_fields
from gateway.pipeline.tools.runnable import Runnable

_ID_PREFIX = "mcpr_"
_ID = re.compile(_ID_PREFIX + "[A-Za-z0-9_-]{37}[AQgw]")


async def approval_request(sealer: Sealer, tenant: str, tool: Runnable, arguments: str) -> Opaque:
    proof = await sealer.seal(_subject(tenant, tool, arguments), "")
    id = _ID_PREFIX + proof.removeprefix(PREFIX).rstrip("=")
    fields = {"type": APPROVAL_REQUEST, "server_label": tool.label, "name": tool.definition.name}
    return Opaque(id=id, native={PROTOCOL: fields | {"arguments": arguments}})


async def verify(sealer: Sealer, tenant: str, tool: Runnable, id: str, arguments: str) -> None:
    proof = PREFIX + id.removeprefix(_ID_PREFIX) + "=="
    # Base64 has other spellings of the same bytes, and each would be an approval to spend.
    if not _ID.fullmatch(id) or await sealer.open(_subject(tenant, tool, arguments), proof) is None:
        raise refused(id, "this server did not make it, or it has been changed")


def refused(id: str, why: str) -> GatewayError:
    message = f"The approval request '{id[:256]}' cannot be answered: {why}."
    return GatewayError(message, code="invalid_approval", param="input")


def _subject(tenant: str, tool: Runnable, arguments: str) -> str:
    """It stands in the tenant's place, and no tenant has such a name: no other seal passes for a proof."""
    address = tool.server.address if tool.server else ""
    return "\0" + json.encode([tenant, tool.label, address, tool.definition.name, arguments]).decode()


class Approvals:
    """The approval requests in a conversation, their answers, and which calls have been made."""

    def __init__(self, items: list[Item]) -> None:
        self.requests: dict[str, dict[str, Any]] = {}
        self.answers: dict[str, dict[str, Any]] = {}  # by the request's id; the first one holds
        self.fresh: list[str] = []  # answered since the model last said anything
        self.carried_out: set[str] = set()
        for item in items:
            if isinstance(item, ToolRun):
                self.carried_out.add(approval_id_of(item) or "")
            elif answer := mcp_fields(item, APPROVAL_RESPONSE):
                id = answer["approval_request_id"]
                if self.answers.setdefault(id, answer) is answer:
                    self.fresh.append(id)
            elif request := mcp_fields(item, APPROVAL_REQUEST):
                self.requests[item.id or ""] = request
                self.fresh.clear()
            elif isinstance(item, (ToolCall, Reasoning)) or (
                type(item) is Message and item.role == "assistant"
            ):
                self.fresh.clear()

    def granted(self, labels: Collection[str], others_exist: bool) -> dict[str, dict[str, Any]]:
        """The requests to carry out now, by id. With `others_exist`, another's servers may appear too."""
        granted = {}
        for id in self.fresh:
            if pause_of(id):  # the runtime has dealt with it
                continue
            request = self.requests.get(id)
            if request is None:
                raise refused(id, "it is not in this conversation. Send it, or its 'previous_response_id'")
            if request["server_label"] not in labels:
                if not others_exist:
                    raise refused(id, "this model does not have its server")
            elif self.answers[id]["approve"] and id not in self.carried_out:
                granted[id] = request
        return granted

    def stand_in(self, id: str, request: dict[str, Any]) -> ToolRun:
        """What the model is told of a call that it asked for, and that has not run."""
        answer = self.answers.get(id)
        if answer is None:
            words = "The user has not approved this call, so it was not made."
        elif answer["approve"]:
            words = "The user approved this call. Its result was not kept."
        else:
            words = declined(answer.get("reason"))
        server = request["server_label"]
        return ToolRun(request["name"], request["arguments"], output=words, is_error=True, server=server)
