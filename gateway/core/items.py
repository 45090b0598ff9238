"""What a conversation is made of. The store keeps these as JSON: a changed name needs a migration."""

from base64 import b64encode
from typing import Any, Literal

from msgspec import Struct, json

from gateway.core.files import media_type_of, read_data_url

# What the core has no word for, by protocol: {"messages": {"cache_control": {...}}}. Whoever writes
# that protocol puts the fields back, so nothing is lost between a client and an upstream that share it.
Native = dict[str, dict[str, Any]]

# Under this key of `native`, the request's unknown fields that were found in an item, part or tool:
# {path in the request: [path within the carrier, value]}. Only a verdict moves one to a protocol's key.
UNKNOWN = "unknown"

Role = Literal["system", "developer", "user", "assistant"]
ItemStatus = Literal["in_progress", "completed", "incomplete"]

# custom: free text instead of JSON arguments. search: the client's own search for more tools.
CallKind = Literal["function", "custom", "search"]


def merged(old: Native | None, new: Native | None) -> Native | None:
    if not (old and new):
        return old or new
    return old | {protocol: old.get(protocol, {}) | fields for protocol, fields in new.items()}


# These form trees, so the cycle collector need not track them.
class Carrier(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    native: Native | None = None

    def native_to(self, protocol: str) -> dict[str, Any]:
        return self.native.get(protocol, {}) if self.native else {}


class Tool(Carrier):
    """A tool on offer. One of kind `server` is run by a vendor, and `native` is its whole definition."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    kind: CallKind | Literal["server"] = "function"
    namespace: str | None = None
    namespace_description: str | None = None
    deferred: bool = False
    grammar: dict[str, Any] | None = None  # a custom tool's {"syntax", "definition"}


class Logprob(Struct, omit_defaults=True):
    """A token's log probability, with its likeliest alternatives in `top`."""

    token: str
    logprob: float | None  # None only for the first echoed token of a prompt
    bytes: list[int] | None = None
    top: list["Logprob"] = []


class Citation(Carrier):
    """A source for a span of text; by default, for all the text since the last citation."""

    url: str | None = None  # None: a vendor's own kind of citation, whole in `native`
    title: str = ""
    start: int | None = None
    end: int | None = None
    file_id: str | None = None  # a stored file, in place of a URL. `title` is its name
    media_type: str | None = None  # of that file


class Text(Carrier, tag="text"):
    """A message's text. An agent can yield a plain `str` instead."""

    text: str
    logprobs: list[Logprob] | None = None
    citations: list[Citation] | None = None


class Refusal(Carrier, tag="refusal"):
    """What a model says in place of an answer that it will not give."""

    text: str


class Image(Carrier, tag="image"):
    """An image in a message."""

    url: str | None = None  # inline bytes are a data: URL
    file_id: str | None = None
    detail: str | None = None


class File(Carrier, tag="file"):
    """A file in a message. One that an agent yields is stored, and the client gets a link to it."""

    url: str | None = None  # inline bytes are a data: URL
    file_id: str | None = None
    name: str | None = None

    @classmethod
    def from_bytes(cls, content: bytes, name: str, media_type: str | None = None) -> "File":
        """Without `media_type`, the content or the name decides it."""
        media_type = media_type or media_type_of(content, name, None)
        return cls(f"data:{media_type};base64,{b64encode(content).decode()}", name=name)

    def read(self) -> bytes:
        """Its content. Raises ValueError if it has only an address or an id."""
        if not (self.url and self.url[:5].lower() == "data:"):
            raise ValueError("this file has only an address or an id, and no content")
        return read_data_url(self.url)[0]


class Audio(Carrier, tag="audio"):
    """A recording in a message. `data` is base64, and `format` is such as `wav`."""

    data: str
    format: str


class OpaquePart(Carrier, tag="opaque"):
    """Content that only one protocol knows: `native` holds all of it. `text` is a reading for others."""

    text: str | None = None


Part = Text | Refusal | Image | File | Audio | OpaquePart


def text_of(parts: list[Part]) -> str:
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0].text
    return "\n".join([p.text for p in parts if isinstance(p, (Text, Refusal, OpaquePart)) and p.text])


class BaseItem(Carrier, kw_only=True):
    id: str | None = None
    status: ItemStatus = "completed"


class Message(BaseItem, tag="message"):
    """One message of the conversation. To yield one starts a new message."""

    role: Role
    content: list[Part] = []

    @property
    def text(self) -> str:
        return text_of(self.content)


# Marks a signature that stands for Anthropic's `redacted_thinking`, so that it survives any protocol.
REDACTED = "redacted:"


class Reasoning(BaseItem, tag="reasoning"):
    """What a model thinks before it answers."""

    text: str = ""
    signature: str | None = None  # Anthropic's signature, OpenAI's encrypted_content, or our own seal


class Invocation(BaseItem):
    name: str
    arguments: Any = ""  # always text once built: anything else is encoded as JSON
    call_id: str = ""  # made on the way out, if empty

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, str):
            self.arguments = json.encode(self.arguments).decode()


class ToolCall(Invocation, tag="tool_call"):
    """A call for the client to run."""

    kind: CallKind = "function"
    namespace: str | None = None


class ToolRun(Invocation, tag="tool_run", kw_only=True):
    """A call that an agent or the gateway has run itself, with its result."""

    output: str = ""
    is_error: bool = False
    server: str = "agent"


class ToolResult(BaseItem, tag="tool_result"):
    """What the client got from running a `ToolCall`."""

    call_id: str
    content: list[Part] = []
    is_error: bool = False
    kind: CallKind = "function"
    tools: list[Tool] = []  # what a search found

    @property
    def text(self) -> str:
        return text_of(self.content)


class ToolOffer(BaseItem, tag="tool_offer"):
    """Tools that arrive in the conversation instead of in the request's settings."""

    tools: list[Tool] = []


class Picture(BaseItem, tag="picture"):
    """A generated image. Give it bytes; it holds them as base64."""

    data: Any
    format: str = "png"

    def __post_init__(self) -> None:
        if not isinstance(self.data, str):
            self.data = json.encode(self.data)[1:-1].decode()


class Compaction(BaseItem, tag="compaction"):
    """A sealed summary of earlier turns. A backend gets our own ones opened, as a message."""

    sealed: str


class Opaque(BaseItem, tag="opaque"):
    """An item that only one protocol knows, such as a vendor's own tool call: `native` holds all of it."""


class ItemReference(BaseItem, tag="reference"):
    """Stands for the stored item with this id. No backend sees one."""


Item = (
    Message
    | Reasoning
    | ToolCall
    | ToolRun
    | ToolResult
    | ToolOffer
    | Picture
    | Compaction
    | Opaque
    | ItemReference
)

_PREFIXES: dict[type, str] = {
    Message: "msg",
    Reasoning: "rs",
    ToolCall: "fc",
    ToolRun: "mcp",
    ToolResult: "fco",
    Picture: "ig",
    Compaction: "cmp",
}


def id_prefix(item: Item) -> str:
    return _PREFIXES.get(type(item), "item")


def user_message(text: str) -> Message:
    return Message("user", [Text(text)])
