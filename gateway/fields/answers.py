"""The checks on an answer's text: its JSON format, and its logprobs."""

from collections.abc import Iterable

from gateway.core.events import Break, Event, Finish
from gateway.core.items import Citation, Message, Refusal, Text, ToolCall
from gateway.core.json_text import inside_fence
from gateway.fields.output import Check, ConstraintViolation, text_in
from gateway.fields.resolver import FormatRules

# A server may send a token's text a little before its logprob.
LOGPROB_PATIENCE = 8


class JsonCheck(Check):
    """Text that starts like JSON streams on and is validated at its end. Any other is held.

    Held text is unwrapped if it is JSON in a code fence, and left out if it only leads up to a tool call.
    """

    def __init__(self, rules: FormatRules) -> None:
        self._rules = rules
        self._pieces = [rules.prefill]
        self._held: list[Event] = []
        self._flowing: bool | None = True if rules.prefill.strip() else None  # None: too early to say
        self._excused = False  # a call or a refusal stands in for the answer
        self._cut = False

    def feed(self, event: Event) -> Iterable[Event]:
        text = text_in(event)
        if text is not None:
            return self._text(event, text)
        if isinstance(event, Finish):
            self._cut = event.reason != "stop"
        elif isinstance(event, (ToolCall, Refusal)):
            self._cut, self._excused = False, True
            # A refusal may break off an answer that has begun. A call may not.
            return [*self._settle(optional=isinstance(event, Refusal) or not self._flowing), event]
        if self._flowing and not isinstance(event, (Break, Finish)):
            return [*self._take(), event]
        # The message must not close, as if it were good, before it has passed.
        if self._flowing or self._held or isinstance(event, Message):
            self._held.append(event)
            return ()
        return (event,)

    def end(self) -> Iterable[Event]:
        return self._take() if self._cut else self._settle(optional=self._excused and not self._flowing)

    def held(self) -> Iterable[Event]:
        return self._held

    def _text(self, event: Event, text: str) -> Iterable[Event]:
        self._pieces.append(text)
        if text:
            self._cut = False
        if self._flowing is None and (start := text.lstrip()[:1]):
            self._flowing = start in "{["
        if self._flowing and not self._held:
            return (event,)
        self._held.append(event)
        return self._take() if self._flowing else ()

    def _take(self) -> list[Event]:
        held, self._held = self._held, []
        return held

    def _settle(self, optional: bool) -> list[Event]:
        """Decide on the text so far. If it is optional, bad text is left out instead of failing."""
        text = "".join(self._pieces)
        fenced = None if self._flowing else inside_fence(text)
        body = text if fenced is None else fenced
        fault = self._rules.validate(body)
        if fault and not optional and self._rules.promised:
            raise self._violation(fault)
        held = self._take()
        self._pieces, self._flowing = [], None
        is_unchanged = not self._rules.promised if fault else fenced is None
        if is_unchanged:
            return held
        rest: list[Event] = [
            event
            for event in held
            if not isinstance(event, (str, Text, Citation, Message)) or getattr(event, "file_id", None)
        ]
        if fault:
            return rest
        logprobs = [logprob for event in held if isinstance(event, Text) for logprob in event.logprobs or ()]
        return [Text(body, logprobs or None), *rest]

    def _violation(self, fault: str) -> ConstraintViolation:
        param = self._rules.param
        return ConstraintViolation(
            f"gave an answer that does not fit '{param}': {fault}", "invalid_output_format", param
        )


class LogprobCheck(Check):
    """Text waits for the first logprob, so that a backend which sends none fails before anything is sent."""

    def __init__(self, param: str) -> None:
        self._param = param
        self._held: list[Event] | None = []  # None once one has come

    def feed(self, event: Event) -> Iterable[Event]:
        held = self._held
        if held is None:
            return (event,)
        if isinstance(event, Text) and event.logprobs:
            self._held = None
            return [*held, event]
        text = text_in(event)
        if not held and not text:
            return (event,)
        held.append(event)
        if text is None or len(held) > LOGPROB_PATIENCE:
            return self.end()
        return ()

    def end(self) -> Iterable[Event]:
        held = self._held or []
        if any((text_in(event) or "").strip() for event in held):
            message = f"returned no logprobs. Remove '{self._param}', or use a model that has them"
            raise ConstraintViolation(message, "unsupported_parameter", self._param)
        if held:
            self._held = []
        return held
