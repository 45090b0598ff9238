"""`Gateway.send`: a value for a turn that waits in `ctx.receive`, on any replica."""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.fields.schemas import validator
from gateway.runtime.durable.steps import MAX_VALUE_BYTES
from gateway.runtime.durable.values import encode_value
from gateway.runtime.runtime import Runtime
from gateway.store.database import storable


async def send(runtime: Runtime, tenant: str, response_id: str, name: str, value: Any) -> None:
    is_model = (
        isinstance(value, msgspec.Struct)
        or hasattr(value, "model_dump")
        or hasattr(value, "__dataclass_fields__")
    )
    data = bytes(encode_value(value, type(value) if is_model else Any, "the value"))
    if not storable(name):
        raise GatewayError("A message's name is 1 to 256 printable characters.", param="name")
    if len(data) > MAX_VALUE_BYTES:
        raise GatewayError(f"A message has at most {MAX_VALUE_BYTES} bytes.", status=413)
    runs_here = any(run.is_response(tenant, response_id) for run in list(runtime.runs))
    await runtime.store.inbox.send(tenant, response_id, name, data.decode(), _fault, runs_here)


def _fault(schema: str, value: str) -> str | None:
    return validator(msgspec.json.decode(schema), "schema")(value)
