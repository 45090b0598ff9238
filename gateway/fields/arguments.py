"""The check that a model's call has JSON arguments, and the mending of those that nearly are."""

import ast
import json
import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gateway.core.events import Arguments, Break, Event, Finish
from gateway.core.items import ToolCall
from gateway.core.json_text import inside_fence, is_json, is_json_object
from gateway.fields.output import Check, ConstraintViolation, text_in

MAX_LITERAL = 65_536  # characters that are read as Python

_OPENING = re.compile(r'\s*\{\s*"')
_FIRST_KEY = re.compile(r'\{\s*"[^"]*"\s*:')
_STRING_OR_LAST_COMMA = re.compile(r'"(?:\\.|[^"\\])*"?|,(?=\s*[}\]])', re.DOTALL)
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}


class ArgumentsCheck(Check):
    """What a stream has sent cannot be mended, so it holds back each piece that may be the start of a fault.

    Those are a start that is not `{"`, a piece that repeats what came before, and what may be the last.
    """

    def __init__(self, streams: bool) -> None:
        self._streams = streams
        self._call: ToolCall | None = None  # the open one
        self._is_announced = False
        self._pieces: list[str] = []
        self._length = 0  # of the pieces
        self._sent = 0  # how many of them
        self._holds_rest = False

    def feed(self, event: Event) -> Iterable[Event]:
        if self._call is None:
            return self._open(event) if type(event) is ToolCall else (event,)
        if isinstance(event, Arguments):
            return self._add(event.text)
        if text_in(event) == "" or (isinstance(event, Break) and mended(self._pieces) is None):
            return ()  # a finish may yet say that it was cut short
        is_cut = isinstance(event, Finish) and event.reason != "stop"
        return [*self._close(is_cut), *self.feed(event)]

    def end(self) -> Iterable[Event]:
        return self._close(is_cut=False) if self._call else ()

    def _open(self, call: ToolCall) -> Iterable[Event]:
        if call.kind == "custom":
            return (call,)
        self._call, self._is_announced, self._holds_rest = call, False, not self._streams
        self._pieces, self._length, self._sent = [], 0, 0
        return self._add(call.arguments) if call.arguments else self._release("")

    def _add(self, piece: str) -> Iterable[Event]:
        pieces = self._pieces
        if not self._holds_rest and pieces and piece.startswith("{"):
            repeats = len(piece) >= self._length and piece.startswith("".join(pieces))
            self._holds_rest = repeats or pieces[-1].rstrip().endswith("}")
        if piece:
            pieces.append(piece)
            self._length += len(piece)
        if self._holds_rest or piece.rstrip()[-1:] in ("", ",", "}"):
            return ()
        text = "".join(pieces[self._sent :])
        if not self._sent and not _OPENING.match(text):
            self._holds_rest = text.strip() != "{"
            return ()
        self._sent = len(pieces)
        return self._release(text)

    def _release(self, text: str) -> list[Event]:
        if self._is_announced:
            return [Arguments(text)] if text else []
        assert self._call
        self._is_announced = True
        return [replace(self._call, arguments=text)]

    def _close(self, is_cut: bool) -> list[Event]:
        assert self._call
        sent = "".join(self._pieces[: self._sent])
        whole = "".join(self._pieces) if is_cut or not self._pieces else mended(self._pieces)
        if whole is None or not whole.startswith(sent):
            message = f"called '{self._call.name[:256]}' with arguments that are not JSON"
            raise ConstraintViolation(message, "invalid_tool_arguments", "tools")
        events = self._release(whole[len(sent) :])
        self._call = None
        return events


def mended(pieces: list[str]) -> str | None:
    """The arguments as JSON, if that takes no guess. Text that stops half way may lack something."""
    text = "".join(pieces)
    if text.strip() in ("", "null"):
        return "{}"
    if is_json(text):
        if not text.lstrip().startswith('"'):
            return text
        return _as_object(msgspec.json.decode(text)) or text  # encoded twice
    first_key = _FIRST_KEY.match(text)
    repeats = [first_key[0] + rest for rest in text.split(first_key[0])[1:]] if first_key else []
    return _last_snapshot(pieces) or _last_snapshot(repeats) or _as_object(text)


def _last_snapshot(pieces: list[str]) -> str | None:
    """The last piece, if it is whole, and all before it only led up to it."""
    if len(pieces) < 2 or not is_json_object(last := pieces[-1]):
        return None
    are_snapshots = all(last.startswith(piece.rstrip('"]} ')) for piece in pieces[:-1])
    return last if are_snapshots or last.startswith("".join(pieces[:-1])) else None


def _as_object(text: str) -> str | None:
    text = inside_fence(text) or text
    # Without the comma before a closing bracket, and with the control characters in strings escaped.
    tidied = _STRING_OR_LAST_COMMA.sub(
        lambda found: "" if found[0] == "," else found[0].translate(_ESCAPES), text
    )
    for candidate in (tidied, tidied.rstrip().removesuffix("}")):
        if is_json_object(candidate):
            return candidate
    try:
        value = ast.literal_eval(text.strip()) if len(text) <= MAX_LITERAL else None
        # Unlike msgspec, this refuses a set, bytes and infinity, whose JSON form would be a guess.
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    return text if is_json_object(text) else None
