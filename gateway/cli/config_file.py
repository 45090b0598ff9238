"""gateway.toml: settings, then agents, models, aliases, upstreams, profiles and MCP servers."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from gateway.app import Gateway
from gateway.backends.upstream.options import Options, Tier, overridden
from gateway.backends.upstream.profiles import PROFILES, is_file, load_profile
from gateway.cli.agents_table import add_agents
from gateway.config.settings import SettingsError, all_settings, refuse_unknown
from gateway.config.simulator import SimulatorOptions
from gateway.config.sources import given
from gateway.config.tables import converted, read_toml, within
from gateway.pipeline.tools.server import MCPServer
from gateway.runtime.registry import ANY

Table = dict[str, Any]


class _CommonKeys(Struct):
    """A model's keys that do not depend on what answers for it."""

    private: bool = False
    tools: list[str] = []  # names of MCP servers
    max_tool_calls: Annotated[int, Meta(ge=1)] | None = None


class _Mcp(Struct):
    command: list[str] | None = None
    env: dict[str, str] | None = None
    cwd: str = "."  # from the file's folder
    url: str | None = None
    headers: dict[str, str] | None = None
    require_approval: bool | str | list[str] = False
    allowed_tools: list[str] | None = None
    timeout: float = 60


SECTIONS = ("agents", "models", "aliases", "upstreams", "profiles", "mcp")
_MODEL_KEYS = ("upstream", "simulator", *_CommonKeys.__struct_fields__, *Options.__struct_fields__)


def load_config(path: Path) -> Gateway:
    with within(path):
        document = read_toml(path)
        if not document:
            raise SettingsError("is empty: declare a model, as in [models.NAME] with a url")
        refuse_unknown(document, [*SECTIONS, *all_settings()], "key")
        settings = {key: value for key, value in document.items() if key not in SECTIONS}
    with given(file=settings):
        app = Gateway()  # its mistakes may be a flag's or a variable's, so they are not put down to the file
    with within(path):
        _Declarations(document, path.parent).add_to(app)
    return app


class _Declarations:
    def __init__(self, document: Table, folder: Path) -> None:
        self._folder = folder
        self._agents = document.get("agents", {})
        self._models = _section(document, "models", dict)
        self._aliases = _section(document, "aliases", str)
        self._upstreams = _section(document, "upstreams", dict)
        self._profiles = _section(document, "profiles", dict)
        self._mcp = {
            name: self._server(name, table) for name, table in _section(document, "mcp", dict).items()
        }

    def add_to(self, app: Gateway) -> None:
        for name, table in self._profiles.items():
            with within(f"[profiles.{name}]"):
                if name in PROFILES:  # it changes the built-in profile of that name
                    table.setdefault("base", name)
                load_profile(table)
        for name, table in self._upstreams.items():
            with within(f"[upstreams.{name}]"):
                _refuse_strays(table, Tier.__struct_fields__)
                converted(table, Tier, "key")
        add_agents(app, self._agents, self._folder)
        for name, table in self._models.items():
            self._add_model(app, name, table)
        if ANY not in self._models:
            self._add_default(app)
        for name, model in self._aliases.items():
            with within(f"[aliases] {name}"):
                refuse_unknown([model], app.models.entries, "model")
                app.alias(name, model)

    def _add_model(self, app: Gateway, name: str, table: Table) -> None:
        with within(f"[models.{name}]"):
            if not name:
                raise SettingsError("a model needs a name")
            _refuse_strays(table, _MODEL_KEYS)
            own = {key: table.pop(key) for key in _CommonKeys.__struct_fields__ if key in table}
            common = converted(own, _CommonKeys, "key")
            if common.tools and not self._mcp:
                raise SettingsError("tools lists the names of [mcp.NAME] tables, and there is none")
            if common.max_tool_calls and not common.tools:
                raise SettingsError("max_tool_calls limits the calls to tools, and none is listed")
            refuse_unknown(common.tools, self._mcp, "MCP server")
            if simulated := "simulator" in table:
                price = table.pop("price", None)
                app.simulator(name, price=price, private=common.private, **_simulator_options(table))
            else:
                table = self._target(table)
                if isinstance(fallbacks := table.get("fallbacks"), list):
                    table["fallbacks"] = [self._fallback(fallback) for fallback in fallbacks]
        if not simulated:
            app.upstream(name, private=common.private, **table)  # its errors name the model
        if servers := [self._mcp[server] for server in common.tools]:
            app.attach_tools(name, servers, max_calls=common.max_tool_calls)

    def _server(self, name: str, table: Table) -> MCPServer:
        with within(f"[mcp.{name}]"):
            _refuse_strays(table, _Mcp.__struct_fields__)
            options = converted(table, _Mcp, "key")
            cwd = None if options.url and "cwd" not in table else (self._folder / options.cwd).resolve()
            keywords: Table = asdict(options) | {"cwd": cwd}
            return MCPServer(name, **keywords)

    def _add_default(self, app: Gateway) -> None:
        """What `gateway serve` does without a file."""
        settings = app.settings
        if settings.upstream and settings.profile in self._profiles:
            own: Table = {"protocol": settings.upstream_protocol, "api_key_env": settings.upstream_key_env}
            app.upstream(ANY, settings.upstream, profile=self._profiles[settings.profile], **own)
        elif not (settings.upstream or self._models or self._agents):
            if self._upstreams:
                first = next(iter(self._upstreams))
                raise SettingsError(f'no model uses an upstream: add [models."*"] with upstream = "{first}"')
            app.simulator(ANY)

    def _fallback(self, fallback: Any) -> Any:
        if isinstance(fallback, str) and "://" not in fallback:
            refuse_unknown([fallback], [*self._upstreams, *self._models, *self._aliases], "upstream or model")
            fallback = {"upstream" if fallback in self._upstreams else "model": fallback}
        return self._target(fallback) if isinstance(fallback, dict) else fallback

    def _target(self, table: Table, is_listed: bool = False) -> Table:
        """With the upstream, the profile and the files that it names filled in."""
        table = dict(table)
        if (upstream := table.pop("upstream", None)) is not None:
            if not isinstance(upstream, str) or "://" in upstream or not self._upstreams:
                raise SettingsError("upstream names one [upstreams.NAME] table; an address goes in url")
            refuse_unknown([upstream], self._upstreams, "upstream")
            table = overridden(self._upstreams[upstream], table)
        if not is_listed and isinstance(servers := table.get("servers"), list):
            table["servers"] = [
                self._target(each, is_listed=True) if isinstance(each, dict) else each for each in servers
            ]
        if isinstance(key_file := table.get("api_key_file"), str):
            table["api_key_file"] = self._folder / key_file
        profile = table.get("profile", "generic")
        if isinstance(profile, str):
            if profile in self._profiles:
                table["profile"] = self._profiles[profile]
            elif is_file(profile):
                table["profile"] = self._folder / profile
            else:
                refuse_unknown([profile.lower()], [*PROFILES, *self._profiles], "profile")
        return table


def _section(document: Table, name: str, kind: type) -> Table:
    section = document.get(name, {})
    if not isinstance(section, dict) or not all(isinstance(value, kind) for value in section.values()):
        shape = f"a [{name}.NAME] table for each" if kind is dict else f'[{name}] and then "NAME" = "MODEL"'
        raise SettingsError(f"{name}: write {shape}, and put a name that has a dot in quotes")
    return section


def _simulator_options(table: Table) -> Table:
    options = {} if table["simulator"] is True else table["simulator"]
    if len(table) > 1 or not isinstance(options, dict):
        raise SettingsError("write simulator = true, or simulator = { ttft = 20 }, and no upstream's keys")
    refuse_unknown(options, [*SimulatorOptions.__struct_fields__, "ttft_ms", "itl_ms"], "simulator option")
    return options


def _refuse_strays(table: Table, known: tuple[str, ...]) -> None:
    """TOML's two traps: a dot in a name opens a table, and a key belongs to the table above it."""
    for key, value in table.items():
        if key not in known and key in all_settings():
            raise SettingsError(f"'{key}' is a setting: move it above the first [table]")
        if key not in known and isinstance(value, dict) and not set(value).isdisjoint(known):
            raise SettingsError(f"there is no key '{key}'; put a name that has a dot in quotes")
    refuse_unknown(table, known, "key")
