"""The backends by name."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gateway.core.backend import Backend
from gateway.core.errors import GatewayError

if TYPE_CHECKING:
    from gateway.tools.toolbox import Toolbox
    from gateway.tools.workshop import Workshop

ANY = "*"


class Served(Struct):
    name: str
    backend: Backend
    takes_tools: bool = True  # whether it can call a client's tools
    toolbox: "Toolbox | None" = None  # the tools that the gateway runs for it
    alias_of: str | None = None


class Models:
    workshop: "Workshop"  # set by the app, since tools are a layer above

    def __init__(self) -> None:
        self.served: dict[str, Served] = {}

    def add(self, name: str, backend: Backend, takes_tools: bool = True) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError('a model needs a name, as in @app.agent("helper")')
        if name in self.served:
            raise ValueError(f"two models are named '{name}'")
        self.served[name] = Served(name, backend, takes_tools)

    def alias(self, name: str, model: str) -> None:
        if model not in self.served:
            raise ValueError(f"the alias '{name}' needs a model named '{model}'. There are: {self._listed()}")
        served = self.served[model]
        self.add(name, served.backend, served.takes_tools)
        self.served[name].toolbox, self.served[name].alias_of = served.toolbox, model

    def attach_tools(self, model: str, tools: Any, max_calls: int | None) -> None:
        if model not in self.served:
            raise ValueError(f"the tools need a model named '{model}'. There are: {self._listed()}")
        tools = list(tools) if isinstance(tools, Iterator) else tools
        self.served[model].toolbox = self.workshop.toolbox(self.served[model], tools, max_calls)
        for served in self.served.values():
            if served.alias_of == model:
                self.attach_tools(served.name, tools, max_calls)

    def find(self, name: str) -> Served:
        if served := self.served.get(name) or self.served.get(ANY):
            return served
        message = f"The model '{name[:256]}' does not exist. This server has: {self._listed()}."
        raise GatewayError(message, status=404, code="model_not_found", param="model")

    def backends(self) -> set[Backend]:
        """Each once, however many names it has."""
        return {served.backend for served in self.served.values()}

    def only(self) -> str:
        """The name for a request that gives none."""
        if len(self.served) != 1 or ANY in self.served:
            raise GatewayError(f"'model' is required. This server has: {self._listed()}.", param="model")
        return next(iter(self.served))

    def _listed(self) -> str:
        return ", ".join(sorted("any name" if name == ANY else name for name in self.served)) or "none"

    async def names(self) -> list[str]:
        names = [name for name in self.served if name != ANY]
        if ANY in self.served:
            names += await self.served[ANY].backend.model_names()
        return list(dict.fromkeys(names))
