# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped, untyped-decorator"
"""A workflow for one turn. A workflow keeps its state in itself, so no two turns may share one."""

from collections.abc import Iterator
from copy import copy, deepcopy
from enum import Enum
from types import FunctionType
from typing import Any
from weakref import WeakSet

import agent_framework as af

_SHARED = (af.BaseAgent, af.BaseChatClient, af.FunctionTool)
_CONSTANT = (str, bytes, int, float, type(None), type, Enum, FunctionType, frozenset, *_SHARED)

_used: WeakSet[Any] = WeakSet()


def executors_of(workflow: Any) -> Iterator[Any]:
    for executor in workflow.get_executors_list():
        yield executor
        if isinstance(executor, af.WorkflowExecutor):
            yield from executors_of(executor.workflow)


def check_copyable(workflow: Any) -> None:
    for executor in executors_of(workflow):
        if held := _own_objects(executor):
            raise _refusal(executor, held)


def for_one_turn(workflow: Any) -> Any:
    """A copy. It has the same agents, and the same objects in an executor that no turn has used."""
    shared = []
    for executor in executors_of(workflow):
        if held := _own_objects(executor):
            if executor in _used:
                raise _refusal(executor, held)
            _used.add(executor)
        shared += [
            *held.values(),
            *(value for value in vars(executor).values() if isinstance(value, _SHARED)),
        ]
    copies = {id(value): value for value in shared}
    for executor in executors_of(workflow):
        if isinstance(executor, af.AgentExecutor):
            _copy_linked_agent(executor, copies)
    return deepcopy(workflow, copies)


def _copy_linked_agent(executor: Any, copies: dict[int, Any]) -> None:
    """A handoff's executor reads what a middleware of its agent has noted, so the two are copied together."""
    linked = {id(value) for value in vars(executor).values() if isinstance(value, af.FunctionMiddleware)}
    if not linked:
        return

    def own(part: Any) -> Any:
        is_linked = not linked.isdisjoint(map(id, [part, *getattr(part, "__dict__", {}).values()]))
        return deepcopy(part, copies) if is_linked else part

    agent = copies[id(executor.agent)] = copy(executor.agent)
    agent.middleware = [own(each) for each in agent.middleware or ()]
    agent.context_providers = [own(each) for each in agent.context_providers]


def _own_objects(executor: Any) -> dict[str, Any]:
    """Nothing says whether a list in an executor is one conversation's memory, or a store for all."""
    if type(executor).__module__.startswith("agent_framework"):
        return {}
    attributes = vars(executor).items()
    return {
        name: value for name, value in attributes if not (name in _BASE_ATTRIBUTES or _is_constant(value))
    }


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANT)


def _refusal(executor: Any, held: dict[str, Any]) -> TypeError:
    name, value = next(iter(held.items()))
    return TypeError(
        f"the executor '{executor.id}' holds a {type(value).__name__} in `{name}`, "
        "which all conversations would share. "
        "Build the executor and its workflow in an `async def`, and pass the workflow to relay()"
    )


class _Bare(af.Executor):
    @af.handler
    async def handle(self, message: str, ctx: af.WorkflowContext) -> None:
        """An executor must have a handler."""


_BASE_ATTRIBUTES = set(vars(_Bare("bare")))
