"""The model of a request whose client may know of only one."""

from gateway.backends.simulator import Simulator
from gateway.http.exchange import Exchange
from gateway.runtime.registry import ANY


def model_for(exchange: Exchange, named: str | None) -> str:
    """`ANY` asks an upstream for its default model."""
    if name := named or exchange.query.get("model"):
        return name
    models = exchange.runtime.models
    if models.is_public(ANY):
        if isinstance(backend := models.entries[ANY].backend, Simulator):
            return backend.options.default_model
        if not models.private_names:  # else the default may be a private one
            return ANY
    return models.only(exchange.user)
