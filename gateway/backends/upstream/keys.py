"""Where an upstream's key comes from. No message here holds a key."""

import asyncio
import inspect
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from gateway.backends.upstream.options import KEY_OPTIONS, Target
from gateway.config.settings import SettingsError
from gateway.core.errors import GatewayError
from gateway.protocols.upstream_errors import UNAUTHORIZED

log = logging.getLogger("gateway")

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class KeySource(ABC):
    def check(self) -> None:  # noqa: B027
        """Called as the gateway starts. Raises SettingsError if there is no key."""

    @abstractmethod
    async def current(self) -> str:
        """Called for each request."""


def key_source(label: str, target: Target, vendors_variable: str | None) -> KeySource | None:
    given = [name for name in KEY_OPTIONS if getattr(target, name) is not None]
    if len(given) > 1:
        raise SettingsError(f"give {given[0]} or {given[1]}, not both")
    if target.api_key is not None:
        if not callable(target.api_key):
            raise SettingsError(
                "api_key takes a function; keep the key itself in api_key_env or api_key_file"
            )
        return _KeyFunction(target.api_key, target.connect_timeout)
    if target.api_key_file is not None:
        if not isinstance(target.api_key_file, (str, os.PathLike)):
            raise SettingsError("api_key_file: give the path of a file that holds the key")
        return _KeyFile(label, Path(target.api_key_file).absolute())
    if target.api_key_env is not None and not _VARIABLE.fullmatch(target.api_key_env):
        raise SettingsError("api_key_env: give the name of an environment variable, not the key itself")
    variable = target.api_key_env or vendors_variable
    return _KeyVariable(label, variable) if variable else None


def is_header_value(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _as_key(text: object) -> str:
    """Empty if it is none."""
    return text.strip() if isinstance(text, str) and is_header_value(text.strip()) else ""


class _KeyVariable(KeySource):
    def __init__(self, label: str, variable: str) -> None:
        self._label = label
        self._variable = variable
        self._key = ""

    def check(self) -> None:
        self._key = _as_key(os.environ.get(self._variable))
        if not self._key:
            raise SettingsError(f"set {self._variable} to the key of the upstream {self._label}")

    async def current(self) -> str:
        return self._key


class _KeyFile(KeySource):
    """It is read each time: a file's dates can miss a change, and the read takes microseconds."""

    def __init__(self, label: str, path: Path) -> None:
        self._label = label
        self._path = path
        self._key = ""
        self._has_warned = False

    def check(self) -> None:
        try:
            key = _as_key(self._path.read_text(encoding="utf-8-sig", errors="replace"))
            cause = "must hold one line of UTF-8 text, the key"
        except OSError as error:
            key, cause = "", f"cannot be read: {error.strerror}"
        if not key:  # the path is not quoted, since it may be a key that was put under the wrong option
            raise SettingsError(f"the api_key_file of the upstream {self._label} {cause}")
        self._key, self._has_warned = key, False

    async def current(self) -> str:
        try:
            self.check()
        except SettingsError as error:  # it may be in the middle of being replaced
            if not self._has_warned:
                self._has_warned = True
                log.warning("%s; its last key stays in use", error)
        return self._key


class _KeyFunction(KeySource):
    def __init__(self, function: Callable[[], object], timeout: float) -> None:
        self._function = function
        self._timeout = timeout

    async def current(self) -> str:
        function = self._function
        try:
            async with asyncio.timeout(self._timeout):
                # A plain function may block while it fetches a token.
                result = (
                    function() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function)
                )
                if key := _as_key(await result if inspect.isawaitable(result) else result):
                    return key
            cause = "returned no key"
        except Exception as error:
            cause = f"failed with {type(error).__name__}"  # its words may hold a secret
        raise GatewayError(f"The upstream's api_key function {cause}.", status=502, code=UNAUTHORIZED)
