"""What the inspector shows only to some callers."""

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange

HIDDEN_MODEL = "another model"


def is_operator(exchange: Exchange) -> bool:
    return exchange.access.role_of(exchange.user) == "operator"


def is_end_user(exchange: Exchange) -> bool:
    return exchange.access.role_of(exchange.user) == "end_user"


def is_hidden(exchange: Exchange, model: str) -> bool:
    """Whether this caller may not ask for the model. An agent that they asked may still have used it."""
    if is_operator(exchange):
        return False
    try:
        exchange.runtime.models.find(model, exchange.user)
    except GatewayError:
        return True
    return False
