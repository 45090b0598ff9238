"""Copies of a graph's nodes, in which each `ToolNode` hands its calls to the turn's recorder."""

from copy import copy
from functools import partial, wraps
from inspect import isroutine
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks
from langchain_core.tools import StructuredTool, Tool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from gateway.backends.adapters.langgraph.tool_recorder import note_return

RECORDER = "__gateway_tool_recorder"  # its key in the run's `configurable`

_copies: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def recording_nodes(graph: Any) -> dict[str, Any]:
    if graph not in _copies:
        _copies[graph] = {
            name: node.copy({"bound": _copy_of(node.bound)}) for name, node in graph.nodes.items()
        }
    return _copies[graph]


def _copy_of(part: Any) -> Any:
    if isinstance(part, ToolNode):
        return _copy_of_node(part)
    if isinstance(part, RunnableWithFallbacks):
        return part.model_copy(update={"runnable": _copy_of(part.runnable)})
    if isinstance(part, RunnableBinding):
        return part.model_copy(update={"bound": _copy_of(part.bound)})
    if isinstance(part, Pregel):
        return part.copy({"nodes": recording_nodes(part)})
    return part


def _copy_of_node(node: ToolNode) -> ToolNode:
    """A built node takes no wrapper, so its copy gets other tools, and methods that are bound to itself."""
    # A wrapper may redact a result, and LangGraph has no public way to ask for one. If these attributes go,
    # the node is taken to have a wrapper, and the test of a cancelled turn's results fails.
    is_final = type(node) is ToolNode and all(
        getattr(node, name, True) is None for name in ("_wrap_tool_call", "_awrap_tool_call")
    )
    made = copy(node)
    for name, value in vars(node).items():
        if value is node.tools_by_name:
            setattr(made, name, {key: _copy_of_tool(tool, is_final) for key, tool in value.items()})
        elif isinstance(value, MethodType) and value.__self__ is node:
            setattr(made, name, MethodType(value.__func__, made))
    return made


def _copy_of_tool(tool: Any, is_final: bool) -> Any:
    async def ainvoke(call: Any, config: Any = None, **keywords: Any) -> Any:
        invoke = partial(noting.ainvoke, call, config, **keywords)
        recorder = (config or {}).get("configurable", {}).get(RECORDER)
        if recorder and isinstance(call, dict) and call.get("type") == "tool_call":
            return await recorder.call(call, config["metadata"]["langgraph_checkpoint_ns"], invoke, is_final)
        return await invoke()

    noting, made = _noting_return(tool), copy(tool)
    vars(made)["ainvoke"] = ainvoke
    return made


def _noting_return(tool: Any) -> Any:
    """LangChain awaits several things after a tool's function, and a cancel must not lose its result."""
    if type(tool) not in (StructuredTool, Tool):
        return tool

    def function(*args: Any, **keywords: Any) -> Any:
        return note_return(tool.func(*args, **keywords))

    async def coroutine(*args: Any, **keywords: Any) -> Any:
        return note_return(await tool.coroutine(*args, **keywords))

    wrappers = {"func": function, "coroutine": coroutine}
    return tool.model_copy(
        update={
            name: wraps(own)(each) for name, each in wrappers.items() if isroutine(own := getattr(tool, name))
        }
    )
