"""The backends by name."""

from msgspec import Struct

from gateway.core.backend import Backend
from gateway.core.errors import GatewayError

ANY = "*"


class Served(Struct, frozen=True):
    name: str
    backend: Backend


class Models:
    def __init__(self) -> None:
        self.served: dict[str, Served] = {}

    def add(self, name: str, backend: Backend) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError('a model needs a name, as in @app.agent("helper")')
        if name in self.served:
            raise ValueError(f"two models are named '{name}'")
        self.served[name] = Served(name, backend)

    def alias(self, name: str, model: str) -> None:
        if model not in self.served:
            raise ValueError(f"the alias '{name}' needs a model named '{model}'. There are: {self._listed()}")
        self.add(name, self.served[model].backend)

    def find(self, name: str) -> Served:
        if served := self.served.get(name) or self.served.get(ANY):
            return served
        message = f"The model '{name[:256]}' does not exist. This server has: {self._listed()}."
        raise GatewayError(message, status=404, code="model_not_found", param="model")

    def only(self) -> str:
        """The name for a request that gives none."""
        if len(self.served) != 1:
            raise GatewayError(f"'model' is required. This server has: {self._listed()}.", param="model")
        return next(iter(self.served))

    def _listed(self) -> str:
        return ", ".join(sorted(self.served)) or "none"

    async def names(self) -> list[str]:
        names = [name for name in self.served if name != ANY]
        if ANY in self.served:
            names += await self.served[ANY].backend.model_names()
        return list(dict.fromkeys(names))
