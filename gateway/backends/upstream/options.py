"""What `app.upstream()` and a model's table in gateway.toml take."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.backends.upstream.profiles import UpstreamProtocol
from gateway.core.prices import Price

Seconds = Annotated[float, Meta(gt=0)]
Occasion = Literal["failure", "overflow"]

KEY_OPTIONS = ("api_key_env", "api_key_file", "api_key")


class Target(Struct, kw_only=True):
    """One server, or several that are alike."""

    url: str | list[str] | None = None
    profile: Any = "generic"  # a name, a file's path, or a table of changes
    protocol: UpstreamProtocol | None = None
    model: str | None = None  # its name for the model
    api_key_env: str | None = None
    api_key_file: Any = None  # a path
    api_key: Any = None  # a function that returns it
    headers: dict[str, str] = {}
    proxy: str | None = None
    weight: Annotated[float, Meta(ge=1e-6, le=1e6)] = 1
    price: Price | None = None
    defaults: dict[str, Any] = {}  # for the request fields that a client leaves out
    context_window: Annotated[int, Meta(gt=0)] | None = None
    named_resources: bool = False
    unknown_fields: Literal["forward", "refuse"] = "forward"
    enforce: bool = True  # whether its answers are checked against the request
    connect_timeout: Seconds = 10
    first_token_timeout: Seconds = 600
    idle_timeout: Seconds = 300
    cooldown: Annotated[float, Meta(ge=0)] = 5


class Tier(Target, kw_only=True):
    """Servers that share a load."""

    servers: list[dict[str, Any]] = []  # each has the `Target` keys in which it differs from this table


class Fallback(Tier, kw_only=True):
    """With only `model` and `on`, it names another model of this gateway."""

    on: Occasion | Annotated[list[Occasion], Meta(min_length=1)] = "failure"


class Options(Tier, kw_only=True):
    fallbacks: list[str | dict[str, Any]] = []  # in order: each a URL, a model's name or a `Fallback`'s keys
    retries: Annotated[int, Meta(ge=0, le=10)] = 2


def overridden(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A key that is given in one way replaces one that was given in another."""
    if not changes.keys().isdisjoint(KEY_OPTIONS):
        table = {name: value for name, value in table.items() if name not in KEY_OPTIONS}
    return table | changes
