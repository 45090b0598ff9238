"""The line for each request, and the log's two formats for a process that is ours."""

import asyncio
import json
import logging
import re
import time
from contextvars import Context
from functools import lru_cache
from typing import Any

from gateway.core.observer import Observer, RequestInfo, current_response_id
from gateway.core.run_request import User

access_log = logging.getLogger("gateway.access")

MAX_VALUE = 256
_ANONYMOUS = User()

# These log each request at INFO, with its address, which may hold a secret.
_QUIET_LOGGERS = ("httpx", "httpx2", "mcp", "azure", "google_adk", "google_genai", "agent_framework")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "fields"}

# All that can move a cursor, end a line or turn text around, but for newline and tab.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_is_word = re.compile(r"[\w./:@*+-]{1,256}", re.ASCII).fullmatch


def escape_controls(text: str, one_line: bool = False) -> str:
    """Text that a terminal shows instead of obeying."""
    if one_line:
        text = text.replace("\n", "\\n").replace("\t", "\\t")
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def configure(format: str) -> None:
    """Handlers that the agent's file has set up stay, and get the JSON format if that is asked for."""
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
        root.setLevel(min(root.level, logging.INFO))
        for library in map(logging.getLogger, _QUIET_LOGGERS):
            library.setLevel(library.level or logging.WARNING)
    elif format == "json":
        for existing in root.handlers:
            existing.setFormatter(JsonFormatter())
    for each in root.handlers:
        each.addFilter(add_response_id)
    if (ours := logging.getLogger("gateway")).level == logging.NOTSET:
        ours.setLevel(logging.INFO)
    logging.captureWarnings(True)


def add_response_id(record: logging.LogRecord) -> bool:
    """A filter for a handler. It gives a record that is logged during a run the attribute `response_id`."""
    if id := current_response_id.get():
        vars(record).setdefault("response_id", id)
    return True


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        extras = [f" {_word(name)}={_word(str(value))}" for name, value in _extras(record).items()]
        return record.message + "".join(extras)

    def format(self, record: logging.LogRecord) -> str:
        # Only a record's first line starts at the margin, so no text inside one can pass for another.
        if not (text := super().format(record)).isprintable():
            text = escape_controls(text).replace("\n", "\n    ")
        return f"{_timestamp(record.created)} {record.levelname} {text}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            **_extras(record),
            "time": _timestamp(record.created),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **(fields if isinstance(fields := getattr(record, "fields", None), dict) else {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, separators=(",", ":"), default=str, skipkeys=True)


class AccessLog(Observer):
    """Logs to `gateway.access` at INFO. A record's `fields` attribute holds its values by name."""

    def __init__(self) -> None:
        self._ended: list[tuple[RequestInfo, float]] = []
        self._loop: asyncio.AbstractEventLoop | None = None  # in whose next pass those are logged

    def request_ended(self, info: RequestInfo) -> None:
        """Those that end in one pass of the loop are logged together, which saves 5% of a small request."""
        if access_log.isEnabledFor(logging.INFO):
            self._ended.append((info, (time.monotonic() - info.started) * 1000))
            if self._loop is not (loop := asyncio.get_running_loop()):
                self._loop = loop
                loop.call_soon(self._log_ended, context=Context())

    async def close(self) -> None:
        self._log_ended()

    def _log_ended(self) -> None:
        ended, self._ended, self._loop = self._ended, [], None
        for info, milliseconds in ended:
            # Made by hand, since `info` would search the stack for a caller that is always this one.
            text, extra = _text(info, milliseconds), {"fields": _fields(info, milliseconds)}
            access_log.handle(
                access_log.makeRecord(access_log.name, logging.INFO, __file__, 0, text, (), None, extra=extra)
            )


def _extras(record: logging.LogRecord) -> dict[str, Any]:
    """What was given as `extra=`, and the response's id."""
    if (attributes := vars(record)).keys() <= _STANDARD_ATTRIBUTES:
        return {}
    return {str(name): attributes[name] for name in sorted(attributes.keys() - _STANDARD_ATTRIBUTES, key=str)}


def _text(info: RequestInfo, milliseconds: float) -> str:
    text = f"{_word(info.method)} {info.route} {info.status} {milliseconds:.1f}ms"
    if info.path:
        text += f" path={_word(info.path)}"
    if info.user and info.user != _ANONYMOUS:
        text += f" tenant={_word(info.user.tenant)}"
    if info.user and info.user.key_id:
        text += f" key_id={info.user.key_id}"
    if info.model:
        text += f" model={_word(info.model[:MAX_VALUE])}"
    if info.answer and info.answer.upstream:
        text += f" upstream={_word(info.answer.upstream)}"
    if info.response_id:
        text += f" response_id={_word(info.response_id)}"
    if info.trace_id:
        text += f" trace_id={info.trace_id}"
    return f"{text} request_id={_word(info.request_id or '')}"


def _fields(info: RequestInfo, milliseconds: float) -> dict[str, Any]:
    return {
        "method": info.method[:MAX_VALUE],
        "route": info.route,
        "status": info.status,
        "duration_ms": int(milliseconds * 10) / 10,
        "model": info.model and info.model[:MAX_VALUE],
        "response_id": info.response_id,
        "trace_id": info.trace_id,
        "request_id": info.request_id,
        **({"upstream": info.answer.upstream} if info.answer and info.answer.upstream else {}),
        **({"tenant": info.user.tenant, "key_id": info.user.key_id} if info.user else {}),
        **({"path": info.path} if info.path else {}),
    }


def _word(text: str) -> str:
    return text if _is_word(text) else json.dumps(text[:MAX_VALUE])


def _timestamp(seconds: float) -> str:
    return f"{_date_and_time(int(seconds))}.{int(seconds % 1 * 1000):03}Z"


@lru_cache(maxsize=1)
def _date_and_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
