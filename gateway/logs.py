"""The line for each request, and the log's two formats for a process that is ours."""

import asyncio
import json
import logging
import re
import select
import sys
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from gateway.core.observer import Observer, Visit

access_log = logging.getLogger("gateway.access")

BATCH_SECONDS = 0.02
MAX_VALUE = 256

# All that can move a cursor, end a line or turn text around, but for newline and tab.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_is_word = re.compile(r"[\w./:@*+-]{1,256}", re.ASCII).fullmatch


def harmless(text: str, one_line: bool = False) -> str:
    """Text that a terminal shows instead of obeying."""
    if one_line:
        text = text.replace("\n", "\\n").replace("\t", "\\t")
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def configure(format: str) -> None:
    """Handlers that the agent's file has set up stay, and get the JSON format if that is asked for."""
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(Console(format))
    elif format == "json":
        for handler in root.handlers:
            handler.setFormatter(JsonFormatter())
    if (ours := logging.getLogger("gateway")).level == logging.NOTSET:
        ours.setLevel(logging.INFO)
    logging.captureWarnings(True)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Only a record's first line starts at the margin, so no text inside one can pass for another.
        text = harmless(super().format(record)).replace("\n", "\n    ")
        return f"{_timestamp(record.created)} {record.levelname} {text}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _timestamp(record.created),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **(fields if isinstance(fields := getattr(record, "fields", None), dict) else {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, separators=(",", ":"), default=str)


class Console(logging.Handler):
    """Standard error. Request lines skip `logging` and share a write: each would cost more than the rest."""

    def __init__(self, format: str) -> None:
        super().__init__()
        self.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
        self._line = _json_line if format == "json" else _text_line
        self._waiting: deque[tuple[Visit, float]] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception:
            return self.handleError(record)
        self.flush()
        _write(line + "\n")

    def add(self, visit: Visit) -> None:
        self._waiting.append((visit, time.monotonic()))
        if len(self._waiting) == 1:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self.flush)

    def flush(self) -> None:
        assert self.lock
        with self.lock:
            lines, epoch = "", time.time() - time.monotonic()
            while self._waiting:
                visit, ended = self._waiting.popleft()
                line = self._line(visit, (ended - visit.started) * 1000, _timestamp(epoch + ended))
                if len(lines) + len(line) > select.PIPE_BUF:  # a longer write may mix with another worker's
                    _write(lines)
                    lines = ""
                lines += line
            if lines:
                _write(lines)


def _write(text: str) -> None:
    with suppress(OSError, ValueError):  # a log that nobody reads any more must not fail requests
        sys.stderr.write(text)


class AccessLog(Observer):
    """Logs to `gateway.access` at INFO. A record's `fields` attribute holds its values by name."""

    def __init__(self) -> None:
        handlers = [*logging.root.handlers, *logging.getLogger("gateway").handlers, *access_log.handlers]
        is_plain = len(handlers) == 1 and not access_log.filters
        self._console = handlers[0] if is_plain and isinstance(handlers[0], Console) else None

    def visit_ended(self, visit: Visit) -> None:
        if not access_log.isEnabledFor(logging.INFO):
            return
        if self._console:
            return self._console.add(visit)
        milliseconds = (time.monotonic() - visit.started) * 1000
        access_log.info("%s", _text(visit, milliseconds), extra={"fields": _fields(visit, milliseconds)})

    async def close(self) -> None:
        if self._console:
            self._console.flush()


def _text(visit: Visit, milliseconds: float) -> str:
    text = f"{_name(visit.method)} {visit.route} {visit.status} {milliseconds:.1f}ms"
    if visit.path:
        text += f" path={_word(visit.path)}"
    if visit.model:
        text += f" model={_name(visit.model[:MAX_VALUE])}"
    if visit.response_id:
        text += f" response_id={_word(visit.response_id)}"
    if visit.trace_id:
        text += f" trace_id={visit.trace_id}"
    return f"{text} request_id={_word(visit.request_id or '')}"


def _fields(visit: Visit, milliseconds: float) -> dict[str, Any]:
    return {
        "method": visit.method[:MAX_VALUE],
        "route": visit.route,
        "status": visit.status,
        "duration_ms": int(milliseconds * 10) / 10,
        "model": visit.model and visit.model[:MAX_VALUE],
        "response_id": visit.response_id,
        "trace_id": visit.trace_id,
        "request_id": visit.request_id,
        **({"path": visit.path} if visit.path else {}),
    }


def _text_line(visit: Visit, milliseconds: float, when: str) -> str:
    return f"{when} INFO {_text(visit, milliseconds)}\n"


def _json_line(visit: Visit, milliseconds: float, when: str) -> str:
    fields = msgspec.json.encode(_fields(visit, milliseconds)).decode()
    return (
        f'{{"time":"{when}","level":"INFO","logger":"gateway.access","message":"request",'
        f"{fields[1:] if fields.isascii() else harmless(fields[1:])}\n"
    )


def _word(text: str) -> str:
    return text if _is_word(text) else json.dumps(text[:MAX_VALUE])


_name = lru_cache(256)(_word)


def _timestamp(now: float) -> str:
    return f"{_second(int(now))}.{str(1000 + int(now % 1 * 1000))[1:]}Z"


@lru_cache(1)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
