"""A model that is served by upstreams."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from gateway.backends.upstream.attempt import addressed
from gateway.backends.upstream.build import build_pool
from gateway.backends.upstream.for_server import abilities_of, count_request, translation_of
from gateway.backends.upstream.headers import clients_headers
from gateway.backends.upstream.pool import MISADDRESSED, Member, OtherModel, ServerPool, is_failure
from gateway.backends.upstream.retries import Retries
from gateway.backends.upstream.router import Route, Router
from gateway.backends.upstream.send import PlainReader, send
from gateway.backends.upstream.server import Server
from gateway.config.settings import SettingsError
from gateway.config.tables import within
from gateway.core.backend import Backend, Planner, TokenCount
from gateway.core.context import Context
from gateway.core.errors import GatewayError, not_found
from gateway.core.events import Events
from gateway.core.turn import Turn
from gateway.protocols.client import Request
from gateway.tokens import estimate_prompt

if TYPE_CHECKING:
    from gateway.backends.upstream.transport import Transport

T = TypeVar("T")


def make_upstream(name: str, url: str | Iterable[str] | None = None, **keywords: Any) -> "Upstream":
    """The keywords are the fields of `Options`. With the name "*", the client's model name is forwarded."""
    with within(f"the model '{name}'"):
        return Upstream(name, build_pool(name, url, keywords))


class Upstream(Backend):
    def __init__(self, name: str, pool: ServerPool) -> None:
        self._name = name
        self._pool = pool
        self._servers = [member.server for member in pool.members if member.server]
        self.other_models = [each.kind.name for each in pool.members if isinstance(each.kind, OtherModel)]
        first = self._servers[0]
        self.abilities = abilities_of(first.profile, first.target)

    @property
    def addresses(self) -> frozenset[str]:
        return frozenset(server.address for server in self._servers)

    @property
    def open_addresses(self) -> frozenset[str]:
        """Of the servers that are sent whatever name the client asks for."""
        return frozenset(server.address for server in self._servers if not server.target.model)

    def enforced(
        self, enforcer: Callable[[Planner], Planner], find_model: Callable[[str], Backend]
    ) -> Router:
        for name in self.other_models:
            self._check_fallback(name, find_model)
        return Router(self._name, self, self._pool, self._transport, enforcer, find_model)

    async def start(self) -> None:
        for server in self._servers:
            translation_of(server.profile.protocol)
        self._transport  # noqa: B018  (imports aiohttp now, so that no request waits for it)

    async def close(self) -> None:
        if "_transport" in vars(self):
            await self._transport.close()

    def health(self) -> list[tuple[str, bool, int]]:
        return [(each.label, each.healthy, each.busy) for each in self._pool.members if each.server]

    def generate(self, turn: Turn, ctx: Context) -> Events:
        """Without verdicts, and without the fallbacks that name other models."""

        def find_none(name: str) -> Backend:
            raise not_found("Model", name)

        router = Router(self._name, self, self._pool, self._transport, lambda inner: inner, find_none)
        return Route(router, turn).answer(turn, ctx)

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        def request_for(server: Server) -> Request:
            if server.profile.counts_with == "estimate":
                raise GatewayError("It has no counting endpoint.", status=404)
            return count_request(addressed(turn, server), server.profile)

        try:
            if turn.prompt is None:
                counted = await self._query(request_for, _decode_count, clients_headers(turn, ctx))
                return TokenCount(counted.input_tokens, estimated=False)
        except GatewayError as error:
            # A Chat server counts in another protocol, which may refuse what its Chat would take.
            borrowed = self.abilities.protocol in ("chat", None) and error.status == 400
            if not (borrowed or error.status == 404 or error.code == MISADDRESSED):
                raise
        return TokenCount(estimate_prompt(turn), estimated=True)

    async def model_names(self) -> list[str]:
        return await self._query(_listing_request, _read_listing, {})

    async def check_servers(self) -> list[tuple[Server, list[str] | GatewayError]]:
        """Each of its own servers, with the models that it lists or with its error. None is retried."""

        async def check(member: Member, server: Server) -> tuple[Server, list[str] | GatewayError]:
            try:
                return server, await self._ask(member, _listing_request(server), _read_listing, {})
            except GatewayError as error:
                return server, error

        return await asyncio.gather(*[check(each, each.server) for each in self._pool.members if each.server])

    @cached_property
    def _transport(self) -> "Transport":
        from gateway.backends.upstream.transport import Transport

        for server in self._servers:
            if server.key:
                server.key.check()
        return Transport()

    def _check_fallback(self, name: str, find_model: Callable[[str], Backend]) -> None:
        try:
            if not find_model(name).reads_history:
                return
            cause = f"'{name}' is an agent, which cannot be one"
        except GatewayError:
            cause = f"there is no model '{name}', and a URL starts with http:// or https://"
        raise SettingsError(f"the model '{self._name}': fallbacks: {cause}")

    async def _query(
        self, request_for: Callable[[Server], Request], read: Callable[[bytes], T], headers: dict[str, str]
    ) -> T:
        """A request that is no work for a model, so it needs no verdicts. Only servers are asked."""
        retries = Retries(self._pool, None)
        while chosen := retries.next():
            member, wait = chosen
            if member.server is None:
                retries.pass_over(member)
                continue
            await asyncio.sleep(wait)
            try:
                return await self._ask(member, request_for(member.server), read, headers)
            except GatewayError as error:
                if not is_failure(error):
                    raise
                retries.failed(member, error)
        assert retries.error
        raise retries.error

    async def _ask(
        self, member: Member, request: Request, read: Callable[[bytes], T], headers: dict[str, str]
    ) -> T:
        reads = send(self._transport, member, request, PlainReader(read), headers)
        [answer] = [each async for events in reads for each in events]
        return answer


class _Count(msgspec.Struct):
    input_tokens: int


class _Model(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[_Model] | None  # null from an Ollama that has no models


_decode_count = msgspec.json.Decoder(_Count).decode
_decode_listing = msgspec.json.Decoder(_ModelList).decode


def _listing_request(server: Server) -> Request:
    return Request("/models?limit=1000" if server.profile.protocol == "messages" else "/models", b"")


def _read_listing(body: bytes) -> list[str]:
    return [model.id for model in _decode_listing(body).data or ()]
