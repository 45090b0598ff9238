"""The backends by name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.config.settings import SettingsError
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
    private: bool = False  # only `ctx.generate()` and fallbacks find it
    upstream_names: tuple[str, ...] = ()  # what its servers call it
    fallback_names: tuple[str, ...] = ()  # of the other models that it falls back on
    addresses: frozenset[str] = frozenset()  # of its servers
    open_addresses: frozenset[str] = frozenset()  # of those that are sent any name that a client asks for
    replaces_agent: bool = False  # in a test, which must not pass where the agent would be refused

    def with_tools(self, tools: Any, max_calls: int | None, for_one_call: bool = False) -> "ModelEntry":
        if self.backend.reads_history or self.replaces_agent:
            raise TypeError(
                f"'{self.name}' is an agent, and only an upstream or a simulator takes functions and"
                " MCP servers. Give them to the model that this agent asks"
            )
        return replace(self, toolbox=Toolbox(tools, max_calls, self.toolbox, for_one_call))


class ModelRegistry:
    def __init__(self) -> None:
        self.entries: dict[str, ModelEntry] = {}
        self.hooks: list[Hook] = []
        self.private_names: frozenset[str] = frozenset()  # with their servers' names for them

    def add(self, entry: ModelEntry) -> None:
        if not isinstance(entry.name, str) or not entry.name:
            raise TypeError('a model needs a name, as in @app.agent("helper")')
        if entry.name in self.entries:
            raise ValueError(f"two models are named '{entry.name}'")
        _check_private_servers(self.entries | {entry.name: entry})
        self.entries[entry.name] = entry
        if entry.private:
            self.private_names |= {entry.name, *entry.upstream_names}
        if ANY in self.entries and not self.is_public(ANY):  # it has the fallbacks that are not declared
            self.private_names |= {name for each in self.entries.values() for name in each.fallback_names}
        if self.private_names:
            self.private_names -= set(self._public_names())

    def take_over(self, other: "ModelRegistry") -> None:
        """Serve the other's models and hooks in place of these."""
        self.entries, self.hooks, self.private_names = other.entries, other.hooks, other.private_names

    def alias(self, name: str, model: str) -> None:
        if model not in self.entries:
            raise ValueError(f"the alias '{name}' needs a model named '{model}'. There are: {self._listed()}")
        self.add(replace(self.entries[model], name=name, alias_of=model))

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
            entry.backend, entry.replaces_agent = backend, original.reads_history
        try:
            yield
        finally:
            for entry in entries:
                entry.backend, entry.replaces_agent = original, False

    def find(self, name: str, user: User | None = None, param: str = "model") -> ModelEntry:
        """With `user`, it finds only what that client may ask for. Without, it also finds private models."""
        entry = self.entries.get(name) or self.entries.get(ANY)
        if user is not None:
            if entry and entry.private:
                entry = self.entries[ANY] if self.is_public(ANY) else None
            if entry and not user.may_use(name):
                message = f"You may not use the model '{name[:256]}'. /v1/models lists those that you may."
                raise GatewayError(message, status=403, code="model_not_allowed", param=param)
            if name in self.private_names:  # the server that gets every name may be the one that has it
                entry = None
        if entry:
            return entry
        message = f"The model '{name[:256]}' does not exist. This server has: {self._offered_to(user)}."
        raise GatewayError(message, status=404, code="model_not_found", param=param)

    def agents(self, user: User) -> list[ModelEntry]:
        """Those that this client may ask for."""
        return [
            entry
            for entry in self.entries.values()
            if entry.backend.abilities.kind == "agent"
            and not (entry.private or entry.name == ANY)
            and user.may_use(entry.name)
        ]

    def is_public(self, name: str) -> bool:
        """Whether a model is declared under this very name, and is not private."""
        return name in self.entries and not self.entries[name].private

    def is_private_server(self, label: str) -> bool:
        """A server's label starts with its model's name."""
        return any(
            name in self.entries and (label == name or label.startswith(f"{name}/"))
            for name in self.private_names
        )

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
        """As clients see it."""
        return len(self._public_names()) == 1 and not self.is_public(ANY)

    def only(self, user: User) -> str:
        """The name for a request that gives none."""
        if not self.has_only_one:
            message = f"'model' is required. This server has: {self._offered_to(user)}."
            raise GatewayError(message, param="model")
        return self._public_names()[0]

    async def names(self) -> list[str]:
        """Those that clients can ask for."""
        names = [name for name in self._public_names() if name != ANY]
        if self.is_public(ANY):
            names += await self.entries[ANY].backend.model_names()
        return [name for name in dict.fromkeys(names) if name not in self.private_names]

    def _public_names(self) -> list[str]:
        return [name for name, entry in self.entries.items() if not entry.private]

    def _offered_to(self, user: User | None) -> str:
        """For an error that may reach a client."""
        return _in_words(name for name in self._public_names() if user is None or user.may_use(name))

    def _listed(self) -> str:
        """For the operator."""
        return _in_words(self.entries)


def _check_private_servers(entries: dict[str, ModelEntry]) -> None:
    """No list of refused names is whole: a server may have a model under an alias, a tag or any name."""
    if (catch_all := entries.get(ANY)) is None or catch_all.private:
        return
    for entry in entries.values():
        if entry.private and entry.addresses & catch_all.open_addresses:
            raise SettingsError(
                f"the private model '{entry.name}' is on the server that gets every name ('*' or --upstream),"
                " so a client could ask for it by another name. Declare that server's public models by name"
            )


def _in_words(names: Iterable[str]) -> str:
    return ", ".join(sorted("any name" if name == ANY else name for name in names)) or "none"
