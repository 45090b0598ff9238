"""`@app.route`: the user's own Starlette endpoints, behind the gateway's access check."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.routing import compile_path

from gateway.http.endpoint import Endpoint
from gateway.http.exchange import Exchange
from gateway.http.invocations import serve_endpoint
from gateway.http.routes import ROUTES


def user_endpoints(path: str, methods: Collection[str], function: Callable[..., Any]) -> list[Endpoint]:
    handler = function if inspect.iscoroutinefunction(function) else partial(run_in_threadpool, function)

    async def serve(exchange: Exchange) -> None:
        await serve_endpoint(exchange, handler, f"The route {path}")

    methods = [method.upper() for method in ([methods] if isinstance(methods, str) else methods)]
    if not path.startswith("/") or path.startswith(("/v1/", "/openai/")):
        raise ValueError(
            f"a route's path starts with /, and is also served under /v1 and /openai: not {path!r}"
        )
    for ours in ROUTES:  # the router tries these first
        if ours.method in methods and compile_path(ours.path)[0].match(path):
            raise ValueError(f"the gateway has a route {ours.path} of its own, which would hide {path}")
    return [Endpoint(method, path, serve) for method in methods]
