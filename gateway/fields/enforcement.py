"""Puts the checks that a resolved request needs around a backend's events, and retries a bad answer."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress

from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.backend import TokenCount
from gateway.core.context import Context, EarlierOutput
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Break, Checkpoint, Event, Events, Finish, Progress, Usage
from gateway.core.items import Item, Message, Reasoning
from gateway.core.signatures import tagged_signature
from gateway.core.turn import Turn
from gateway.core.vendor_fields import VendorFields
from gateway.fields.answers import JsonCheck, LogprobCheck
from gateway.fields.arguments import ArgumentsCheck
from gateway.fields.calls import CallCheck
from gateway.fields.cuts import CapCheck, Cut, StopCheck
from gateway.fields.estimates import estimated
from gateway.fields.output import Check, ConstraintViolation, unpacked, written
from gateway.fields.resolver import OutputConstraints, ResolvedRequest
from gateway.fields.table import NAME_THE_STOP
from gateway.fields.think_tags import with_think_tags_read
from gateway.tokens import estimate_prompt, estimate_text

ATTEMPTS = 3
COUNT_SECONDS = 2.0  # a finished answer waits no longer for an exact count
MAX_HELD = 32 << 20  # about characters
_EVENT_WEIGHT = 32
_LAST_EVENTS = 16
_SEED_STEP = 1009  # past the seeds of the other choices

Generate = Callable[[Turn], Events]
Count = Callable[[Turn], Awaitable[TokenCount]]


def enforce(
    resolved: ResolvedRequest[Turn],
    generate: Generate,
    ctx: Context,
    turn: Turn,
    *,
    count: Count | None = None,
) -> Events:
    """One choice's events, true to its constraints.

    `count` gives the input tokens when a cut loses the backend's own usage; the default is an estimate.
    """
    constraints = resolved.constraints
    if constraints is None:
        return generate(turn)
    if constraints.think_tags:
        generate = _reading_think_tags(generate)
    can_fail = constraints.calls or constraints.format or constraints.logprobs or constraints.mends_arguments
    if can_fail and not constraints.agent:
        events = _retried(constraints, generate, turn, count)
    elif can_fail or constraints.stop or constraints.cap is not None:
        events = _checked(constraints, generate(turn), turn, count, ctx.earlier_output)
    else:
        events = generate(turn)
    if constraints.hide_reasoning or constraints.drop_reasoning:
        events = _without_reasoning(events, None if constraints.drop_reasoning else ctx)
    return _echoed(events, constraints.echo) if constraints.echo else events


def _reading_think_tags(generate: Generate) -> Generate:
    return lambda turn: with_think_tags_read(generate(turn))


class _Rejected(GatewayError):
    """A violation, as the client hears it."""

    def __init__(self, violation: ConstraintViolation, agent: bool) -> None:
        lacking = violation.code == "unsupported_parameter"
        status = 500 if agent else 400 if lacking else 502
        who = "agent" if agent else "model"
        super().__init__(f"The {who} {violation}.", status=status, code=violation.code, param=violation.param)


def _checks(constraints: OutputConstraints, streams: bool) -> list[Check]:
    checks: list[Check] = []
    if constraints.stop:
        checks.append(StopCheck(constraints.stop, constraints.echoed))
    if constraints.cap is not None:
        checks.append(CapCheck(constraints.cap))
    if constraints.logprobs:
        checks.append(LogprobCheck(constraints.logprobs))
    if constraints.mends_arguments:
        checks.append(ArgumentsCheck(streams))
    if constraints.calls:
        checks.append(CallCheck(constraints.calls, patient=not constraints.agent))
    if constraints.format:
        checks.append(JsonCheck(constraints.format))
    return checks


def _through(checks: list[Check], events: Iterable[Event], ending: bool = False) -> Iterable[Event]:
    for check in checks:
        passed: list[Event] = []
        for event in events:
            if isinstance(check, Cut) and check.done:
                break
            passed += check.feed(event)
        if ending:
            passed += check.end()
        events = passed
    return events


def _held_items(checks: list[Check]) -> list[Item]:
    assembler = Assembler(lambda prefix: "")
    for check in reversed(checks):
        for event in check.held():
            assembler.feed(event)
    assembler.close()
    return assembler.answer.items


def _resumed(checks: list[Check], earlier: EarlierOutput) -> Iterable[Event]:
    """Bring the checks to where they were at the checkpoint. Returns what that lets through anew."""

    def replay(items: Sequence[Item]) -> Iterable[Event]:
        events = [event for item in items for event in (unpacked(item) if type(item) is Message else [item])]
        return _through(checks, [*events, BREAK]) if events else ()

    replay(earlier.sent)
    return replay(earlier.held)


async def _checked(
    constraints: OutputConstraints,
    events: Events,
    turn: Turn,
    count: Count | None,
    earlier: EarlierOutput | None = None,
) -> Events:
    """One attempt."""
    checks = _checks(constraints, turn.stream)
    cuts = [check for check in checks if isinstance(check, Cut)]
    feed = checks[0].feed if len(checks) == 1 else lambda event: _through(checks, (event,))
    reported = Usage()
    output: list[str] = []
    held = 0
    cut = False
    violation: ConstraintViolation | None = None
    event: Event = BREAK
    async with aclosing(events):
        try:
            for each in _resumed(checks, earlier) if earlier else ():
                yield each
            async for event in events:
                if type(event) is str:
                    text = event
                    passed = feed(event)
                elif isinstance(event, Usage):
                    reported += event
                    yield event
                    continue
                elif isinstance(event, Progress):
                    yield event
                    continue
                elif isinstance(event, Checkpoint):
                    text = ""
                    passed = [*_through(checks, (BREAK,)), replace(event, held=_held_items(checks))]
                elif isinstance(event, Message):
                    text = event.text
                    passed = _through(checks, unpacked(event))
                else:
                    text = written(event)
                    passed = feed(event)
                output.append(text)
                held = 0 if passed else held + len(text) + _EVENT_WEIGHT
                if held > MAX_HELD:
                    raise _too_long()
                for each in passed:
                    yield each
                for check in cuts:
                    cut = cut or check.done
                if cut:
                    break
            else:
                output.clear()  # the backend came to its end, so its own usage stands
            for each in _through(checks, (), ending=True):
                yield each
        except ConstraintViolation as error:
            violation = error
        if output and not constraints.agent and _nearly_over(turn, event, violation):
            usage, ended = await _last_usage(events)
            reported += usage
            yield usage
            if ended:
                output.clear()
    if output:
        yield await _unreported(reported, "".join(output), constraints, turn, count)
    if violation:
        raise _Rejected(violation, constraints.agent)


def _nearly_over(turn: Turn, last: Event, violation: ConstraintViolation | None) -> bool:
    """Whether a model has probably written all already, so that its own usage costs no wait."""
    if isinstance(last, Finish):
        return True
    # In these protocols, an upstream streams even for a plain request with stop sequences.
    return not turn.stream and bool(violation or (turn.stop and turn.protocol not in NAME_THE_STOP))


async def _last_usage(events: Events) -> tuple[Usage, bool]:
    """The usage among the next few events, and whether they were the last."""
    usage = Usage()
    for _ in range(_LAST_EVENTS):
        event = await anext(events, None)
        if event is None:
            return usage, True
        if isinstance(event, Usage):
            usage += event
    return usage, False


async def _unreported(
    reported: Usage, output: str, constraints: OutputConstraints, turn: Turn, count: Count | None
) -> Usage:
    """The usage that a backend had no chance to report, because it was stopped."""
    tokens = estimate_text(output[constraints.echoed :])
    if constraints.cap is not None:
        tokens = min(tokens, constraints.cap)
    usage = estimated(0, max(0, tokens - reported.output_tokens))
    if not reported.input_tokens:
        if count is not None:
            with suppress(GatewayError, TimeoutError):
                async with asyncio.timeout(COUNT_SECONDS):
                    usage.input_tokens = (await count(turn)).tokens
        usage.input_tokens = usage.input_tokens or estimate_prompt(turn)
    return usage


async def _retried(
    constraints: OutputConstraints, generate: Generate, turn: Turn, count: Count | None
) -> Events:
    """A model's attempts. A plain request holds all of each; a stream retries until something is sent."""
    first = turn
    spent: list[Event] = []  # usage waits too, since any event would start the answer
    for attempt in range(1, ATTEMPTS + 1):
        held: list[Event] = []
        size = 0
        sent = False
        try:
            async with aclosing(_checked(constraints, generate(turn), turn, count)) as events:
                async for event in events:
                    if sent:
                        yield event
                    elif isinstance(event, Usage):
                        spent.append(event)
                    else:
                        held.append(event)
                        size += len(written(event)) + _EVENT_WEIGHT
                        if size > MAX_HELD or (turn.stream and _shows(event)):
                            sent = True
                            for event in _drained(spent, held):
                                yield event
        except GatewayError as error:
            if isinstance(error, _Rejected) and error.status != 400 and not sent and attempt < ATTEMPTS:
                turn = _corrected(first, constraints, error, attempt)
                continue
            if error.status == 502:
                for event in spent:
                    yield event
            raise
        for event in _drained(spent, held):
            yield event
        return


def _corrected(turn: Turn, constraints: OutputConstraints, rejection: GatewayError, attempt: int) -> Turn:
    """The turn to ask again. Unchanged, it would get the same answer at temperature 0."""
    wanted = constraints.format.request if constraints.format else ""
    words = (
        turn.instructions,
        None if wanted in (turn.instructions or "") else wanted,
        f"An earlier attempt was rejected. {rejection.message} Avoid that mistake.",
    )
    seed = None if turn.seed is None else turn.seed + attempt * _SEED_STEP
    return replace(turn, instructions="\n\n".join(filter(None, words)), seed=seed)


def _shows(event: Event) -> bool:
    return bool(written(event)) or not isinstance(event, (str, Break, Finish, Message, VendorFields))


def _drained(*queues: list[Event]) -> list[Event]:
    events = [event for queue in queues for event in queue]
    for queue in queues:
        queue.clear()
    return events


def _too_long() -> GatewayError:
    return GatewayError("The answer is too long to check.", status=502, code="output_too_large")


async def _without_reasoning(events: Events, sealer: Context | None) -> Events:
    """Drops reasoning, or with a sealer moves its text into its signature."""
    hidden: _HiddenReasoning | None = None  # the open one
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Reasoning):
                if sealer is not None:
                    is_first, hidden = hidden is None, hidden or _HiddenReasoning(sealer)
                    event = hidden.add(event)
                    if is_first or event.signature or event.native:
                        yield event
                continue
            if hidden and event != "" and not isinstance(event, (Usage, Progress)):
                for each in await hidden.ending():
                    yield each
                hidden = None
            yield event
    for each in await hidden.ending() if hidden else ():
        yield each


class _HiddenReasoning:
    def __init__(self, sealer: Context) -> None:
        self._sealer = sealer
        self._pieces: list[str] = []
        self._size = 0
        self._is_signed = False
        self._chat_signature: str | None = None

    def add(self, event: Reasoning) -> Reasoning:
        """Returns what the client may see of it."""
        self._pieces.append(event.text)
        self._size += len(event.text) + 1
        if self._size > MAX_HELD:
            raise _too_long()
        if (signature := tagged_signature(event.signature)) and signature.protocol == "chat":
            # A Chat server needs the text back as well, so this signature gets an item of its own.
            self._chat_signature = event.signature
            return replace(event, text="", signature=None)
        # Any other holds the reasoning already, and only it is good for a replay.
        self._is_signed = self._is_signed or bool(event.signature)
        return replace(event, text="")

    async def ending(self) -> list[Event]:
        events: list[Event] = []
        if any(self._pieces) and not self._is_signed:
            events.append(Reasoning(signature=await self._sealer.seal("".join(self._pieces))))
        if self._chat_signature:
            events += [*([BREAK] if events else ()), Reasoning(signature=self._chat_signature)]
        return events


async def _echoed(events: Events, prompt: str) -> Events:
    """The prompt waits for the backend's first event, so that a refusal is still an HTTP error."""
    async with aclosing(events):
        async for event in events:
            if prompt:
                yield prompt
                prompt = ""
            yield event
    if prompt:
        yield prompt
