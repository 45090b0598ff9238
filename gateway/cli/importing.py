"""Imports the user's code, from a file or by a module's name."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from gateway.config.settings import SettingsError

_files: dict[Path, ModuleType] = {}


def import_source(source: str, folder: Path) -> ModuleType:
    """`source` is agent.py or package.module, from this folder. It runs only once, as any import does."""
    return _import_file(folder / source) if source.endswith(".py") else _import_module(source, folder)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SettingsError(f"there is no file {path}")
    path = path.resolve()
    if path not in _files:
        sys.path.insert(0, str(path.parent))
        name = f"_{path.stem}" if path.stem in sys.modules else path.stem
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _files[path] = module
    return _files[path]


def _import_module(name: str, folder: Path) -> ModuleType:
    if (place := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, place)
    hint = f"cannot find '{name}': name a file (agent.py), a module (package.module:app) or gateway.toml"
    if not all(part.isidentifier() for part in name.split(".")):
        raise SettingsError(hint)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise SettingsError(hint) from None
        raise
