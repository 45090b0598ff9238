"""From flags, keywords, the environment and a file to the settings."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import msgspec

from gateway.config.settings import Setting, Settings, SettingsError, all_settings, refuse_unknown
from gateway.config.simulator import SimulatorOptions

_KEY_SETTINGS = ("api_key", "tenant", "metrics_key")
_KEY_FILE_SETTINGS = tuple(f"{name}_file" for name in _KEY_SETTINGS)


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    """Flags win over keywords, those over the environment, and that over the file."""

    flags: Mapping[str, Any] = {}
    keywords: Mapping[str, Any] = {}
    file: Mapping[str, Any] = {}
    defaults: Mapping[str, tuple[Any, str]] = {}  # a platform's, each with the name to blame for a mistake

    def resolve(self) -> Settings:
        known = all_settings()
        given = {**self.defaults, **{name: (value, name) for name, value in self.file.items()}}
        given |= _from_environment()
        given |= {name: (value, name) for name, value in self.keywords.items() if value is not None}
        given |= {name: (value, known[name].flag) for name, value in self.flags.items()}
        values = {name: _converted(name, value, spelling) for name, (value, spelling) in given.items()}
        for name, file_setting in zip(_KEY_SETTINGS, _KEY_FILE_SETTINGS, strict=True):
            for path in values.get(file_setting, ()):
                values[name] = [*values.get(name, ()), *_lines_of(path, given[file_setting][1])]
        if (url := values.get("public_url")) and not re.fullmatch(r"(?i)https?://[^\s?#]+", url):
            raise SettingsError(f"{given['public_url'][1]}: give a URL such as https://example.com/ai")
        try:
            settings = Settings(**values)
        except ValueError as error:
            raise SettingsError(str(error)) from None
        if settings.tls_key and not settings.tls_cert:
            raise SettingsError("tls_key needs tls_cert")
        return settings

    def for_simulator(self, own: Mapping[str, Any]) -> SimulatorOptions:
        refuse_unknown(own, SimulatorOptions.__struct_fields__, "simulator option")
        settings = msgspec.structs.replace(self, keywords={**self.keywords, **own}).resolve()
        return msgspec.convert(settings, SimulatorOptions, from_attributes=True)


_outer: ContextVar[Sources] = ContextVar("settings", default=Sources())  # noqa: B039


@contextmanager
def given(**more: Mapping[str, Any]) -> Iterator[None]:
    """A `Gateway()` that is built inside this block also has these `flags`, or this `file`."""
    token = _outer.set(msgspec.structs.replace(_outer.get(), **more))
    try:
        yield
    finally:
        _outer.reset(token)


def sources(keywords: Mapping[str, Any]) -> Sources:
    return msgspec.structs.replace(_outer.get(), keywords=keywords)


def _lines_of(path: str, spelling: str) -> list[str]:
    """Of a file of keys, without blank lines and comments."""
    try:
        lines = [line.strip() for line in Path(path).read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingsError(f"{spelling}: cannot read '{path}': {cause}") from None
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise SettingsError(f"{spelling}: '{path}' holds no key")
    return keys


def _from_environment() -> dict[str, tuple[Any, str]]:
    found = {}
    for setting in all_settings().values():
        if variable := next((v for v in setting.variables if v in os.environ), None):
            text = os.environ[variable].strip()
            # An empty key is a slip, not a wish for none.
            if text or setting.name in _KEY_SETTINGS + _KEY_FILE_SETTINGS:
                value = [each.strip() for each in text.split(",")] if setting.kind == "list" else text
                found[setting.name] = (value, variable)
    return found


def _converted(name: str, value: Any, spelling: str) -> Any:
    refuse_unknown([name], all_settings(), "setting")
    setting = all_settings()[name]
    try:
        return getattr(msgspec.convert({name: _plain(setting, value)}, Settings, strict=False), name)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at `$")[0]
        raise SettingsError(
            f"{spelling}: " + (f"use one of {', '.join(setting.choices)}" if setting.choices else cause)
        ) from None


def _plain(setting: Setting, value: Any) -> Any:
    if setting.kind == "list" and isinstance(value, (list, tuple)):
        return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in value]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if setting.name == "tenant" and isinstance(value, Mapping):
        return _tenant_pairs(value)
    if setting.kind == "list" and isinstance(value, str):
        return [value]
    if setting.kind == "switch" and isinstance(value, str):
        return {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
    return value.lower() if setting.choices and isinstance(value, str) else value


def _tenant_pairs(table: Mapping[str, Any]) -> list[str]:
    pairs = []
    for name, value in table.items():
        keys = [value] if isinstance(value, str) else value
        if not isinstance(keys, (list, tuple, set)) or not all(isinstance(key, str) for key in keys):
            raise SettingsError(f'tenant: give {name} a key or a list of keys, as in {name} = "KEY"')
        if not keys or "=" in str(name):
            raise SettingsError("tenant: each needs a key, and a name in letters, digits or _.@-")
        pairs += [f"{name}={key}" for key in keys]
    return pairs
