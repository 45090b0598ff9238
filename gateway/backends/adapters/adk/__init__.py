"""A Google ADK agent, workflow or `App`."""

from collections.abc import Collection
from typing import Any

from gateway.backends.adapters import common
from gateway.backends.adapters.adk.run import AdkRun
from gateway.backends.adapters.adk.shapes import as_app, is_one_conversation
from gateway.backends.adapters.sessions import session_verdicts
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.turn import Turn

_SETTINGS = {
    name: name for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
}


def check(agent: Any, honours: Collection[str]) -> None:
    common.check_honours(honours, _SETTINGS)


def takes_tools(agent: Any) -> bool:
    return is_one_conversation(as_app(agent).root_agent)


def verdicts(agent: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    return session_verdicts(turn, ctx)


def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    settings = common.model_settings(ctx.request, honours, _SETTINGS)
    return AdkRun(as_app(agent), ctx, settings, options).events()
