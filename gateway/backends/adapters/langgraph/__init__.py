"""A compiled LangGraph graph that keeps its conversation in `messages`."""

from collections.abc import Collection
from contextlib import aclosing
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphRecursionError

from gateway.backends.adapters import common
from gateway.backends.adapters.langgraph.messages import finish_reason
from gateway.backends.adapters.langgraph.run import GraphRun
from gateway.backends.adapters.langgraph.shape import node_names
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish, FinishReason
from gateway.core.turn import Turn

# What a model that was asked for a structure raises when it does not give one.
_REASONS: dict[str, FinishReason] = {
    "LengthFinishReasonError": "length",
    "ContentFilterFinishReasonError": "content_filter",
    "ModelRefusalError": "content_filter",
}


def check(graph: Any, honours: Collection[str]) -> None:
    if "messages" not in graph.channels:
        raise TypeError("the graph's state has no `messages`: call it from an `async def` agent of your own")
    if graph.context_schema is not Context:  # else its nodes can read the request
        common.check_honours(honours, ())


def check_live(graph: Any, live: Collection[str]) -> None:
    if isinstance(live, str):
        raise TypeError(f"`live` is a list of names, as in live=[{live!r}]")
    if unknown := sorted(set(live).difference(names := node_names(graph))):
        raise ValueError(f"the graph has no node '{unknown[0]}'. It has: {', '.join(names)}")


def verdicts(graph: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    return {"state": "ignored"} if graph.checkpointer and not ctx.conversation.has_state else {}


async def relay(graph: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    try:
        async with aclosing(GraphRun(graph, ctx, honours, options).events()) as events:
            async for event in events:
                yield event
    except GraphRecursionError as error:
        message = "The graph reached its recursion limit without ending."
        raise GatewayError(message, status=500, code="recursion_limit_exceeded") from error
    except Exception as error:
        if (reason := _finish_reason_of(error)) == "stop":
            raise
        yield Finish(reason)


def _finish_reason_of(error: Exception) -> FinishReason:
    if isinstance(reply := getattr(error, "ai_message", None), BaseMessage):  # that could not be parsed
        return finish_reason(reply)
    return next(filter(None, (_REASONS.get(kind.__name__) for kind in type(error).__mro__)), "stop")
