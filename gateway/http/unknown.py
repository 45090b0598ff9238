"""A request for no route, or with the wrong method."""

from starlette.routing import Match, Route

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.routes import ROUTER


async def refuse(exchange: Exchange) -> None:
    scope = exchange.scope
    exchange.visit.path = scope["path"][:256]
    near = [r for r in ROUTER.routes if isinstance(r, Route) and r.matches(scope)[0] is Match.PARTIAL]
    request = f"{scope['method']} {scope['path'][:256]}"
    if allowed := ", ".join(sorted({method for route in near for method in route.methods or ()})):
        exchange.answer_headers.append((b"allow", allowed.encode()))
        raise GatewayError(f"{request} is not allowed. Use {allowed}.", status=405, code="method_not_allowed")
    raise GatewayError(f"There is no route {request}.", status=404, code="unknown_url")
