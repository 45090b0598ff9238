"""What the runtime needs from whatever answers a turn."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Usage
from gateway.core.turn import EmbeddingTask, ImageTask, RouteTask, Turn, Work


class Limits(Struct, frozen=True, kw_only=True):
    """The values that a server refuses in fields that it otherwise honours."""

    max_stops: int = 256
    blank_stops: bool = True  # it takes a stop sequence of white space only
    least_cap: int = 0
    max_temperature: float = 2
    one_sampler: bool = False  # it takes `temperature` or `top_p`, not both
    # What it demands of the schema of a strict tool or format.
    strict_schemas: Literal["any", "anthropic", "openai"] = "any"
    # Its nearest to each mode of thinking that it lacks, or "" for none: {"enabled": "adaptive"}.
    thinking_modes: dict[str, str] = {}
    # If it refuses unknown fields in a message: those that it takes beside the protocol's own.
    message_fields: tuple[str, ...] | None = None


class Abilities(Struct, frozen=True):
    """What a backend does by itself. The verdict table enforces, ignores or refuses the rest.

    `honours` holds these names:
    - a field of `Turn`, `EmbeddingTask` or `ImageTask`: "temperature", "stop", "prefill", "prompt", ...
    - finer ones: "tool_choice.none", "tool_choice.required", "tool_choice.named", "tool_choice.allowed",
      "strict", "json_schema", "json_object", "grammar", "prompt_tokens" (token ids as a prompt)
    - kinds of input: "images", "files", "audio", "file_ids"
    - a key of `Work.other` or `Work.extra`: "service_tier", "min_tokens", ...
    """

    kind: Literal["agent", "upstream", "simulator"]
    honours: frozenset[str] = frozenset()
    protocol: str | None = None  # it takes this protocol's native items, markers and server tools
    named_resources: bool = False  # clients may name its files, stores, containers, prompts and MCP URLs
    extra_fields: frozenset[str] = frozenset()  # sent to it from any protocol that lacks them
    forwards: bool = False  # unknown fields of a client that speaks its protocol go to it as sent
    guarded: frozenset[str] = frozenset()  # but not these, which reach past a tenant
    enforces: bool = True  # its answers are checked against the request
    limits: Limits = Limits()


class TokenCount(Struct):
    tokens: int
    estimated: bool


class Embeddings(Struct):
    vectors: Sequence[Sequence[float]]
    usage: Usage


class Drawing(Struct):
    data: str  # base64
    format: str
    size: str | None = None
    partial_index: int | None = None  # set on a preview
    revised_prompt: str | None = None


class Payload(Struct):
    """The answer to a `RouteTask`, or its next piece. A piece of an event stream holds whole events."""

    content_type: str
    data: bytes
    is_whole: bool = False


class Load(Struct):
    """What a simulator is doing, and has done since it was last asked."""

    waiting: int  # answers before their first token
    running: int
    held_tokens: int  # of those answers and their prompts
    input_tokens: int
    output_tokens: int


class Plan(Struct):
    """A backend's acceptance of a piece of work."""

    work: Any  # as the innermost backend is given it
    answer: Callable[[Any, Context], AsyncGenerator[Any, None]]  # call it with `work`, once for each choice
    verdicts: dict[str, str] = {}  # by wire name


class Planner(Protocol):
    """A backend, or a wrapper around one."""

    @property
    def abilities(self) -> Abilities: ...

    async def plan(self, work: Any, ctx: Context) -> Plan:
        """Refuse what cannot be done, before the first byte and before anything has acted."""

    async def count(self, turn: Turn, ctx: Context) -> TokenCount: ...


class Backend(ABC):
    """Building one does no I/O."""

    abilities: Abilities
    resumable = False
    reads_history = False  # through its context. Else a turn's input is the whole conversation
    has_side_effects = False  # so its failure is part of its answer, and no SDK may retry it

    def enforced(
        self, enforcer: Callable[[Planner], Planner], find_model: Callable[[str], "Backend"]
    ) -> Planner:
        """Itself behind the verdicts. One that routes between unlike servers puts an enforcer around each."""
        return enforcer(self)

    async def plan(self, work: Work, ctx: Context) -> Plan:
        if isinstance(work, Turn):
            return Plan(work, self.generate)
        if isinstance(work, RouteTask):
            raise GatewayError(f"The model '{work.model[:256]}' does not answer {work.path}.", param="model")
        return Plan(work, self.draw if isinstance(work, ImageTask) else self._embedding_events)

    @abstractmethod
    def generate(self, turn: Turn, ctx: Context) -> Events:
        """Answer one choice. A model's error before its first event becomes an HTTP error."""

    @abstractmethod
    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        """The input tokens that `generate` would report for this turn."""

    async def embed(self, task: EmbeddingTask, ctx: Context) -> Embeddings:
        raise GatewayError(f"The model '{task.model}' does not make embeddings.", param="model")

    def draw(self, task: ImageTask, ctx: Context) -> AsyncGenerator[Drawing | Usage, None]:
        raise GatewayError(f"The model '{task.model}' does not make images.", param="model")

    def health(self) -> list[tuple[str, bool, int]]:
        """For each of its servers: a label, whether it is in use, and its requests in flight."""
        return []

    def take_load(self) -> Load | None:
        """For the metrics of a simulator."""
        return None

    async def model_names(self) -> list[str]:
        """What `/models` lists for a backend that answers under any name."""
        return []

    async def start(self) -> None:  # noqa: B027
        """Called as the gateway starts. Raise ValueError for a mistake that the operator must mend."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""

    async def _embedding_events(
        self, task: EmbeddingTask, ctx: Context
    ) -> AsyncGenerator[Embeddings | Usage, None]:
        embeddings = await self.embed(task, ctx)
        yield embeddings
        yield embeddings.usage


class Wrapper:
    """Adds behaviour to a backend. A subclass overrides `plan`, and may wrap the inner plan's `answer`."""

    def __init__(self, inner: Planner) -> None:
        self.inner = inner
        self.abilities = inner.abilities

    async def plan(self, work: Any, ctx: Context) -> Plan:
        return await self.inner.plan(work, ctx)

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        return await self.inner.count(turn, ctx)
