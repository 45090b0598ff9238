"""What a client asks for, whatever protocol it spoke."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.items import Item, Tool

MAX_CHOICES = 128  # of one request: its prompts times `n`


class ToolChoice(Struct, omit_defaults=True):
    """Whether the model may, must or must not call tools, and which."""

    mode: Literal["auto", "none", "required"]
    names: list[str] | None = None  # only these tools may be called
    named: bool = False  # the client named one tool, rather than listing the allowed ones
    servers: list[tuple[str, str | None]] = []  # what the name "mcp" stands for: a server, and its tool


class Format(Struct, omit_defaults=True):
    """The answer's text must be JSON: an object, or with `schema` a value that fits it."""

    schema: dict[str, Any] | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class Work(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    protocol: str = "python"  # responses, chat, completions, messages, tgi, embeddings, images, ...
    model: str = ""
    stream: bool = False
    # The protocol's own fields that the core has no word for, as plain JSON by dotted wire name
    # ("service_tier", "text.verbosity"). Each needs a verdict, like the fields that have a word.
    other: dict[str, Any] = {}
    extra: dict[str, Any] = {}  # fields that the protocol does not have ("min_tokens"), by path
    # Parts, items and tools of a type that the protocol lacks: the words that refuse each, by its path.
    unknown_types: dict[str, str] = {}
    spelled: dict[str, Any] = {}  # of the fields that have several wire names, the values by those used
    implied: tuple[str, ...] = ()  # settings that the protocol's own defaults gave. None is refused or named
    wire: Any = None  # the decoded request. Only `protocols/` reads it, and it is never stored

    def for_choice(self, index: int) -> Self:
        """As one of its choices is asked for."""
        return self


class Turn(Work, kw_only=True):
    """One request for one answer. None means that the client did not say.

    A model gets the whole conversation in `input`. An agent reads it through its context.
    """

    input: list[Item] = []
    instructions: str | None = None
    prefill: bool = False  # the last item is an assistant message to continue; it is not repeated

    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    format: Format | None = None

    n: int = 1  # a backend is asked once for each choice, unless it is an upstream that honours `n`
    choice: int = 0  # which of them this is
    max_output_tokens: int | None = None
    stop: list[str] = []
    logprobs: int | None = None  # wanted, with this many alternatives

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, float] | None = None

    reasoning_effort: str | None = None
    thinking: str | None = None  # Anthropic's mode: enabled, adaptive, between_tools, disabled
    thinking_budget: int | None = None
    hide_reasoning: bool = False

    metadata: dict[str, Any] = {}  # the client's labels, for an agent
    may_truncate: bool = False  # the client lets a model drop the start of a prompt that is too long
    prefers_stream: bool = False  # a plain answer, too, is best read from a model as it comes

    # Completions: raw text or token ids to continue. As text it is also `input`'s one user message.
    prompt: str | list[int] | None = None
    suffix: str | None = None
    echo: bool = False

    def for_choice(self, index: int) -> Self:
        if self.n == 1:
            return self
        # One seed for all would make the choices equal.
        return replace(self, n=1, choice=index, seed=None if self.seed is None else self.seed + index)


class EmbeddingTask(Work, kw_only=True):
    inputs: list[str | list[int]]
    dimensions: int | None = None
    messages: list[dict[str, Any]] | None = None  # a Chat conversation, whose text is the one input


class ImageTask(Work, kw_only=True):
    prompt: str
    n: int = 1
    size: str | None = None
    output_format: str | None = None
    partial_images: int = 0
    seed: int = 0  # the simulator's, which varies an edit by the pictures that it starts from


class Upload(Struct, eq=False):
    """A file that a client has sent. It can be read, more than once, until its request ends."""

    filename: str
    content_type: str
    size: int
    checksum: int
    chunks: Callable[[], AsyncIterator[bytes]]


class FormField(Struct):
    name: str  # as it was sent: "image[]"
    value: str | Upload

    @property
    def key(self) -> str:
        return self.name.partition("[")[0]


class RouteTask(Work, kw_only=True):
    """A request that is not translated, such as a rerank. A backend answers it in the route's own bytes."""

    path: str  # on a model server: "/v1/audio/speech"
    fields: dict[str, Any]  # those of the route's schema, less the model
    form: list[FormField] | None = None  # if it came as one
    inputs: list[str] = []  # the texts that a model reads

    @property
    def only_tokenizes(self) -> bool:
        return self.protocol in ("tokenize", "detokenize")
