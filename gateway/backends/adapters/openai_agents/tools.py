"""Copies of the SDK's tools, whose calls go through a function that records them."""

import inspect
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import agents
from agents import agent_tool_state

from gateway.backends.adapters.object_values import ObjectCodec
from gateway.backends.adapters.openai_agents.items import decode_result, encode_result

# Takes a tool's name, the call's id and its arguments, the call, and its result's encoder and decoder.
Record = Callable[
    [str, str, Any, Callable[[], Awaitable[Any]], Callable[[Any], Any], Callable[[Any], Any]], Awaitable[Any]
]

_LOST = object()  # an inner run was interrupted, and a crash came before its state was saved
_ACTIONS = ("screenshot", "click", "double_click", "scroll", "type", "wait", "move", "keypress", "drag")
_codec = ObjectCodec()


class InvokerProxy:
    """Passes for a tool's own invoker in all but being called.

    With that invoker the SDK validates arguments before `needs_approval` sees them, and asks for approval
    if validation changes them. A plain wrapper would turn this check off.
    """

    def __init__(self, invoker: Any, call: Any) -> None:
        self._invoker = invoker
        self._call = call

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return InvokerProxy if inspect.isroutine(self._invoker) else type(self._invoker)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._invoker, name)

    async def __call__(self, context: Any, arguments: str) -> Any:
        return await self._call(context, arguments)


def with_invoker(tool: agents.FunctionTool, invoke: Callable[[Any, str], Awaitable[Any]]) -> Any:
    made = copy(tool)
    made.on_invoke_tool = InvokerProxy(tool.on_invoke_tool, invoke)
    return made


async def invoke_function(record: Record, tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
    """An agent that is a tool may stop for an approval. The SDK keeps its run apart from its result."""
    scope = agent_tool_state.get_agent_tool_state_scope(context)

    def encode(result: Any) -> Any:
        inner_run = agent_tool_state.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
        return None if inner_run and inner_run.interruptions else encode_result(result)

    def decode(recorded: Any) -> Any:
        if recorded is None:
            return _LOST
        agent_tool_state.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
        return decode_result(tool, recorded)

    call, result = partial(tool.on_invoke_tool, context, arguments), _LOST
    while result is _LOST:
        result = await record(tool.name, context.tool_call_id, arguments, call, encode, decode)
    return result


class LocalTools:
    """The shell, patch, computer and custom tools. Any other tool stays as it is."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._copies: dict[int, tuple[Any, Any]] = {}  # the SDK keeps a computer for each tool object

    def of(self, tool: Any) -> Any:
        if id(tool) not in self._copies:
            self._copies[id(tool)] = tool, self._copy(tool)
        return self._copies[id(tool)][1]

    def _copy(self, tool: Any) -> Any:
        once = partial(self._once, tool.name)
        if isinstance(tool, agents.ComputerTool):
            return replace(tool, computer=_computer_provider(tool.computer, once))
        made = copy(tool)
        if isinstance(tool, (agents.ShellTool, agents.LocalShellTool)) and (run := tool.executor):
            made.executor = lambda request: once(
                request.data.call_id, request.data.action, partial(run, request)
            )
        elif isinstance(tool, agents.CustomTool):
            made.on_invoke_tool = lambda context, text: once(
                context.tool_call_id, text, partial(tool.on_invoke_tool, context, text)
            )
        elif isinstance(tool, agents.ApplyPatchTool):
            made.editor = _RecordedEditor(tool.editor, once)
        else:
            return tool
        return made

    async def _once(self, name: str, call_id: str, arguments: Any, call: Callable[[], Any]) -> Any:
        return await self._record(name, call_id, arguments, partial(_awaited, call), _encode, _codec.decode)


class _RecordedEditor:
    def __init__(self, editor: Any, once: Callable[..., Awaitable[Any]]) -> None:
        self._editor = editor
        self._once = once

    async def _edit(self, operation: Any) -> Any:
        edit = partial(getattr(self._editor, operation.type), operation)
        return await self._once(
            operation.call_id or "", [operation.type, operation.path, operation.diff], edit
        )

    create_file = update_file = delete_file = _edit


@agents.AsyncComputer.register
class _RecordedComputer:
    """Each action is recorded by itself, since a computer is not told which call it belongs to."""

    def __init__(self, computer: Any, once: Callable[..., Awaitable[Any]]) -> None:
        self.computer = computer
        self._once = once

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self.computer, name)
        if name not in _ACTIONS:
            return method

        @wraps(method)  # the SDK reads which keywords it takes
        def act(*args: Any, **keywords: Any) -> Any:
            return self._once("", [name, args], partial(method, *args, **keywords))

        return act


def _computer_provider(given: Any, once: Callable[..., Awaitable[Any]]) -> Any:
    if isinstance(given, (agents.Computer, agents.AsyncComputer)):
        return _RecordedComputer(given, once)

    async def create(*, run_context: Any) -> Any:
        make = getattr(given, "create", given)
        return _RecordedComputer(await _awaited(partial(make, run_context=run_context)), once)

    async def dispose(*, run_context: Any, computer: Any) -> None:
        if end := getattr(given, "dispose", None):
            await _awaited(partial(end, run_context=run_context, computer=computer.computer))

    return agents.ComputerProvider(create, dispose)


async def _awaited(call: Callable[[], Any]) -> Any:
    return await result if inspect.isawaitable(result := call()) else result


def _encode(result: Any) -> Any:
    unsaved: list[str] = []
    data = _codec.encode(result, unsaved)
    return str(result) if unsaved else data
