"""What `app.upstream()` and a model's table in gateway.toml take."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.backends.upstream.profiles import UpstreamProtocol

Seconds = Annotated[float, Meta(gt=0)]


class Target(Struct, kw_only=True):
    """One server, or several that are alike."""

    url: str | list[str] | None = None
    profile: Any = "generic"  # a name, a file's path, or a table of changes
    protocol: UpstreamProtocol | None = None
    model: str | None = None  # its name for the model
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    proxy: str | None = None
    context_window: Annotated[int, Meta(gt=0)] | None = None
    named_resources: bool = False
    unknown_fields: Literal["forward", "refuse"] = "forward"
    enforce: bool = True  # whether its answers are checked against the request
    connect_timeout: Seconds = 10
    first_token_timeout: Seconds = 600
    idle_timeout: Seconds = 300
    cooldown: Annotated[float, Meta(ge=0)] = 5


class Options(Target, kw_only=True):
    fallbacks: list[str | dict[str, Any]] = []  # in order: each a URL, or a `Target`'s keys
    retries: Annotated[int, Meta(ge=0, le=10)] = 2
