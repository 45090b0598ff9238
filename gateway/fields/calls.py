"""The check on tool calls: which, how many, and with what arguments."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.core.events import BREAK, Arguments, Break, Event, Finish
from gateway.core.items import Opaque, Reasoning, Refusal, ToolCall, ToolRun
from gateway.fields.output import Check, ConstraintViolation, text_in
from gateway.fields.resolver import CallRules, Validate, key_of


class CallCheck(Check):
    """Clients run a tool as soon as its item closes, so a strict call is held until it has passed.

    With `patient`, text is held until a required call comes, so that the attempt can still be repeated.
    """

    def __init__(self, rules: CallRules, patient: bool) -> None:
        self._rules = rules
        self._waiting: list[Event] | None = [] if patient and rules.required else None
        self._call: ToolCall | None = None  # the open strict call
        self._arguments: list[str] = []
        self._released = False  # it came whole and valid, and has gone on
        self._dropping = False
        self._dropped: ConstraintViolation | None = None
        self._calls = 0
        self._met = False  # something other than a call meets `required`
        self._spoke = False
        self._cut = False

    def feed(self, event: Event) -> Iterable[Event]:
        if isinstance(event, Arguments):
            if self._call is not None:
                self._arguments.append(event.text)
            return () if self._dropping or (self._call and not self._released) else (event,)
        text = text_in(event)
        if text == "" and (self._call or self._dropping):
            return ()
        self._dropping = False
        if isinstance(event, Finish):
            self._cut = event.reason != "stop"
        elif not isinstance(event, Break):
            self._cut = False
        elif self._call is not None and not self._released and self._fault(self._call):
            return ()  # a finish may yet say that it was cut short
        out = self._close() if self._call is not None else []
        if text is not None:
            self._spoke = self._spoke or bool(text.strip())
            out.append(event)
        elif isinstance(event, ToolCall):
            out += self._open(event)
        else:
            self._met = self._met or self._excuses(event)
            out.append(event)
        return out if self._waiting is None else self._wait(self._waiting, out)

    def end(self) -> Iterable[Event]:
        out = self._close() if self._call is not None else []
        if not (self._calls or self._met or self._cut):
            if self._rules.required:
                raise ConstraintViolation(
                    "made no call to a required tool", "tool_call_required", self._rules.param
                )
            if self._dropped and not self._spoke:
                raise self._dropped
        return [*(self._waiting or ()), *out]

    def _wait(self, waiting: list[Event], out: list[Event]) -> list[Event]:
        if not waiting and all(isinstance(event, (Reasoning, Break)) for event in out):
            return out
        waiting += out
        if not (self._calls or self._met):
            return []
        self._waiting = None
        return waiting

    def _excuses(self, event: Event) -> bool:
        if isinstance(event, ToolRun):
            return event.name in self._rules.served
        return isinstance(event, Refusal) or (isinstance(event, Opaque) and bool(self._rules.served))

    def _open(self, call: ToolCall) -> list[Event]:
        rules = self._rules
        key = key_of(call)
        if rules.allowed is not None and key not in rules.allowed:
            if rules.allowed:
                message = f"called a tool that is not allowed, '{call.name[:256]}'"
                self._dropped = ConstraintViolation(message, "tool_not_allowed", rules.param)
        elif not (rules.single and self._calls):
            if key in rules.strict:
                self._call, self._arguments = call, [call.arguments]
                self._released = bool(call.arguments) and not self._fault(call)
                if not self._released:
                    return []
            self._calls += 1
            return [call]
        self._dropping = True
        return [BREAK]

    def _fault(self, call: ToolCall) -> str | None:
        validate: Validate = self._rules.strict[key_of(call)]
        return validate("".join(self._arguments) or "{}")

    def _close(self) -> list[Event]:
        call, self._call = self._call, None
        assert call is not None
        if self._released and len(self._arguments) == 1:
            return []
        if not self._cut and (fault := self._fault(call)):
            message = f"called '{call.name[:256]}' with arguments that do not fit its schema: {fault}"
            raise ConstraintViolation(message, "invalid_tool_arguments", "tools")
        if self._released:
            return []
        self._calls += 1
        return [replace(call, arguments="".join(self._arguments))]
