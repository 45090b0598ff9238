"""What may go to an upstream untranslated."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.turn import RouteTask
from gateway.fields import guards
from gateway.fields.resolver import FieldResolver
from gateway.fields.unknown import reaches_past_tenant

# A video's id would name a job in the account that all tenants share. The others are one product's each.
_ONLY_SIMULATED = ("video", "image_retrieval", "rag")


def judge_route(resolver: FieldResolver[RouteTask], task: RouteTask) -> None:
    if resolver.upstream and task.protocol in _ONLY_SIMULATED:
        message = f"Only a simulator answers {task.path}, and the model '{task.model[:256]}' is not one."
        raise GatewayError(message, param="model")
    guard_untranslated(resolver, task.fields)


def guard_untranslated(resolver: FieldResolver[Any], fields: dict[str, Any]) -> None:
    if resolver.may_name_resources:
        return
    if isinstance(voice := fields.get("voice"), dict) and "id" in voice:  # one that the account has made
        raise reaches_past_tenant(resolver, "voice", "id")
    for name, value in fields.items():
        # A tool's schema may give its properties any names.
        if name != "tools" and (key := guards.guarded_key_in_list({name: value})):
            raise reaches_past_tenant(resolver, name, key)
