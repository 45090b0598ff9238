"""Wrappers around a framework's public methods, for the calls that none of its hooks reaches.

No framework hands a run's hooks to an agent that a tool builds, and LangChain has none that can skip a call.
So the method is wrapped on its class, as OpenTelemetry's instrumentations do. Each wrapper looks for a turn
in its context, and only passes the call on if there is none.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def around(owner: type, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function is called in the method's place, with the method before its arguments."""

    def install(wrapper: Callable[..., Any]) -> Callable[..., Any]:
        found = inspect.getattr_static(owner, name)
        method = found.__func__ if isinstance(found, classmethod) else found

        def call(*args: Any, **keywords: Any) -> Any:
            return wrapper(method, *args, **keywords)

        async def call_and_await(*args: Any, **keywords: Any) -> Any:
            return await wrapper(method, *args, **keywords)

        made: Any = wraps(method)(call_and_await if inspect.iscoroutinefunction(method) else call)
        setattr(owner, name, classmethod(made) if isinstance(found, classmethod) else made)
        return wrapper

    return install
