"""The `[agents]` table of gateway.toml, which serves Python agents beside the file's models."""

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from gateway.app import Gateway
from gateway.cli.importing import import_source
from gateway.config.settings import SettingsError, refuse_unknown
from gateway.config.tables import within

_SHAPE = 'write NAME = "agent.py:handler", or NAME = { target = "agent.py:handler", resumable = true }'


def add_agents(app: Gateway, table: Any, folder: Path) -> None:
    if not isinstance(table, dict):
        raise SettingsError(f"agents: under [agents], {_SHAPE}")
    for name, declared in table.items():
        with within(f"[agents] {name}"):
            options = dict(declared) if isinstance(declared, dict) else {"target": declared}
            if not isinstance(target := options.pop("target", None), str):
                raise SettingsError(_SHAPE)
            _check_options(options)
            source, _, attribute = target.partition(":")
            module = import_source(source, folder)
            _add(app, name, module, attribute, options)
            for own in _gateways_in(module):
                if own.tenant_of:  # without it, its users would see each other's data
                    raise SettingsError("its file's Gateway has a tenant_of: serve that file instead")
                app.models.hooks += [hook for hook in own.models.hooks if hook not in app.models.hooks]


def _gateways_in(module: ModuleType) -> list[Gateway]:
    return [value for value in vars(module).values() if isinstance(value, Gateway)]


def _check_options(options: dict[str, Any]) -> None:
    """They are the keywords of `Gateway.agent`."""
    parameters = inspect.signature(Gateway.agent).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    refuse_unknown(options, ["target", *defaults], "key")
    for key, value in options.items():
        if isinstance(defaults[key], bool) and not isinstance(value, bool):
            raise SettingsError(f"{key}: write true or false, without quotes")
    if not isinstance(options.get("description", ""), str):
        raise SettingsError("description: write text, in quotes")


def _add(app: Gateway, name: str, module: ModuleType, attribute: str, options: dict[str, Any]) -> None:
    names = vars(module)
    if attribute:
        refuse_unknown([attribute], [each for each in names if not each.startswith("__")], "name")
    handler = names.get(attribute or name)
    # An agent that its file has declared with `@app.agent` keeps the options that it was given there.
    gateways = [handler] if isinstance(handler, Gateway) else _gateways_in(module)
    declared = [each.models.entries[name] for each in gateways if name in each.models.entries]
    if declared:
        if options:
            raise SettingsError(f"its file declares it with @app.agent, so set '{min(options)}' there")
        app.models.add(declared[0])
    elif handler is None or isinstance(handler, Gateway):
        raise SettingsError(
            f"its file declares no agent '{name}': name a handler, as in \"agent.py:handler\""
        )
    else:
        try:
            app.agent(name, **options)(handler)
        except TypeError as error:
            raise SettingsError(str(error)) from None
