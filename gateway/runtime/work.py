"""The one way from a piece of work to a backend: wrapped, planned, metered and observed.

Requests, `ctx.generate()`, embeddings and images all take it.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from time import monotonic
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import Plan, Planner
from gateway.core.context import Context
from gateway.core.errors import GatewayError, masked
from gateway.core.events import Finish, Usage
from gateway.core.history import all_tools, last_turn_start
from gateway.core.observer import RunInfo
from gateway.core.outcome import Answer, Outcome
from gateway.core.questions import with_unanswered_questions_closed
from gateway.core.turn import Turn, Work
from gateway.pipeline.enforcer import Enforcer
from gateway.pipeline.hooks import Hooked
from gateway.pipeline.output_files import FileSaver
from gateway.pipeline.private_names import PrivateNameFilter
from gateway.runtime.input_files import InputFiles
from gateway.runtime.registry import ANY, ModelEntry
from gateway.runtime.runtime import Runtime


class PlannedWork(Struct):
    entry: ModelEntry
    asked: Work  # before the verdicts. For a model, a turn has its history
    plan: Plan


def wrapped(runtime: Runtime, entry: ModelEntry, name: str, compact: bool) -> Planner:
    """The model's backend inside its wrappers, innermost first."""
    settings = runtime.settings

    def saving_files(inner: Planner) -> Planner:
        return FileSaver(inner, runtime.store.files, runtime.file_limits)

    def enforced(inner: Planner) -> Planner:
        inner = saving_files(inner) if inner.abilities.kind == "agent" else inner
        return Enforcer(runtime.accounting.metered(inner, entry.name), settings.ignore_fields)

    backend = entry.backend.enforced(enforced, lambda name: runtime.models.find(name).backend)
    if compact:
        from gateway.pipeline.compaction import Compactor

        backend = Compactor(backend, settings.max_output_chars)
    elif entry.toolbox:
        from gateway.pipeline.tools.loop import ToolLoop

        backend = ToolLoop(backend, entry.toolbox, runtime.mcp_connections, settings.max_output_chars)
    for hook in reversed(runtime.models.hooks_of(entry, name)):  # the first to be declared is outermost
        backend = saving_files(Hooked(backend, hook))
    return backend


async def plan_work(
    runtime: Runtime,
    entry: ModelEntry,
    work: Work,
    ctx: Context,
    compact: bool = False,
    files: InputFiles | None = None,
) -> PlannedWork:
    """Raises whatever can be refused before the backend acts."""
    if isinstance(work, Turn):
        items = await ctx.sealer.open_items(ctx.tenant, work.input)
        if files:
            verdicts, reader = ctx.answer_info.verdicts, entry.backend.abilities
            items = await files.inlined(items, verdicts, last_turn_start(items), reader)
        if not entry.backend.reads_history:
            items = with_unanswered_questions_closed(await ctx.history() + items)
        work = replace(work, input=items, tools=all_tools(work.tools, items))
    planner = wrapped(runtime, entry, work.model, compact)
    if runtime.models.private_names and not ctx.depth:  # an agent hears its models' errors as they are
        planner = PrivateNameFilter(planner, runtime.models.private_names, work.model)
    elif entry.private and entry.name == ANY:  # the client's own filter knows only the declared names
        planner = PrivateNameFilter(planner, frozenset([work.model]), ANY)
    plan = await planner.plan(work, ctx)
    ctx.answer_info.verdicts |= plan.verdicts
    return PlannedWork(entry, work, plan)


@contextmanager
def observed(
    runtime: Runtime, id: str, planned: PlannedWork, ctx: Context, nested: bool
) -> Iterator[RunInfo]:
    """Tells the observers of a run. The block fills in its outcome, unless it raises."""
    entry, outcome = planned.entry, Outcome("cancelled", [Answer()])
    kind = entry.backend.abilities.kind
    info = RunInfo(
        id,
        ctx.user,
        planned.asked,
        entry.name,
        kind,
        ctx.answer_info,
        monotonic(),
        outcome,
        ctx.conversation_id,
        nested,
    )
    for observer in runtime.observers:
        observer.run_started(info)
    try:
        yield info
    except Exception as error:
        info.outcome.status = "failed"
        info.outcome.error = error if isinstance(error, GatewayError) else masked(id)
        raise
    finally:
        info.last_event = info.last_event or monotonic()
        for observer in runtime.observers:
            observer.run_ended(info)


async def run_inline(runtime: Runtime, planned: PlannedWork, ctx: Context) -> AsyncGenerator[Any, None]:
    """The backend's events, for work that is done in its caller's task and is not stored."""
    plan = planned.plan
    with observed(runtime, ctx.id, planned, ctx, nested=True) as info:
        [answer] = info.outcome.answers
        async with aclosing(plan.answer(plan.work, ctx)) as events:
            async for event in events:
                info.first_event = info.first_event or monotonic()
                if isinstance(event, Usage):
                    info.outcome.usage += event
                elif isinstance(event, Finish):
                    answer.finish = event
                yield event
        info.outcome.status = "completed" if answer.finish.reason == "stop" else "incomplete"
