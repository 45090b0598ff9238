"""What the runtime needs from whatever answers a turn."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.events import Events, Usage
from gateway.core.turn import EmbeddingTask, ImageTask, Turn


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


class Caller(Protocol):
    """Who asks."""

    @property
    def id(self) -> str:
        """The answer's id. In a batch, each choice has its own."""

    @property
    def tenant(self) -> str: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers by lower-case name, without its credentials."""

    async def seal(self, text: str) -> str:
        """A blob that only this tenant can hand back. The runtime opens it on the way in."""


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


class Backend(ABC):
    """Building one does no I/O."""

    abilities: Abilities
    resumable = False

    @abstractmethod
    def generate(self, turn: Turn, caller: Caller) -> Events:
        """Answer one choice. A model's error before its first event becomes an HTTP error."""

    @abstractmethod
    async def count(self, turn: Turn, caller: Caller) -> TokenCount:
        """The input tokens that `generate` would report for this turn."""

    async def embed(self, task: EmbeddingTask, caller: Caller) -> Embeddings:
        raise GatewayError(f"The model '{task.model}' does not make embeddings.", param="model")

    def draw(self, task: ImageTask, caller: Caller) -> AsyncGenerator[Drawing | Usage, None]:
        raise GatewayError(f"The model '{task.model}' does not make images.", param="model")

    async def model_names(self) -> list[str]:
        """What `/models` lists for a backend that answers under any name."""
        return []

    async def start(self) -> None:  # noqa: B027
        """Called as the gateway starts. Raise ValueError for a mistake that the operator must mend."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
