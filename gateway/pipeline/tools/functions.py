"""A Python function as a tool."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from anyio import to_thread

from gateway.core.context import Context
from gateway.core.items import Tool
from gateway.pipeline.tools.arguments import reader_of
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.values import as_text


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

    return Runnable(Tool(name, inspect.getdoc(function), schema), call)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """With their annotations evaluated."""
    hints = get_type_hints(function, localns={"Context": Context}, include_extras=True)
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be passed by name")
    return [parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in parameters]
