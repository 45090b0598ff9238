"""From what `gateway serve` was told to serve, to a `Gateway`."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from gateway.app import Gateway
from gateway.backends.adapters import adapter_for
from gateway.runtime.models import ANY
from gateway.settings import SettingsError, given

_OURS = (str(Path(__file__).parents[1]) + os.sep, "<frozen ", importlib.__file__)


def load(target: str | None, flags: dict[str, Any]) -> Gateway:
    """Raises only SettingsError. If the fault is in the user's own logic, that is its `__cause__`."""
    try:
        with given(flags=flags):
            return _load(target)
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


def _load(target: str | None) -> Gateway:
    if target is None:
        app = Gateway()
        if not app.settings.upstream:
            app.simulator(ANY)
        return app
    if target.lower().endswith(".toml"):
        from gateway.config import load_config

        return load_config(Path(target))
    return _from_python(target)


def _from_python(target: str) -> Gateway:
    source, _, name = target.partition(":")
    module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    apps = {key: value for key, value in vars(module).items() if isinstance(value, Gateway)}
    name = name or ("app" if "app" in apps or len(apps) != 1 else next(iter(apps)))
    if name not in apps:
        raise SettingsError(f"{source} has no Gateway named '{name}'; {_advice(source, module, apps)}")
    return apps[name]


def _advice(source: str, module: ModuleType, apps: dict[str, Gateway]) -> str:
    if apps:
        return f"it has {', '.join(apps)}: name one, as in {source}:{min(apps)}"
    for name, value in vars(module).items():
        if adapter_for(value):
            return f'add app = Gateway() and app.agent("{name}")({name})'
    return "add app = Gateway()"


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SettingsError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    hint = f"cannot find '{name}': name a file (agent.py), a module (package.module:app) or gateway.toml"
    if not all(part.isidentifier() for part in name.split(".")):
        raise SettingsError(hint)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise SettingsError(hint) from None
        raise
