"""A Python function as a tool."""

import inspect
import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, get_type_hints

import msgspec
from anyio import to_thread

from gateway.core.errors import GatewayError
from gateway.core.items import Tool
from gateway.runtime.context import Context
from gateway.tools.runnable import Runnable
from gateway.tools.values import as_text


def function_tool(function: Callable[..., Any]) -> Runnable:
    name = getattr(function, "__name__", "")
    if not (callable(function) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        raise TypeError(f"a tool is an MCPServer, or a function with a short ASCII name: not {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"the tool {name} must return its result, not yield it")
    try:
        fields, context_names = _parameters(function)
        # Not under its own name, which may be that of a parameter's type.
        shape = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        schema = _schema(shape)
        decode = msgspec.json.Decoder(shape, strict=False).decode  # small models quote their numbers
    except (TypeError, NameError) as error:
        raise TypeError(f"the tool {name} has a parameter that JSON cannot fill: {error}") from None

    async def call(arguments: str, ctx: Context) -> str:
        try:
            values = msgspec.structs.asdict(decode(arguments))
        except msgspec.DecodeError as error:
            raise GatewayError(f"Invalid arguments: {error}") from None
        run = partial(function, **values, **dict.fromkeys(context_names, ctx))
        if inspect.iscoroutinefunction(function):
            return as_text(await run())
        result = await to_thread.run_sync(run, abandon_on_cancel=True)
        return as_text(await result if inspect.isawaitable(result) else result)

    return Runnable(Tool(name, inspect.getdoc(function), schema), call)


def _parameters(function: Callable[..., Any]) -> tuple[list[Any], list[str]]:
    """Struct fields for those that the model fills, and the names of those that get the context."""
    hints = get_type_hints(function, localns={"Context": Context}, include_extras=True)
    fields: list[Any] = []
    context_names = []
    for name, parameter in inspect.signature(function).parameters.items():
        hint = hints.get(name, Any)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be passed by name")
        if hint is Context:
            context_names.append(name)
        elif parameter.default is parameter.empty:
            fields.append((name, hint))
        elif isinstance(parameter.default, (list, dict, set)):
            fields.append((name, hint, msgspec.field(default_factory=partial(deepcopy, parameter.default))))
        else:
            fields.append((name, hint, parameter.default))
    return fields, context_names


def _schema(shape: type) -> dict[str, Any]:
    """With the object itself at the root, where model servers want it."""
    _, definitions = msgspec.json.schema_components([shape])
    schema: dict[str, Any] = definitions.pop(shape.__name__)
    del schema["title"]
    return schema | {"$defs": definitions} if definitions else schema
