"""The backends by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import Backend
from gateway.core.errors import GatewayError
from gateway.core.run_request import User
from gateway.pipeline.hooks import Hook
from gateway.pipeline.tools.toolbox import Toolbox

ANY = "*"


class ModelEntry(Struct):
    name: str
    backend: Backend
    toolbox: Toolbox | None = None  # the tools that the gateway runs for it
    alias_of: str | None = None
    description: str | None = None  # for A2A's card and MCP's list of tools

    def with_tools(self, tools: Any, max_calls: int | None, for_one_call: bool = False) -> "ModelEntry":
        if self.backend.reads_history:
            raise TypeError(f"'{self.name}' is an agent: give the tools to its model, in ctx.generate()")
        return replace(self, toolbox=Toolbox(tools, max_calls, self.toolbox, for_one_call))


class ModelRegistry:
    def __init__(self) -> None:
        self.entries: dict[str, ModelEntry] = {}
        self.hooks: list[Hook] = []

    def add(self, name: str, backend: Backend, description: str | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError('a model needs a name, as in @app.agent("helper")')
        if name in self.entries:
            raise ValueError(f"two models are named '{name}'")
        self.entries[name] = ModelEntry(name, backend, description=description)

    def alias(self, name: str, model: str) -> None:
        if model not in self.entries:
            raise ValueError(f"the alias '{name}' needs a model named '{model}'. There are: {self._listed()}")
        self.add(name, self.entries[model].backend)
        self.entries[name] = replace(self.entries[model], name=name, alias_of=model)

    def attach_tools(self, model: str, tools: Any, max_calls: int | None) -> None:
        if model not in self.entries:
            raise ValueError(f"the tools need a model named '{model}'. There are: {self._listed()}")
        tools = list(tools) if isinstance(tools, Iterator) else tools
        self.entries[model] = self.entries[model].with_tools(tools, max_calls)
        for entry in self.entries.values():
            if entry.alias_of == model:
                self.attach_tools(entry.name, tools, max_calls)

    @contextmanager
    def replaced(self, name: str, backend: Backend) -> Iterator[None]:
        if name not in self.entries:
            raise ValueError(f"there is no model named '{name}'. There are: {self._listed()}")
        original = self.entries[name].backend
        entries = [entry for entry in self.entries.values() if entry.backend is original]
        for entry in entries:
            entry.backend = backend
        try:
            yield
        finally:
            for entry in entries:
                entry.backend = original

    def find(self, name: str, user: User | None = None, param: str = "model") -> ModelEntry:
        """Its error lists only the models that `user` may use."""
        if entry := self.entries.get(name) or self.entries.get(ANY):
            return entry
        message = f"The model '{name[:256]}' does not exist. This server has: {self._listed(user)}."
        raise GatewayError(message, status=404, code="model_not_found", param=param)

    def agents(self, user: User) -> list[ModelEntry]:
        """Those that this caller may use."""
        return [
            entry
            for entry in self.entries.values()
            if entry.backend.abilities.kind == "agent" and entry.name != ANY and user.may_use(entry.name)
        ]

    def hooks_of(self, entry: ModelEntry, asked_name: str) -> list[Hook]:
        return [hook for hook in self.hooks if hook.applies_to(entry.name, entry.alias_of, asked_name)]

    def check_hooks(self) -> None:
        """A guard that names no model would guard nothing."""
        for name in {name for hook in self.hooks for name in hook.models or ()}:
            if name not in self.entries and ANY not in self.entries:
                raise ValueError(f"a hook names the model '{name}'. There are: {self._listed()}")

    def runs_users_code(self, entry: ModelEntry) -> bool:
        """Whether a turn of this model can have steps, pauses and state."""
        return bool(entry.backend.reads_history or entry.toolbox or self.hooks)

    def backends(self) -> set[Backend]:
        """Each once, however many names it has."""
        return {entry.backend for entry in self.entries.values()}

    @property
    def has_only_one(self) -> bool:
        return len(self.entries) == 1 and ANY not in self.entries

    def only(self, user: User) -> str:
        """The name for a request that gives none."""
        if not self.has_only_one:
            raise GatewayError(f"'model' is required. This server has: {self._listed(user)}.", param="model")
        return next(iter(self.entries))

    async def names(self) -> list[str]:
        names = [name for name in self.entries if name != ANY]
        if ANY in self.entries:
            names += await self.entries[ANY].backend.model_names()
        return list(dict.fromkeys(names))

    def _listed(self, user: User | None = None) -> str:
        names = filter(user.may_use, self.entries) if user else self.entries
        return ", ".join(sorted("any name" if name == ANY else name for name in names)) or "none"
