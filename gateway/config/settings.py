"""Every setting, once. Each is a flag, a `Gateway()` keyword, a `GATEWAY_*` variable and a file key."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gateway.config.simulator import SimulatorOptions

TENANT_NAME = r"[\w.@-]{1,128}"

# Beside the simulator's options, those that AIPerf's mock server has too.
_MOCKS_SETTINGS = (
    "host",
    "workers",
    "api_key",
    "auth_header_name",
    "record_requests",
    "log_level",
    "verbose",
)
_PLACEHOLDER = re.compile(r"\$\{.*\}|\$[A-Z_][A-Z0-9_]*|os\.environ/.*")


class SettingsError(ValueError):
    """One line that tells the user what to change."""


def _is(description: str, **bounds: Any) -> Meta:
    return Meta(description=description, **bounds)


class Settings(SimulatorOptions, kw_only=True, frozen=True):
    host: Annotated[str, _is("the address to listen on; 0.0.0.0 with --foundry", min_length=1)] = "127.0.0.1"
    port: Annotated[int, _is("the port to listen on", ge=0, le=65535)] = 8088
    server: Annotated[Literal["hypercorn", "uvicorn"], _is("the ASGI server")] = "hypercorn"
    workers: Annotated[int, _is("processes that share the port", ge=1)] = 1
    reload: Annotated[bool, _is("restart when the target's files change")] = False
    drain: Annotated[float, _is("seconds that runs get to end after SIGTERM", ge=0)] = 25
    drain_delay: (
        Annotated[
            float, _is("seconds that the port stays open after SIGTERM; else up to 10, as needed", ge=0)
        ]
        | None
    ) = None
    keep_alive: Annotated[float, _is("seconds of silence before a stream gets a keep-alive", gt=0)] = 15
    websocket_ping: (
        Annotated[float, _is("seconds between WebSocket pings, or 0 for none; else as --keep-alive", ge=0)]
        | None
    ) = None
    # Longer than a balancer keeps an idle connection (600 s at Google), so that it is the one to close.
    idle_timeout: Annotated[float, _is("seconds that a connection may wait for a request's head", gt=0)] = 620
    tls_cert: Annotated[str, _is("serve HTTPS with the certificate chain in this PEM file")] | None = None
    tls_key: Annotated[str, _is("the certificate's key, if it is in a file of its own")] | None = None
    public_url: (
        Annotated[str, _is("this server's address as clients see it, for links; else from each request")]
        | None
    ) = None
    no_inspector: Annotated[bool, _is("do not serve the inspector at /ui")] = False
    log_level: (
        Annotated[
            Literal["debug", "info", "warning", "error", "critical"],
            _is("the least that is logged; else info"),
        ]
        | None
    ) = None
    verbose: Annotated[bool, _is("log at the level debug, whatever --log-level says")] = False
    log_format: Annotated[Literal["text", "json"], _is("how log lines are written")] = "text"
    no_access_log: Annotated[bool, _is("write no line for each request")] = False
    no_metrics: Annotated[bool, _is("keep no metrics")] = False
    metrics_dir: (
        Annotated[str, _is("a folder where one server's processes share metrics; --workers makes its own")]
        | None
    ) = None

    store: Annotated[str, _is("sqlite:///FILE, postgresql://… or memory")] = "sqlite:///gateway.db"
    lease: Annotated[float, _is("seconds that a dead replica's run waits for a new owner", ge=0.2)] = 10
    retention_days: (
        Annotated[float, _is("delete chains, conversations and files idle this long", gt=0)] | None
    ) = None
    steering: Annotated[bool, _is("a new turn interrupts a running one, instead of being refused")] = False

    api_key: Annotated[list[str], _is("a key of the tenant 'default'")] = []
    tenant: Annotated[list[str], _is("NAME=KEY; keys may share a name")] = []
    metrics_key: Annotated[list[str], _is("a key that can read /metrics, and nothing else")] = []
    api_key_file: Annotated[list[str], _is("a file with an --api-key on each line")] = []
    tenant_file: Annotated[list[str], _is("a file with a --tenant NAME=KEY on each line")] = []
    metrics_key_file: Annotated[list[str], _is("a file with a --metrics-key on each line")] = []
    auth_header_name: (
        Annotated[str, _is("one more header in which a client may send its key", pattern=r"^[\w-]+$")] | None
    ) = None
    user_header: Annotated[str, _is("a header, set by your proxy, that names the user")] | None = None
    jwt_jwks: Annotated[str, _is("the URL or file of the keys that sign your users' tokens")] | None = None
    jwt_issuer: Annotated[str, _is("the issuer that a user's token must name")] | None = None
    jwt_audience: Annotated[str, _is("the audience that a user's token must name")] | None = None
    no_auth: Annotated[bool, _is("answer anyone who can connect, with no key")] = False
    cors_origin: Annotated[list[str], _is("a web origin whose pages may call the server")] = []
    foundry: Annotated[bool, _is("run as a Foundry container: its address, user header and ids")] = False

    max_body_bytes: Annotated[int, _is("the largest request body or WebSocket frame", ge=1)] = 32 * 2**20
    body_timeout: Annotated[float, _is("seconds for a request body to arrive", gt=0)] = 60
    send_timeout: Annotated[float, _is("seconds that a client may leave its answer unread", gt=0)] = 60
    max_body_values: Annotated[int, _is("the most strings, objects and arrays in a body", ge=1)] = 300_000
    max_bytes_in_flight: Annotated[int, _is("the most bytes of large inputs in a process", ge=1)] = (
        256 * 2**20
    )
    max_history_bytes: Annotated[int, _is("the longest stored history of a turn", ge=1)] = 64 * 2**20
    max_file_bytes: Annotated[int, _is("the largest file", ge=1)] = 512 * 2**20
    max_tenant_file_bytes: Annotated[int, _is("the most bytes of files that a tenant keeps", ge=1)] = (
        10 * 2**30
    )
    max_upload_bytes: Annotated[int, _is("the largest form with audio or images for a model", ge=1)] = (
        100 * 2**20
    )
    max_items: Annotated[int, _is("the most input items in a request", ge=1)] = 50_000
    max_output_chars: Annotated[int, _is("the most output of a run", ge=1)] = 32 * 2**20
    max_run_seconds: Annotated[float, _is("the longest run", gt=0)] = 6 * 3600
    max_runs: Annotated[int, _is("the most runs at once in a process", ge=1)] = 10_000
    rate_limit: Annotated[float, _is("requests a second for each key, in a process", gt=0)] = 10_000
    ignore_fields: Annotated[list[str], _is("a request field to ignore openly instead of refusing")] = []

    upstream: Annotated[list[str], _is("a model server's URL, which gets every model name")] = []
    profile: Annotated[str, _is("what --upstream honours: a profile's name, or a file from probe")] = (
        "generic"
    )
    upstream_protocol: (
        Annotated[Literal["chat", "responses", "messages"], _is("what --upstream speaks")] | None
    ) = None
    upstream_key_env: Annotated[str, _is("the environment variable that holds --upstream's key")] | None = (
        None
    )
    webhook: Annotated[list[str], _is("a URL that is told when a background response ends")] = []
    webhook_secret: Annotated[str, _is("whsec_ and a base64 key, which signs each webhook")] | None = None
    pause_days: Annotated[float, _is("how long an agent's question waits for its answer", gt=0)] = 30

    record_requests: Annotated[str, _is("append a row for each request to this JSONL file")] | None = None

    def __post_init__(self) -> None:
        keys = self.keys()
        for key in (*keys, *self.metrics_key):
            if _PLACEHOLDER.fullmatch(key):
                raise ValueError(
                    "a key is the name of a variable, which anyone could guess: give its value instead. "
                    'Only gateway.toml expands variables, written as "${NAME}"'
                )
        if any(not key.strip() or key.strip() in keys for key in self.metrics_key):
            raise ValueError("a metrics key cannot be empty, or the same as an API key")

    def __repr__(self) -> str:
        return "Settings(...)"  # they hold keys and passwords

    @property
    def ping_seconds(self) -> float | None:
        return self.keep_alive if self.websocket_ping is None else self.websocket_ping or None

    def keys(self) -> dict[str, str]:
        """The tenant of each key."""
        tenants: dict[str, str] = {}
        pairs = [("default", "=", key) for key in self.api_key] + [
            pair.partition("=") for pair in self.tenant
        ]
        for name, _, key in pairs:
            if not (key.strip() and re.fullmatch(TENANT_NAME, name := name.strip())):
                raise ValueError(
                    "a key cannot be empty, and a tenant is NAME=KEY, named in letters, digits or _.@-"
                )
            if tenants.setdefault(key.strip(), name) != name:
                raise ValueError(f"the tenants '{name}' and '{tenants[key.strip()]}' have the same key")
        return tenants


class Setting(msgspec.Struct):
    name: str
    description: str
    default: Any
    kind: Literal["switch", "list", "value"]
    choices: tuple[str, ...] | None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variables(self) -> list[str]:
        if self.name == "port":
            return ["PORT"]  # Kubernetes sets GATEWAY_PORT=tcp://… for a service named gateway
        is_mocks = self.name in (*SimulatorOptions.__struct_fields__, *_MOCKS_SETTINGS)
        prefixes = ("GATEWAY", "MOCK_SERVER") if is_mocks else ("GATEWAY",)
        return [f"{prefix}_{self.name.upper()}" for prefix in prefixes]


@cache
def all_settings() -> dict[str, Setting]:
    settings = {}
    for field in msgspec.structs.fields(Settings):
        annotated = field.type if hasattr(field.type, "__metadata__") else field.type.__args__[0]
        plain, [meta] = annotated.__origin__, annotated.__metadata__
        kind: Any = "switch" if plain is bool else "list" if plain == list[str] else "value"
        choices = plain.__args__ if getattr(plain, "__origin__", None) is Literal else None
        settings[field.name] = Setting(
            field.name, meta.description, [] if kind == "list" else field.default, kind, choices
        )
    return settings


def refuse_unknown(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            nearest = get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean '{nearest[0]}'?" if nearest else f"there are: {', '.join(sorted(known))}"
            raise SettingsError(f"there is no {what} '{name}'; {hint}")
