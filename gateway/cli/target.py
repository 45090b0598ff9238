"""From what `gateway serve` was told to serve, to an app."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gateway.app import Gateway, mounted_gateways
from gateway.backends.adapters import adapter_for
from gateway.cli.importing import import_source
from gateway.config.settings import Settings, SettingsError
from gateway.config.sources import given
from gateway.runtime.registry import ANY

_OURS = (str(Path(__file__).parents[1]) + os.sep, "<frozen ", importlib.__file__)


class LoadedTarget(NamedTuple):
    app: Any  # a gateway, or an ASGI app that holds some
    gateways: list[Gateway]
    config_file: str | None = None  # if it was loaded from one
    flags: Mapping[str, Any] = {}

    @property
    def settings(self) -> Settings:
        return self.gateways[0].settings

    @property
    def prefix(self) -> str:
        """The path of the first gateway."""
        return next(mounted_gateways(self.app), ("", None))[0]


def load(target: str | None, flags: Mapping[str, Any]) -> LoadedTarget:
    """Raises only SettingsError. If the fault is in the user's own logic, that is its `__cause__`."""
    try:
        with given(flags=flags):
            return _load(target)._replace(flags=flags)
    except SyntaxError as error:
        raise SettingsError(f"{_short(error.filename or '')}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = _place(frames)
        if isinstance(error, ModuleNotFoundError) and error.msg.startswith("No module named"):
            raise SettingsError(f"{where}{error}: install it into {sys.prefix}") from None
        is_refusal = frames[-1].filename.startswith(_OURS) or str(error).startswith("Gateway.")
        if is_refusal and isinstance(error, (ValueError, TypeError, ImportError, OSError)):
            raise SettingsError(f"{where}{error}") from None
        raise SettingsError(f"{where}{type(error).__name__}: {error}") from _from_their_code(error)


def folder_of(target: str | None) -> Path:
    source = (target or "").partition(":")[0]
    return Path(source).resolve().parent if source.lower().endswith((".py", ".toml")) else Path.cwd()


def _place(frames: traceback.StackSummary) -> str:
    """The innermost line that the user wrote, or else the outermost one of an installed package."""
    python = (*_OURS, os.path.dirname(os.__file__))
    theirs = [frame for frame in frames if not frame.filename.startswith(python)]
    places = [frame for frame in theirs if "site-packages" not in frame.filename] or theirs[:1]
    return f"{_short(places[-1].filename)}:{places[-1].lineno}: " if places else ""


def _short(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)


def _from_their_code(error: Exception) -> Exception:
    frame = error.__traceback__
    while frame and frame.tb_frame.f_code.co_filename.startswith(_OURS):
        frame = frame.tb_next
    return error.with_traceback(frame or error.__traceback__)


def _load(target: str | None) -> LoadedTarget:
    if target is None:
        app = Gateway()
        if not app.settings.upstream:
            app.simulator(ANY)
        return LoadedTarget(app, [app])
    if target.lower().endswith(".toml"):
        from gateway.cli.config_file import load_config

        app = load_config(Path(target))
        return LoadedTarget(app, [app], target)
    return _from_python(target)


def _from_python(target: str) -> LoadedTarget:
    source, _, name = target.partition(":")
    module = import_source(source, Path())
    apps = {key: value for key, value in vars(module).items() if isinstance(value, Gateway)}
    outer = getattr(module, name or "app", None)
    if mounted := [gateway for _, gateway in mounted_gateways(outer)]:
        return LoadedTarget(outer, list(dict.fromkeys(mounted)))
    if apps and _is_asgi_app(outer):  # it reaches them in some way of its own
        return LoadedTarget(outer, list(apps.values()))
    name = name or ("app" if "app" in apps or len(apps) != 1 else next(iter(apps)))
    if name not in apps:
        raise SettingsError(f"{source} has no Gateway named '{name}'; {_advice(source, module, apps)}")
    return LoadedTarget(apps[name], [apps[name]])


def _is_asgi_app(value: Any) -> bool:
    is_async = inspect.iscoroutinefunction(value) or inspect.iscoroutinefunction(type(value).__call__)
    return callable(value) and is_async and len(inspect.signature(value).parameters) == 3


def _advice(source: str, module: ModuleType, apps: dict[str, Gateway]) -> str:
    if apps:
        return f"it has {', '.join(apps)}: name one, as in {source}:{min(apps)}"
    for name, value in vars(module).items():
        if adapter_for(value):
            return f'add app = Gateway() and app.agent("{name}")({name})'
    return "add app = Gateway()"
