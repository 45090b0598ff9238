"""Work, translated and sent to the server that the pool chooses, and to the next if that one fails."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from gateway.backends.upstream.for_server import abilities_of, translated, translation_of
from gateway.backends.upstream.options import Options, Target
from gateway.backends.upstream.pool import MISADDRESSED, Affinity, Attempts, ServerPool
from gateway.backends.upstream.server import Server, is_header_value, urls_of
from gateway.backends.upstream.trimming import refuse_overflow, untrimmed
from gateway.config.tables import converted, within
from gateway.core.backend import Abilities, Backend, Drawing, Embeddings, TokenCount
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Events, Usage
from gateway.core.turn import EmbeddingTask, ImageTask, Turn, Work
from gateway.fields.estimates import estimate_answer, estimate_embedding
from gateway.protocols.client import (
    Counting,
    EmbeddingTranslation,
    ImageTranslation,
    Reader,
    Request,
)
from gateway.protocols.upstream_errors import upstream_fault
from gateway.tokens import estimate_prompt

if TYPE_CHECKING:
    from gateway.backends.upstream.transport import Transport

log = logging.getLogger("gateway")

E = TypeVar("E")
W = TypeVar("W", bound=Work)
Prepare = Callable[[Server], tuple[Request, Reader[E]]]
_PreparedTurn = tuple[Request, Reader[Event]]  # named, or each request would build the annotation

FORWARDED_HEADERS = ("traceparent", "tracestate", "baggage")


def make_upstream(name: str, url: str | Iterable[str] | None = None, **keywords: Any) -> "Upstream":
    """The keywords are the fields of `Options`. With the name "*", the client's model name is forwarded."""
    with within(f"the model '{name}'"):
        urls = list(url) if isinstance(url, Iterable) and not isinstance(url, (str, Mapping)) else url
        options = converted({"url": urls, **keywords}, Options, "upstream option")
        targets: list[Target] = [options]
        for number, fallback in enumerate(options.fallbacks, 1):
            with within(f"fallback {number}"):
                table = {"url": fallback} if isinstance(fallback, str) else fallback
                targets.append(converted(table, Target, "fallback option"))
        tiers = []
        for number, target in enumerate(targets):
            label = f"{name}/fallback{number}" if number else name
            tiers.append([Server(f"{label}/{n}", each, target) for n, each in enumerate(urls_of(target), 1)])
    return Upstream(name, ServerPool(tiers, options.retries))


class Upstream(Backend):
    def __init__(self, name: str, pool: ServerPool) -> None:
        self._name = name
        self._pool = pool
        self._servers = servers = [member.server for member in pool.members]
        profiles = [server.profile for server in servers]
        protocols = {profile.protocol for profile in profiles}
        # Fields are judged before a server is chosen, so a verdict must hold for all of them.
        self.abilities = Abilities(
            "upstream",
            frozenset.intersection(
                *(abilities_of(server.profile, server.target).honours for server in servers)
            ),
            protocols.pop() if len(protocols) == 1 else None,
            all(server.target.named_resources for server in servers),
        )
        self._trims = any(profile.trims for profile in profiles)

    async def start(self) -> None:
        for server in self._servers:
            translation_of(server.profile.protocol)
        self._transport  # noqa: B018  (imports aiohttp now, so that no request waits for it)

    async def close(self) -> None:
        if "_transport" in vars(self):
            await self._transport.close()

    def health(self) -> list[tuple[str, bool, int]]:
        return [(member.server.label, member.healthy, member.busy) for member in self._pool.members]

    def generate(self, turn: Turn, ctx: Context) -> Events:
        def prepare(server: Server) -> _PreparedTurn:
            if window := server.target.context_window:
                refuse_overflow(turn, window)
            return translated(self._addressed(turn, server), server.profile)

        conversation = Affinity(turn, ctx.tenant) if self._pool.balances else None
        events = self._ask(prepare, _passed_on(turn, ctx), conversation, turn)
        return untrimmed(events, turn) if self._trims else events

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        def prepare(server: Server) -> tuple[Request, Reader[_Count]]:
            if server.profile.counts_with == "estimate":
                raise GatewayError("It has no counting endpoint.", status=404)
            translation: Counting = translation_of(server.profile.counts_with)
            request = translation.count_request(self._addressed(turn, server), server.profile)
            return request, _Plain(_decode_count)

        try:
            if turn.prompt is None:
                counted = await self._ask_once(prepare, _passed_on(turn, ctx))
                return TokenCount(counted.input_tokens, estimated=False)
        except GatewayError as error:
            # A Chat server counts in another protocol, which may refuse what its Chat would take.
            borrowed = self.abilities.protocol in ("chat", None) and error.status == 400
            if not (borrowed or error.status == 404 or error.code == MISADDRESSED):
                raise
        return TokenCount(estimate_prompt(turn), estimated=True)

    async def embed(self, task: EmbeddingTask, ctx: Context) -> Embeddings:
        translation: EmbeddingTranslation = translation_of("embeddings")

        def prepare(server: Server) -> tuple[Request, Reader[Embeddings]]:
            request = translation.request(self._addressed(task, server), server.profile)
            return request, _Plain(translation.read)

        embeddings = await self._ask_once(prepare, _passed_on(task, ctx))
        if len(embeddings.vectors) != len(task.inputs):
            message = f"The upstream gave {len(embeddings.vectors)} embeddings for {len(task.inputs)} inputs."
            raise upstream_fault(message)
        if task.dimensions and any(len(vector) != task.dimensions for vector in embeddings.vectors):
            message = f"The model '{task.model}' does not honour 'dimensions'. Remove it."
            raise GatewayError(message, code="unsupported_parameter", param="dimensions")
        if not embeddings.usage.input_tokens:
            embeddings.usage = estimate_embedding(task)
        return embeddings

    def draw(self, task: ImageTask, ctx: Context) -> AsyncGenerator[Drawing | Usage, None]:
        translation: ImageTranslation = translation_of("images")

        def prepare(server: Server) -> tuple[Request, Reader[Drawing | Usage]]:
            sent = self._addressed(task, server)
            return translation.request(sent, server.profile), translation.reader(sent, server.profile)

        return self._ask(prepare, _passed_on(task, ctx))

    async def model_names(self) -> list[str]:
        def prepare(server: Server) -> tuple[Request, Reader[_Listing]]:
            paged = server.profile.protocol == "messages"
            return Request("/models?limit=1000" if paged else "/models", b""), _Plain(_decode_listing)

        return [model.id for model in (await self._ask_once(prepare, {})).data or ()]

    @cached_property
    def _transport(self) -> "Transport":
        from gateway.backends.upstream.transport import Transport

        for server in self._servers:
            server.read_key()
        return Transport()

    def _addressed(self, work: W, server: Server) -> W:
        model = server.target.model or (work.model if self._name == "*" else self._name)
        return work if model == work.model else replace(work, model=model)

    async def _ask_once(self, prepare: Prepare[E], headers: dict[str, str]) -> E:
        [answer] = [answer async for answer in self._ask(prepare, headers)]
        return answer

    async def _ask(
        self,
        prepare: Prepare[E],
        headers: dict[str, str],
        conversation: Affinity | None = None,
        turn: Turn | None = None,
    ) -> AsyncGenerator[E, None]:
        """The answer to a `turn` always has usage."""
        said: list[Any] = []
        transport = self._transport
        member = self._pool.choose(conversation)
        assert member is not None
        attempts = None
        while True:
            server = member.server
            request, reader = prepare(server)
            events, answered = reader.events, False
            call = transport.call(server, reader)
            member.taken()
            try:
                await call.open(request, _headers(server, request, headers))
                del request  # a long prompt's bytes, which a stream would hold for minutes
                while True:
                    if events:
                        if not answered:
                            answered = True
                            member.answered()
                        if turn:
                            said += events
                        for event in events:
                            yield event
                        events.clear()
                    if call.over:
                        break
                    await call.read()
                if call.failure:
                    raise call.failure
                if turn and not _has_usage(said):
                    yield cast(E, estimate_answer(turn, said))
                return
            except GatewayError as caught:
                error = self._reassigned(caught, server)
                if error.status < 500 and error.status != 429:
                    member.answered()
                    raise error from None
                if error.code != MISADDRESSED:  # a server that lacks one endpoint still serves the others
                    log.warning("upstream %s: %r", server.label, error.message)
                    member.failed(error)
                attempts = attempts or Attempts(self._pool, conversation)
                if answered or not (retry := attempts.after(member, error)):
                    raise error from None
            finally:
                call.close()
                member.busy -= 1
            member, wait = retry
            await asyncio.sleep(wait)

    def _reassigned(self, error: GatewayError, server: Server) -> GatewayError:
        """A 404 is the client's only if the client named the model."""
        if error.status != 404:
            return error
        if (
            self._name == "*"
            and not server.target.model
            and "model" in f"{error.code} {error.message}".lower()
        ):
            return GatewayError(error.message, status=404, code="model_not_found", param="model")
        message = f"The upstream lacks this endpoint or model. Check its url, protocol and model. {error}"
        return GatewayError(message, status=502, code=MISADDRESSED)


def _has_usage(events: list[Event]) -> bool:
    return any(type(event) is Usage and event.total_tokens for event in reversed(events))


def _passed_on(work: Work, ctx: Context) -> dict[str, str]:
    given = ctx.headers
    headers = {name: given[name] for name in FORWARDED_HEADERS if name in given}
    if betas := work.other.get("anthropic-beta"):  # still there only if the upstream speaks Messages
        headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
    return {name: value for name, value in headers.items() if is_header_value(value)}


def _headers(server: Server, request: Request, passed_on: dict[str, str]) -> dict[str, str]:
    sources = (passed_on, request.headers or {}, server.headers)
    headers = sources[0] | sources[1] | sources[2]
    if "anthropic-beta" in headers:
        betas = [beta.strip() for source in sources for beta in source.get("anthropic-beta", "").split(",")]
        headers["anthropic-beta"] = ",".join(dict.fromkeys(filter(None, betas)))
    return headers


class _Plain(Reader[E]):
    """An answer that is never a stream."""

    def __init__(self, read: Callable[[bytes], E]) -> None:
        super().__init__()
        self._read = read

    def feed(self, data: bytes) -> None:
        raise upstream_fault("The upstream sent a stream instead of JSON.")

    def whole(self, body: bytes) -> None:
        self.events.append(self._read(body))
        self.finished = True


class _Count(msgspec.Struct):
    input_tokens: int


class _Model(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Model] | None  # null from an Ollama that has no models


_decode_count = msgspec.json.Decoder(_Count).decode
_decode_listing = msgspec.json.Decoder(_Listing).decode
