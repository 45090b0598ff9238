"""Which tool the simulator calls, with what, and its answers in JSON."""

import re
from random import Random
from typing import Any

from msgspec import json

from gateway.backends.simulator.budget import NoFit
from gateway.backends.simulator.words import WORDS
from gateway.core.errors import GatewayError
from gateway.core.items import Message, Tool, ToolCall, ToolOffer, ToolResult
from gateway.core.turn import Turn

_TOOLS_TRIED = 3
_ANY_OBJECT = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


def candidates(turn: Turn, question: str, seed: int, rounds: int) -> list[Tool]:
    """The tools to try, best first: those that the user's message names. None, if text is due."""
    choice = turn.tool_choice
    if not _is_required(turn) and ((choice and choice.mode == "none") or turn.prefill):
        return []
    tools = _callable(turn)
    if not tools:
        if _is_required(turn):
            raise GatewayError("'tool_choice' requires a call, but no tool fits it.", param="tool_choice")
        return []
    made = _calls_since_last_answer(turn)
    if made >= rounds and not _is_required(turn):
        return []
    mentioned = set(re.findall(r"[\w-]+", question))
    tools = [tool for tool in tools if tool.name in mentioned] or tools
    first = (seed + turn.choice) % len(tools)
    return (tools[first:] + tools[:first])[:_TOOLS_TRIED]


def call_one(turn: Turn, tools: list[Tool], random: Random) -> ToolCall | None:
    for tool in tools:
        assert tool.kind != "server"
        try:
            return ToolCall(tool.name, _arguments(tool, random), kind=tool.kind, namespace=tool.namespace)
        except NoFit as error:
            problem = f"The simulator cannot make arguments for the tool '{tool.name}': {error}."
    if _is_required(turn):
        raise GatewayError(problem, param="tools")
    return None


def formatted(turn: Turn, random: Random) -> str:
    assert turn.format
    if turn.prefill:
        raise GatewayError("The simulator cannot continue an assistant message as JSON: drop one of the two.")
    try:
        return _json(_ANY_OBJECT if turn.format.schema is None else turn.format.schema, random)
    except NoFit as error:
        raise GatewayError(f"The simulator cannot make a value for the answer's schema: {error}.") from None


def _is_required(turn: Turn) -> bool:
    return turn.tool_choice is not None and turn.tool_choice.mode == "required"


def _callable(turn: Turn) -> list[Tool]:
    """A deferred tool may be called once a search has found it, or when the client names it."""
    found = [tool for item in turn.input if isinstance(item, (ToolOffer, ToolResult)) for tool in item.tools]
    defined = {(tool.namespace, tool.name): tool for tool in [*found, *turn.tools] if tool.kind != "server"}
    if turn.tool_choice and turn.tool_choice.names is not None:
        names = set(turn.tool_choice.names)
        return [t for t in defined.values() if names & {t.name, t.namespace, f"{t.namespace}.{t.name}"}]
    loaded = {tool.name for tool in found}
    ready = [tool for tool in defined.values() if not tool.deferred or tool.name in loaded]
    return ready or (list(defined.values()) if _is_required(turn) else [])


def _calls_since_last_answer(turn: Turn) -> int:
    # A user message does not start the count again: clients send their own notes along with results.
    results = 0
    for item in reversed(turn.input):
        if isinstance(item, Message) and item.role == "assistant" and item.text:
            break
        results += isinstance(item, ToolResult)
    return results


def _arguments(tool: Tool, random: Random) -> str:
    if tool.kind != "custom":
        return _json(tool.parameters or {}, random, as_object=True)
    if not tool.grammar:
        return " ".join(random.sample(WORDS, 4))
    from gateway.backends.simulator.grammars import sentence_of

    return sentence_of(tool.grammar, random)


def _json(schema: dict[str, Any], random: Random, as_object: bool = False) -> str:
    from gateway.backends.simulator.samples import sample  # few requests need it, and every start would pay

    return json.encode(sample(schema, random, as_object)).decode()
