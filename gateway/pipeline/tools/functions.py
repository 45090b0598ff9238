"""A Python function as a tool."""

import inspect
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, get_type_hints, overload

from anyio import to_thread

from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.items import Tool
from gateway.pipeline.tools.arguments import reader_of
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.values import as_text

log = logging.getLogger("gateway")

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(*, approval: bool | Callable[..., Any] = False) -> Callable[[F], F]: ...


def tool(function: Any = None, /, *, approval: bool | Callable[..., Any] = False) -> Any:
    """Mark a tool whose calls a person must approve: all, or those for whose arguments `approval` is true."""
    if not (isinstance(approval, bool) or callable(approval)):
        raise TypeError("approval is True, False, or a function of the tool's arguments")

    def mark(function: Any) -> Any:
        function.gateway_approval = approval
        return function

    return mark if function is None else mark(function)


def function_tool(function: Callable[..., Any]) -> Runnable:
    name = getattr(function, "__name__", "")
    if not (callable(function) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        raise TypeError(f"a tool is an MCPServer, or a function with a short ASCII name: not {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"the tool {name} must return its result, not yield it")
    try:
        parameters = _parameters(function)
        schema, read = reader_of([each for each in parameters if each.annotation is not Context])
    except (TypeError, NameError) as error:
        raise TypeError(f"the tool {name} has a parameter that JSON cannot fill: {error}") from None
    context_names = [each.name for each in parameters if each.annotation is Context]

    async def call(arguments: str, ctx: Context) -> str:
        run = partial(function, **read(arguments), **dict.fromkeys(context_names, ctx))
        if inspect.iscoroutinefunction(function):
            return as_text(await run())
        result = await to_thread.run_sync(run, abandon_on_cancel=True)
        return as_text(await result if inspect.isawaitable(result) else result)

    approval = getattr(function, "gateway_approval", False)

    async def needs_approval(arguments: str) -> bool:
        try:
            values = read(arguments)
        except GatewayError:  # the call fails in the same way, and runs nothing
            return False
        try:
            needed = approval(**values)  # type: ignore[operator]
            return bool(await needed if inspect.isawaitable(needed) else needed)
        except Exception:
            log.exception("The approval rule of the tool '%s' failed, so the call needs approval", name)
            return True

    definition = Tool(name, inspect.getdoc(function), schema)
    return Runnable(definition, call, needs_approval=needs_approval if callable(approval) else approval)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """With their annotations evaluated."""
    hints = get_type_hints(function, localns={"Context": Context}, include_extras=True)
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be passed by name")
    return [parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in parameters]
