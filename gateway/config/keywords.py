"""The keywords of `Gateway()` for type checkers: the settings, some of them in looser forms."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, cast

P = ParamSpec("P")


def _signature_of(
    model: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    return lambda method: cast(Any, method)


if TYPE_CHECKING:
    from gateway.config.settings import Settings

    Several = str | Sequence[str] | None

    class _Keywords(Settings, kw_only=True, frozen=True):
        tenant_of: Callable[..., Any] | None = None
        lifespan: Callable[..., Any] | None = None
        api_key: Several = None  # type: ignore[assignment]
        metrics_key: Several = None  # type: ignore[assignment]
        cors_origin: Several = None  # type: ignore[assignment]
        ignore_fields: Several = None  # type: ignore[assignment]
        upstream: Several = None  # type: ignore[assignment]
        webhook: Several = None  # type: ignore[assignment]
        tenant: Several | Mapping[str, str | Sequence[str]] = None  # type: ignore[assignment]
        store: str | None = None  # type: ignore[assignment]
        record_requests: str | PathLike[str] | None = None  # type: ignore[assignment]
        metrics_dir: str | PathLike[str] | None = None  # type: ignore[assignment]

else:
    _Keywords = object

takes_gateway_keywords = _signature_of(_Keywords)
