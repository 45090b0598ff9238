# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""A workflow's executors, whose work is recorded. After a crash or a pause the workflow starts again."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import agent_framework as af

from gateway.backends.adapters.agent_framework import values
from gateway.backends.adapters.agent_framework.copies import executors_of
from gateway.backends.adapters.agent_framework.middleware import InnerAgents, report_results
from gateway.backends.adapters.rounds import RoundRunner
from gateway.core.context import Context

# The methods by which an executor acts on the workflow's state, and on its runner.
_STATE_CHANGES = ("set", "delete")
_RUNNER_CALLS = ("send_message", "add_event", "add_request_info_event")
_OUTPUTS = ("output", "intermediate", "data")


def is_output(event: Any) -> bool:
    return event.type in _OUTPUTS


class RecordedExecutors:
    def __init__(
        self, ctx: Context, rounds: RoundRunner, instructions: str, on_start: Callable[[], None]
    ) -> None:
        self._ctx = ctx
        self._rounds = rounds
        self._instructions = instructions
        self._on_start = on_start

    def attach(self, workflow: Any) -> None:
        for executor in executors_of(workflow):
            if not isinstance(executor, af.WorkflowExecutor):  # whose own executors are recorded
                executor.execute = partial(self._execute, executor, executor.execute)

    async def _execute(
        self,
        executor: Any,
        execute: Any,
        message: Any,
        sources: list[str],
        state: Any,
        runner: Any,
        **keywords: Any,
    ) -> None:
        self._on_start()
        # Answers arrive in any order, and ids of requests that an agent makes differ in a replay.
        is_agent = isinstance(executor, af.AgentExecutor)
        request = getattr(message, "original_request_info_event", None)
        subject = request.request_id if request and not is_agent else None
        step = self._rounds.step_name(f"executor.{executor.id!a:.60}", executor.id, sources, subject)
        run = partial(execute, message, sources, **keywords)
        if is_agent:
            await self._run_agent(executor, step, run, state, runner)
        else:
            await self._run_once(executor, step, run, state, runner)

    async def _run_agent(self, executor: Any, step: str, run: Any, state: Any, runner: Any) -> None:
        """It runs again in a replay, with its model's and tools' recorded answers."""
        inner = InnerAgents(self._ctx, self._rounds, step, self._instructions, shown_agent=executor.agent)
        with inner.recording():
            await run(state=state, runner_context=runner)
        said = (await executor.on_checkpoint_save()).get("full_conversation", ())
        await report_results(self._rounds, said, step)

    async def _run_once(
        self, executor: Any, step: str, run: Callable[..., Awaitable[None]], state: Any, runner: Any
    ) -> None:
        has_run = False

        async def once() -> Any:
            nonlocal has_run
            has_run, calls = True, list[Any]()
            with InnerAgents(self._ctx, self._rounds, step).recording():
                await run(
                    state=_Noting(state, _STATE_CHANGES, calls),
                    runner_context=_Noting(runner, _RUNNER_CALLS, calls),
                )
            return {
                "calls": calls,
                "state": values.encode(await executor.on_checkpoint_save(), must_save=False),
            }

        record = await self._rounds.step(step, once)
        if has_run:
            return
        await executor.on_checkpoint_restore(values.decode(record["state"]))
        for method, arguments in values.decode(record["calls"]):
            if method in _STATE_CHANGES:
                getattr(state, method)(*arguments)
            else:
                await getattr(runner, method)(*arguments)


class _Noting:
    """Passes for an object, and notes the calls of some of its methods as JSON."""

    def __init__(self, target: Any, methods: tuple[str, ...], calls: list[Any]) -> None:
        self._target = target
        self._methods = methods
        self._calls = calls

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        return partial(self._call, name, attribute) if name in self._methods else attribute

    def _call(self, name: str, method: Any, *arguments: Any) -> Any:
        if name != "add_event" or is_output(arguments[0]):
            self._calls.append([name, values.encode(list(arguments), must_save=False)])
        return method(*arguments)
