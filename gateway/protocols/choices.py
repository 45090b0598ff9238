"""What Chat and Completions share: sampling settings, usage, and an answer made of choices."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.core.events import Usage
from gateway.core.items import Item, Message, Opaque, Picture, ToolCall, ToolResult, ToolRun
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import Turn
from gateway.core.vendor_fields import VendorFields
from gateway.models import chat as wire
from gateway.models import completions
from gateway.protocols.errors import openai_error
from gateway.protocols.wire import data_frame, encode, spelled, unmapped_fields

PROTOCOL = "chat"
# The keys of a finish's `native` for an upstream's unknown fields. The answer's own are under "chat".
CHOICE_FIELDS, MESSAGE_FIELDS, LAST_FIELDS = "chat.choice", "chat.message", "chat.last"
DONE = b"data: [DONE]\n\n"

Request = wire.CreateChatCompletion | completions.CreateCompletion

# These have the same name and meaning on a Turn.
SAMPLING = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logit_bias")
TRANSLATED = frozenset({*SAMPLING, "model", "n", "stop", "stream", "stream_options", "max_tokens"})


def base_turn(protocol: str, request: Request, extra: dict[str, Any], translated: frozenset[str]) -> Turn:
    stop = request.stop
    turn = Turn(
        protocol=protocol,
        model=request.model or "",
        stream=bool(request.stream),
        wire=request,
        spelled=spelled(request, "max_tokens", "max_completion_tokens"),
        extra=extra,
        other=unmapped_fields(request, translated),
        n=request.n or 1,
        max_output_tokens=request.max_tokens,
        stop=[stop] if isinstance(stop, str) else stop or [],
    )
    for name in SAMPLING:
        setattr(turn, name, getattr(request, name))
    if options := request.stream_options:
        if options.include_usage and not turn.stream:
            raise GatewayError("'stream_options' needs 'stream' to be true.", param="stream_options")
        turn.other |= unmapped_fields(options, ("include_usage",), "stream_options.")
    return turn


def usage_to_wire(usage: Usage) -> Any:
    struct = wire.Usage(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        prompt_tokens_details=wire.PromptTokensDetails(
            cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens or None
        ),
        completion_tokens_details=wire.CompletionTokensDetails(reasoning_tokens=usage.reasoning_tokens),
    )
    if not (details := usage.native_to(PROTOCOL)):
        return struct
    whole = msgspec.to_builtins(struct)
    return whole | {name: value | whole[name] if name in whole else value for name, value in details.items()}


def finish_reason(answer: Answer, calls: str = "tool_calls") -> str:
    if answer.finish.reason in ("length", "content_filter"):
        return answer.finish.reason
    if not answer.calls_tools:
        return "stop"
    is_cut = any(type(item) is ToolCall and item.status == "incomplete" for item in answer.items)
    return "length" if is_cut else calls


def as_markdown(picture: Picture) -> str:
    return f"\n\n![image](data:image/{picture.format};base64,{picture.data})\n\n"


def separator(items: Sequence[Item], index: int) -> str:
    """What goes before the message at `index`, in an answer whose messages are joined into one text.

    A tool run between two of them cannot be shown there, so they would run together.
    """
    has_run = False
    for earlier in range(index - 1, -1, -1):
        item = items[earlier]
        if type(item) is Message and item.text:
            return "\n\n" if has_run and not item.text[-1].isspace() else ""
        has_run = has_run or isinstance(item, (ToolRun, ToolResult, Opaque))
    return ""


def around_text(frame: bytes, field: bytes) -> bytes:
    """A template for the frames that differ from this one only in `field`, which is empty here."""
    before, _, after = frame.replace(b"%", b"%%").rpartition(b'"%b":""' % field)
    return b'%b"%b":%%b%b' % (before, field, after)


class ChoiceListener(Listener):
    """Streams one choice, whose messages are joined into one text."""

    def __init__(self) -> None:
        self.closed: list[Item] = []
        self.waiting: VendorFields | None = None  # for the next frame

    def vendor_fields(self, fields: VendorFields) -> None:
        self.waiting = self.waiting or VendorFields()
        self.waiting.add(fields)

    def frame(self, chunk: Any) -> bytes:
        fields, self.waiting = self.waiting, None
        if fields:
            chunk = msgspec.to_builtins(chunk) | fields.answer
            chunk["choices"] = [with_choice_fields(chunk["choices"][0], fields.choice, fields.message)]
        return data_frame(chunk)

    def last_frame(self, chunk: Any, answer: Answer, tells_usage: bool) -> bytes:
        if answer.finish.native:
            native = answer.finish.native_to
            fields = native(PROTOCOL) | ({} if tells_usage else native(LAST_FIELDS))
            self.vendor_fields(VendorFields("", fields, native(CHOICE_FIELDS), native(MESSAGE_FIELDS)))
        return self.frame(chunk)

    def item_opened(self, item: Item) -> None:
        if type(item) is Message and (gap := separator(self.closed, len(self.closed))):
            self.text(gap, None)

    def item_closed(self, item: Item) -> None:
        self.closed.append(item)


class ChoicesEncoder(Encoder):
    emit: Emit

    def __init__(self, id: str, turn: Turn) -> None:
        self.id = id
        self.model = turn.model
        self.created = int(time.time())
        options = turn.wire.stream_options
        self.tells_usage = bool(options and options.include_usage)

    @abstractmethod
    def chunk(self, choices: list[Any]) -> Any:
        """One frame's struct."""

    @abstractmethod
    def whole(self, answers: list[Answer]) -> Any:
        """The plain answer's struct, less its usage."""

    def begin(self, emit: Emit, usage: Usage) -> None:
        self.emit = emit

    def end(self, outcome: Outcome) -> bytes:
        if error := failure_of(outcome):
            return data_frame(openai_error(error)[1])
        if not self.tells_usage:
            return DONE
        last = self.chunk([])
        last.usage = usage_to_wire(outcome.usage)
        return data_frame(_with_fields(last, outcome.answers[0].finish.native_to(LAST_FIELDS))) + DONE

    def body(self, outcome: Outcome) -> bytes:
        if error := failure_of(outcome):
            raise error
        whole = self.whole(outcome.answers)
        whole.usage = usage_to_wire(outcome.usage)
        if not any(answer.finish.native for answer in outcome.answers):
            return encode(whole)
        natives = [answer.finish.native_to for answer in outcome.answers]
        whole.choices = [
            with_choice_fields(choice, native(CHOICE_FIELDS), native(MESSAGE_FIELDS))
            for choice, native in zip(whole.choices, natives, strict=True)
        ]
        return encode(_with_fields(whole, natives[0](PROTOCOL) | natives[0](LAST_FIELDS)))


def with_choice_fields(choice: Any, own: dict[str, Any], of_message: dict[str, Any]) -> Any:
    if not (own or of_message):
        return choice
    fields = msgspec.to_builtins(choice) | own
    return fields | {key: fields[key] | of_message for key in ("delta", "message") if key in fields}


def _with_fields(struct: Any, fields: dict[str, Any]) -> Any:
    return msgspec.to_builtins(struct) | fields if fields else struct


def failure_of(outcome: Outcome) -> GatewayError | None:
    if outcome.status == "cancelled":
        return GatewayError("The answer was cancelled.", status=503, code=SERVER_ERROR)
    return outcome.error
