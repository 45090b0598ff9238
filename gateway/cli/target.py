"""From what `gateway serve` was told to serve, to a `Gateway`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from gateway.app import Gateway
from gateway.runtime.models import ANY
from gateway.settings import SettingsError, given


def load(target: str | None, flags: dict[str, Any]) -> Gateway:
    with given(flags=flags):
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
        found = (
            f"it has {', '.join(apps)}: name one, as in {source}:{min(apps)}"
            if apps
            else "add app = Gateway()"
        )
        raise SettingsError(f"{source} has no Gateway named '{name}'; {found}")
    return apps[name]


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SettingsError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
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
