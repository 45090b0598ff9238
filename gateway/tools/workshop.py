"""What the runtime is handed of this package. The rest loads only in a gateway that has tools."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from gateway.core.turn import Turn
from gateway.runtime.context import Context
from gateway.runtime.models import Served
from gateway.runtime.services import Services

if TYPE_CHECKING:
    from gateway.tools.connections import Connections
    from gateway.tools.loop import Loop
    from gateway.tools.toolbox import Toolbox


class Workshop:
    """One for each gateway."""

    def toolbox(self, served: Served, tools: Any, max_calls: int | None) -> "Toolbox":
        """The model's own tools, and these."""
        from gateway.tools.toolbox import Toolbox

        if served.backend.abilities.kind == "agent":
            raise TypeError(f"'{served.name}' is an agent: give the tools to its model, in ctx.generate()")
        return Toolbox(tools, max_calls, served.toolbox)

    async def loop(
        self,
        services: Services,
        served: Served,
        toolbox: "Toolbox",
        turn: Turn,
        tenant: str,
        parent: Context | None,
    ) -> "Loop":
        from gateway.tools.prepare import prepare

        return await prepare(services, served, toolbox, turn, tenant, parent)

    @cached_property
    def connections(self) -> "Connections":
        from gateway.tools.connections import Connections

        return Connections()

    async def close(self) -> None:
        if "connections" in vars(self):
            await self.connections.close()
