"""What a graph's nodes say about when its messages are final."""

import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableSequence
from langgraph.pregel import Pregel

# The stock agents, by the module and name of the node that calls the model.
_STOCK = {"langchain.agents.factory": "model", "langgraph.prebuilt.chat_agent_executor": "agent"}
# The nodes of LangChain's own middleware that rewrite neither a reply nor a tool's result.
_HARMLESS = re.compile(
    r"(HumanInTheLoop|ToolCallLimit|ModelCallLimit|TodoList|Summarization|ShellTool)Middleware\b"
)


class GraphShape:
    def __init__(self, graph: Any, live: Collection[str]) -> None:
        self.model_node = _stock_model_node(graph)
        # Whether a reply that has called a tool stays as it is, once that tool has run.
        self.keeps_replies = bool(self.model_node) and not _has_hook(
            graph, ".after_agent", "generate_structured_response"
        )
        # Whether a tool's result may yet be rewritten, until the model is called again.
        self.rewrites_results = _rewrites_results(graph)
        self._graph = graph
        self._live = [name.split("/") for name in live]
        self._streams_model = False
        if self.model_node and self.keeps_replies:
            made_with = inspect.getclosurevars(graph.nodes[self.model_node].bound.afunc).nonlocals
            self.keeps_replies = made_with.get("initial_response_format") is None
            self._streams_model = (
                self.keeps_replies
                and not _has_hook(graph, ".after_model", "post_model_hook")
                and _is_bare(made_with)
            )
        self.has_live_nodes = bool(live) or self._streams_model

    def is_live(self, metadata: Mapping[str, Any]) -> bool:
        """Whether the tokens of the model call with this metadata go straight to the client."""
        path = node_path(metadata.get("langgraph_checkpoint_ns", "").split("|"))
        if self._streams_model and path == [self.model_node]:
            return True
        return any(path[: len(name)] == name for name in self._live)

    def shares_messages(self, namespace: tuple[str, ...]) -> bool:
        """Whether this is the graph, or a subgraph that is a node and hands its messages on as they are."""
        graph = self._graph
        for name in node_path(namespace):
            graph = getattr(graph.nodes.get(name), "bound", None)
            if not (isinstance(graph, Pregel) and "messages" in graph.output_channels):
                return False
            if _rewrites_results(graph):
                return False
        return True


def node_path(namespace: Collection[str]) -> list[str]:
    return [part.partition(":")[0] for part in namespace if not part.isdigit()]


def node_names(graph: Any) -> list[str]:
    """A subgraph's nodes are named as in "outer/inner"."""
    graphs = [("", graph), *((f"{name}|", each) for name, each in graph.get_subgraphs(recurse=True))]
    names = [prefix + name for prefix, each in graphs for name in getattr(each, "nodes", ())]
    return [name.replace("|", "/") for name in names if not name.endswith("__start__")]


def _rewrites_results(graph: Any) -> bool:
    return bool(_stock_model_node(graph)) and _has_hook(graph, ".before_model", "pre_model_hook")


def _has_hook(graph: Any, *endings: str) -> bool:
    return any(name.endswith(endings) and not _HARMLESS.match(name) for name in graph.nodes)


def _stock_model_node(graph: Any) -> str | None:
    for module, name in _STOCK.items():
        function = getattr(getattr(graph.nodes.get(name), "bound", None), "afunc", None)
        if getattr(function, "__module__", None) == module:
            return name
    return None


def _is_bare(made_with: Mapping[str, Any]) -> bool:
    """Whether the node calls one model once. Middleware, a retry or a fallback may discard a reply.

    A compiled agent does not list its middleware, so this reads what its model node was made with. If that
    cannot be recognised, the text waits until it is final.
    """
    if made_with.get("awrap_model_call_handler", False) is None:
        model = made_with.get("model")
    else:
        model = made_with.get("static_model")
        model = model.last if isinstance(model, RunnableSequence) else None
    return isinstance(model.bound if isinstance(model, RunnableBinding) else model, BaseChatModel)
