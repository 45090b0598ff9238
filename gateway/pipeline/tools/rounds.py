"""Asks a model, runs the tools that it calls, and asks again. Each round is judged like a request."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Coroutine, Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.backend import Planner
from gateway.core.context import Context
from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.errors import GatewayError, is_retried, not_to_be_retried
from gateway.core.events import BREAK, Arguments, Events, Finish, Usage
from gateway.core.held_runs import STOPPED, raise_pending_cancel
from gateway.core.items import Item, Opaque, ToolCall, ToolRun
from gateway.core.outcome import Answer
from gateway.core.questions import ToolUse, declined
from gateway.core.timeline import note_exception, timed
from gateway.core.turn import ToolChoice, Turn
from gateway.pipeline.tools.approvals import approval_request
from gateway.pipeline.tools.offer import PROTOCOL, safe_name
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.transcript import result_of, spelled_out

log = logging.getLogger("gateway")

MIN_THINKING_BUDGET = 1024  # Anthropic refuses less

T = TypeVar("T")


class Granted(Struct):
    id: str
    tool: Runnable
    arguments: str


class Rounds(Struct, kw_only=True):
    """The tool loop of one request. It changes as it runs."""

    backend: Planner
    max_chars: int  # of one round's output
    turn: Turn  # with the client's tools only
    offered: dict[str, Runnable]
    calls_left: int
    listings: list[Opaque] = []
    granted: list[Granted] = []
    meets_required: set[str] = set()  # the tools whose use satisfies `tool_choice`
    round: int = 0
    seals_approvals: bool = False  # it asks with an item that proves itself, instead of pausing the turn
    client_keeps_runs: bool = True  # its next request will still hold them

    def next_turn(self) -> Turn:
        turn, choice = self.turn, self.turn.tool_choice
        ours = [replace(tool.definition, name=name) for name, tool in self.offered.items()]
        if self.calls_left <= 0 and not (choice and choice.mode == "none"):
            # They stay on offer, since a vendor may bind the model's earlier thinking to the list of tools.
            wanted = (
                [tool.name for tool in turn.tools] if choice is None or choice.names is None else choice.names
            )
            names = [name for name in wanted if name not in self.offered]
            if names or (choice and choice.mode == "required"):  # if it cannot be met, the judge says so
                choice = replace(choice or ToolChoice("auto"), names=names)
            else:
                choice = ToolChoice("none")
        return replace(turn, tools=turn.tools + ours, tool_choice=choice)

    def name_of(self, run: ToolRun) -> str:
        for name, tool in self.offered.items():
            if tool.definition.name == run.name and tool.label == run.server:
                return name
        return safe_name(run.name)

    async def events(self, ctx: Context) -> Events:
        acted = False
        try:
            async with aclosing(self._rounds(ctx)) as events:
                async for event in events:
                    acted = acted or type(event) is ToolRun
                    yield event
        except GatewayError as error:
            if ctx.depth or not acted or not is_retried(error.status):
                raise
            raise not_to_be_retried(error) from error

    async def _rounds(self, ctx: Context) -> Events:
        if self.granted:
            async with aclosing(self._carry_out_granted(ctx)) as events:
                async for event in events:
                    yield event
        while True:
            said = Assembler(lambda prefix: "")
            async with aclosing(self._ask(ctx, said)) as events:
                async for event in events:
                    yield event
            answer = said.answer
            calls = [item for item in answer.items if type(item) is ToolCall]
            # A client that offered no tools cannot run one, so the model is told of its mistake here.
            ours = [c for c in calls if not self.turn.tools or (not c.namespace and c.name in self.offered)]
            theirs = [call for call in calls if not any(call is each for each in ours)]
            finish = answer.finish
            if finish.reason != "stop" or finish.stop_sequence is not None:
                break
            # The answer is empty if the enforcer has dropped calls that `tool_choice` forbade.
            if self.calls_left <= 0 and (ours or not answer.items):
                message = "The model gave no answer after the limit on calls was reached."
                raise GatewayError(message, status=502, code="tool_call_limit")
            if not ours:
                break
            ours = ours[: self.calls_left]
            yield BREAK
            needs_approval = [await self._needs_approval(ctx, index, call) for index, call in enumerate(ours)]
            asking = [
                call
                for call, needs in zip(ours, needs_approval, strict=True)
                if needs and self.seals_approvals
            ]
            results: dict[int, Item] = {}
            work = {
                index: self._make_call(ctx, index, call, needs)
                for index, (call, needs) in enumerate(zip(ours, needs_approval, strict=True))
                if not (needs and self.seals_approvals)
            }
            with ctx.holding_tool_runs():
                async with aclosing(_together(work)) as finished:
                    async for index, (run, was_made) in finished:
                        results[index] = result_of(ours[index].call_id, run)
                        if was_made:
                            yield run
            for call in asking:
                yield await approval_request(ctx.sealer, ctx.tenant, self.offered[call.name], call.arguments)
            if asking or (theirs and self.client_keeps_runs):
                break
            # Calls for the client wait for a round of their own, or the model would never see these results.
            theirs = []
            if not await self._advance(ctx, answer, ours, [results[index] for index in sorted(results)]):
                finish = Finish("length")
                break
        for call in theirs:
            yield call
            if call.status == "completed":
                yield BREAK
        yield finish

    async def _ask(self, ctx: Context, said: Assembler) -> Events:
        """One round. It all goes into `said`; all but the calls and the finish also streams out."""
        self.round += 1
        async with aclosing(ctx.recorded(f"model.{self.round}", lambda: self._call_model(ctx))) as events:
            async for event in events:
                said.feed(event)
                if said.size > self.max_chars:
                    raise GatewayError("The answer is too long to hold.", status=502, code="output_too_large")
                # Not before the model's first event, so that its refusal is still an HTTP error.
                while self.listings and not isinstance(event, Usage):
                    yield self.listings.pop(0)
                if isinstance(event, ToolCall):
                    yield BREAK
                elif not isinstance(event, (Arguments, Finish)):
                    yield event
        said.close()

    async def _call_model(self, ctx: Context) -> Events:
        plan = await self.backend.plan(self.next_turn(), ctx)
        with timed("model", self.turn.model):
            async with aclosing(plan.answer(plan.work, ctx)) as events:
                async for event in events:
                    yield event

    async def _needs_approval(self, ctx: Context, index: int, call: ToolCall) -> bool:
        """A rule's verdict is recorded, so that a replay cannot take a way round a refusal."""
        rule = self.offered[call.name].needs_approval if call.name in self.offered else False
        if isinstance(rule, bool):
            return rule
        name = f"rule.{self.round}.{index}"
        if (needed := ctx.saved(name)) is None:
            await ctx.save(name, needed := await rule(call.arguments))
        return bool(needed)

    async def _make_call(
        self, ctx: Context, index: int, call: ToolCall, needs_approval: bool
    ) -> tuple[ToolRun, bool]:
        """What the model is told, and whether the call was made."""
        if call.name not in self.offered:
            return ToolRun(
                call.name, output=f"There is no tool named {call.name[:256]}.", is_error=True
            ), False
        tool, place, approval = self.offered[call.name], f"{self.round}.{index}", None
        if needs_approval:
            approval = await ctx.approve(
                f"approval.{place}", ToolUse(tool.definition.name, call.arguments, tool.label)
            )
            if not approval:
                return ToolRun(
                    tool.definition.name, call.arguments, output=declined(approval.reason), is_error=True
                ), False
        run = await _run_as_step(f"tool.{place}", tool, call.arguments, call.call_id, ctx)
        return approval.label(run) if approval else run, True

    async def _advance(self, ctx: Context, answer: Answer, ran: list[ToolCall], results: list[Item]) -> bool:
        """Add a round to the conversation. False if it used up the output cap."""
        kept = [
            replace(item, id=item.id or None)
            for item in answer.items
            if type(item) is not ToolCall or any(item is call for call in ran)
        ]
        self._record(await ctx.sealer.open_items(ctx.tenant, kept) + results, [c.name for c in ran])
        turn = self.turn
        if turn.max_output_tokens is None:
            return True
        left = turn.max_output_tokens = turn.max_output_tokens - answer.usage.output_tokens
        if turn.thinking_budget is not None:
            if left <= min(turn.thinking_budget, MIN_THINKING_BUDGET):
                return False
            turn.thinking_budget = min(turn.thinking_budget, left - 1)
        return left > 0

    def _record(self, items: list[Item], names: list[str]) -> None:
        self.calls_left -= len(names)
        choice = self.turn.tool_choice
        if choice and choice.mode == "required" and self.meets_required.intersection(names):
            choice = ToolChoice("auto", choice.names)
        self.turn = replace(self.turn, input=self.turn.input + items, tool_choice=choice, prefill=False)

    async def _carry_out_granted(self, ctx: Context) -> Events:
        runs: list[ToolRun] = []
        for granted in self.granted:
            with ctx.holding_tool_runs():
                async with aclosing(_together({0: _run_once(granted, ctx)})) as finished:
                    async for _, run in finished:
                        runs.append(run)
                        yield replace(run, native={PROTOCOL: {"approval_request_id": granted.id}})
        self._record(spelled_out(runs, self.name_of), [self.name_of(run) for run in runs])


async def _run_once(granted: Granted, ctx: Context) -> ToolRun:
    """An SDK that lost the answer sends the approval again, and the call must not act twice."""
    tool, arguments = granted.tool, granted.arguments
    if earlier := await ctx.use_approval(granted.id):
        words = f"This call was already made, in {earlier}, and was not made again."
        return ToolRun(tool.definition.name, arguments, output=words, is_error=True, server=tool.label)
    return await _run_as_step(granted.id, tool, arguments, "", ctx)


async def _run_as_step(name: str, tool: Runnable, arguments: str, call_id: str, ctx: Context) -> ToolRun:
    """If the call is cancelled once it has begun, this returns its run. `_together` raises the cancel."""
    run: ToolRun | None = None

    async def call(arguments: str) -> ToolRun:
        nonlocal run
        run = ToolRun(
            tool.definition.name, arguments, call_id, output=STOPPED, is_error=True, server=tool.label
        )
        run = await _run(tool, arguments, call_id, ctx)
        return run

    call.tool_name = tool.definition.name  # type: ignore[attr-defined]
    try:
        return await ctx.step(name, call, arguments)
    except asyncio.CancelledError:
        if run is None or ctx.discards_tool_runs:
            raise
        return run


async def _run(tool: Runnable, arguments: str, call_id: str, ctx: Context) -> ToolRun:
    run = ToolRun(tool.definition.name, arguments, call_id, server=tool.label)
    try:
        run.output = await tool.call(arguments, ctx)
        run.output.encode()  # a lone surrogate is this tool's fault, not the turn's
    except GatewayError as error:
        if error.param == CONVERSATION_HEADER:  # only the client can mend it
            raise
        note_exception(error)
        run.output, run.is_error = error.message, True
    except (Exception, SystemExit) as error:
        # The model could repeat the exception's words to the client, so it does not get them either.
        log.exception("%s: the tool '%s' failed", ctx.id, run.name)
        note_exception(error)
        run.output, run.is_error = f"The tool failed with {type(error).__name__}.", True
    return run


async def _together(work: Mapping[int, Coroutine[Any, Any, T]]) -> AsyncGenerator[tuple[int, T], None]:
    """All at once. Each result comes as soon as it is there, so that a failure or a pause hides none."""
    pending = {asyncio.create_task(each): index for index, each in work.items()}
    try:
        while pending:
            done, _ = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in sorted(done, key=pending.__getitem__):
                yield pending.pop(task), task.result()
                await raise_pending_cancel()
    except (Exception, asyncio.CancelledError):
        await _cancel_all(pending)
        for task, index in pending.items():
            if not (task.cancelled() or task.exception()):
                yield index, task.result()
        raise
    finally:
        await _cancel_all(pending)


async def _cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    if unfinished := [task for task in tasks if task.cancel()]:
        await asyncio.wait(unfinished)
