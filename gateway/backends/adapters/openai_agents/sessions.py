"""The user's `Session`, such that a replay reads what the first run read, and writes nothing twice."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import msgspec

from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.pipeline.tools.values import as_json

_METHODS = ("get_items", "add_items", "pop_item", "clear_session")


class RecordedSession:
    def __init__(self, session: Any, run: RecordedRun) -> None:
        self._session = session
        self._run = run
        for name in _METHODS:
            setattr(self, name, self._recorded(name, getattr(session, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def _recorded(self, name: str, method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @wraps(method)  # the SDK reads the signature
        async def recorded(*args: Any, **kwargs: Any) -> Any:
            step, ctx = self._run.step_name("session", name, ""), self._run.ctx
            if (saved := ctx.saved(step)) is not None:
                return msgspec.json.decode(saved)
            result = await method(*args, **kwargs)
            await ctx.save(step, as_json(result))
            return result

        return recorded
