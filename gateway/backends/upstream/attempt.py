"""One try of a piece of work on one member of a pool, after the verdicts for that member."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from gateway.backends.upstream.caps import cap_name, with_lower_cap
from gateway.backends.upstream.consumption import Consumption, has_usage
from gateway.backends.upstream.for_server import translated, translated_choices, translation_of
from gateway.backends.upstream.headers import Header, clients_headers, name_upstream
from gateway.backends.upstream.pool import Member
from gateway.backends.upstream.profiles import Profile
from gateway.backends.upstream.send import PlainReader, send
from gateway.backends.upstream.server import Server
from gateway.backends.upstream.shared_call import Reads, SharedCall
from gateway.backends.upstream.trimming import refuse_overflow, untrimmed
from gateway.core.backend import Drawing, Embeddings, Payload
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Usage
from gateway.core.prices import REPORTED_UNITS
from gateway.core.turn import EmbeddingTask, ImageTask, RouteTask, Turn, Work
from gateway.fields.estimates import estimate_answer, estimate_input
from gateway.protocols.client import EmbeddingTranslation, ImageTranslation, Reader, Request
from gateway.protocols.overflows import CapTooLarge
from gateway.protocols.upstream_errors import upstream_fault
from gateway.runtime.registry import ANY

if TYPE_CHECKING:
    from gateway.backends.upstream.transport import Transport

W = TypeVar("W", bound=Work)


def addressed(work: W, server: Server) -> W:
    model = server.target.model
    if not model and work.model == ANY:  # the client named none, and gets the server's default
        return replace(work, model="")
    return replace(work, model=model) if model and model != work.model else work


class ServerAttempt:
    """All choices of a request share it. An enforcer may call it again, for a better answer."""

    def __init__(
        self, transport: "Transport", member: Member, server: Server, work: Work, may_share: bool
    ) -> None:
        """With `may_share`, the server is asked once for all the choices of `work`."""
        self._shared_turn = work if may_share and isinstance(work, Turn) and work.n > 1 else None
        self.shared = SharedCall(self._shared_turn.n) if self._shared_turn else None
        self.consumption = Consumption()
        self.errors: list[GatewayError] = []  # the server's, as against an enforcer's
        self.refusals: list[GatewayError] = []  # of work that the server's protocol cannot express
        self._transport = transport
        self._member = member
        self._server = server
        self._model = server.target.model or work.model
        self._returned: list[Header] = []
        self._lowered: list[Header] = []

    def answer(self, work: Work, ctx: Context) -> AsyncGenerator[Any, None]:
        if isinstance(work, Turn):
            events = self._generate(work, ctx)
            return untrimmed(events, work) if self._server.profile.trims else events
        if isinstance(work, ImageTask):
            return self._draw(work, ctx)
        if isinstance(work, RouteTask):
            return self._relay(work, ctx)
        assert isinstance(work, EmbeddingTask)
        return self._embed(work, ctx)

    def describe(self, ctx: Context) -> None:
        info = ctx.answer_info
        info.model, info.price = self._model, self._server.price
        name_upstream(info, self._server.label, self._lowered + self._returned)

    async def _generate(self, turn: Turn, ctx: Context) -> Events:
        """It always has usage."""
        if window := self._server.target.context_window:
            refuse_overflow(turn, window)
        if self.shared and self.shared.has_answer_for(turn.choice):
            has_answered = False
            async with aclosing(self.shared.reads_of(turn.choice, self._all_choices(ctx))) as shares:
                async for events in shares:
                    has_answered = True
                    for event in events:
                        yield event
            if has_answered:
                return
        with self.consumption.call(turn) as heard:
            async with aclosing(self._reads(turn, ctx, translated)) as reads:
                async for events in reads:
                    heard += events
                    for event in events:
                        yield event
        if not has_usage(heard):
            heard.append(estimate_answer(turn, heard))
            yield heard[-1]

    async def _all_choices(self, ctx: Context) -> Reads:
        turn = self._shared_turn
        assert turn
        with self.consumption.call(turn) as heard:
            async with aclosing(self._reads(turn, ctx, translated_choices)) as reads:
                async for pairs in reads:
                    heard += [event for _, event in pairs]
                    yield pairs
        if not has_usage(heard):
            heard.append(estimate_answer(turn, heard))
            yield [(0, heard[-1])]

    async def _embed(self, task: EmbeddingTask, ctx: Context) -> AsyncGenerator[Embeddings | Usage, None]:
        translation: EmbeddingTranslation = translation_of("embeddings")

        def translate(sent: EmbeddingTask, profile: Profile) -> tuple[Request, Reader[Embeddings]]:
            return translation.request(sent, profile), PlainReader(translation.read)

        [embeddings] = [each async for read in self._reads(task, ctx, translate) for each in read]
        if len(embeddings.vectors) != len(task.inputs):
            message = f"The upstream gave {len(embeddings.vectors)} embeddings for {len(task.inputs)} inputs."
            raise upstream_fault(message)
        if task.dimensions and any(len(vector) != task.dimensions for vector in embeddings.vectors):
            message = f"The model '{task.model}' does not honour 'dimensions'. Remove it."
            raise GatewayError(message, code="unsupported_parameter", param="dimensions")
        if not embeddings.usage.input_tokens:
            embeddings.usage = estimate_input(task)
        yield embeddings
        yield embeddings.usage

    async def _draw(self, task: ImageTask, ctx: Context) -> AsyncGenerator[Drawing | Usage, None]:
        translation: ImageTranslation = translation_of("images")

        def translate(sent: ImageTask, profile: Profile) -> tuple[Request, Reader[Drawing | Usage]]:
            return translation.request(sent, profile), translation.reader(sent, profile)

        async with aclosing(self._reads(task, ctx, translate)) as reads:
            async for events in reads:
                for event in events:
                    yield event

    async def _relay(self, task: RouteTask, ctx: Context) -> AsyncGenerator[Payload | Usage, None]:
        from gateway.protocols.model_server import client

        asked = ctx.request.model  # not the task's, which may be a fallback's
        reader = client.RelayReader(None if self._model == asked else asked)
        async with aclosing(self._reads(task, ctx, lambda sent, _: (client.request(sent), reader))) as reads:
            async for payloads in reads:
                for payload in payloads:
                    yield payload
        usage = Usage() if task.only_tokenizes else reader.usage or estimate_input(task)
        yield usage + Usage(native={REPORTED_UNITS: reader.units})

    async def _reads(
        self, work: Any, ctx: Context, translate: Callable[[Any, Profile], tuple[Request, Reader[Any]]]
    ) -> AsyncGenerator[list[Any], None]:
        """The events of each read. A turn is sent again while a lower output cap may make it fit."""
        work, headers = addressed(work, self._server), clients_headers(work, ctx)
        profile, has_begun = self._server.profile, False
        while True:
            self._returned = []
            self.describe(ctx)
            try:
                sending = send(
                    self._transport, self._member, *translate(work, profile), headers, self._keep_headers
                )
            except GatewayError as refusal:
                self.refusals.append(refusal)
                raise
            try:
                async with aclosing(sending):
                    async for events in sending:
                        if not has_begun:
                            has_begun = True
                            if self._returned or ctx.answer_info.upstream != self._server.label:
                                self.describe(ctx)
                        yield events
                return
            except GatewayError as error:
                may_lower = isinstance(work, Turn) and not has_begun
                if not (
                    may_lower and isinstance(error, CapTooLarge) and (work := with_lower_cap(work, error))
                ):
                    self.errors.append(error)
                    self._lowered = []
                    raise
            lowered = f"{cap_name(work)}={work.max_output_tokens}"
            self._lowered = [(b"x-gateway-lowered", lowered.encode())]

    def _keep_headers(self, headers: list[Header]) -> None:
        self._returned = headers
