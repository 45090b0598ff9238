"""ADK's state with the prefix `user:` or `app:`, which outlasts a conversation."""

import asyncio
from copy import deepcopy
from typing import Any, NamedTuple

from gateway.backends.adapters.rounds import RoundRunner
from gateway.core.context import Context
from gateway.runtime.durable.values import fingerprint

PREFIXES = USER, APP = "user:", "app:"


class Write(NamedTuple):
    step: str
    name: str  # of the shared state
    values: dict[str, Any]


class SharedKeys:
    """Both kinds stay within the tenant, since a tool may put anything that it has seen into either."""

    def __init__(self, ctx: Context, rounds: RoundRunner, agent_name: str, user_id: str) -> None:
        self.values: dict[str, Any] = {}
        self._ctx = ctx
        self._rounds = rounds
        app = f"adk:{fingerprint(ctx.request.model, agent_name)}"
        self._names = {USER: f"{app}:{fingerprint(user_id)}", APP: app}
        self._as_read: dict[str, Any] = {}

    async def read(self) -> None:
        """At the start of each round, since other conversations go on during a pause.

        A round that has written gets what it read the first time, or a replay would build on its own changes.
        """
        ctx = self._ctx
        if (values := ctx.saved(self._rounds.name_stem("shared"))) is None:
            user, app = await asyncio.gather(
                ctx.read_shared(self._names[USER]), ctx.read_shared(self._names[APP])
            )
            values = user | app
        self._as_read, self.values = values, deepcopy(values)

    def add(self, delta: dict[str, Any]) -> list[Write]:
        """Also for the events that a replay restores, so that each write keeps its name in the journal."""
        writes = []
        for prefix, name in self._names.items():
            if values := {key: value for key, value in delta.items() if key.startswith(prefix)}:
                self.values |= values
                writes.append(Write(self._rounds.step_name("share", values), name, values))
        return writes

    async def write(self, writes: list[Write]) -> None:
        """Each once: a replay must not undo what another conversation has written since."""
        ctx, as_read = self._ctx, self._rounds.name_stem("shared")
        for step, name, values in writes:
            if ctx.saved(step):
                continue
            with ctx.working():
                if ctx.saved(as_read) is None:
                    await ctx.save(as_read, self._as_read)
                await ctx.update_shared(name, values)
                await ctx.save(step, True)
