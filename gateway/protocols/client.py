"""The gateway as a model server's client: what each protocol's translation provides. No I/O.

| module in `gateway.protocols` | attributes |
|---|---|
| `chat.client`, `completions.client` | `request`, `reader` (see `Translation`) |
| `messages.client`, `responses.client` | `request`, `reader`, `count_request` (see `Counting`) |
| `embeddings.client` | `request`, `read` (see `EmbeddingTranslation`) |
| `images.client` | `request`, `reader` (see `ImageTranslation`) |
| `model_server.client` | `request`, `RelayReader` |

The verdict table has removed what the upstream lacks, so a translation forwards all that the work holds.
`work.model` is already the upstream's name for the model. Keys, and the caller's headers
(`anthropic-beta` among them), are the backend's business. A translation raises `GatewayError` for what it
cannot express. Its reader may let msgspec's errors pass: the backend reports an unreadable answer.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable
from typing import Any, Generic, Literal, Protocol, TypeVar

from msgspec import Struct, to_builtins

from gateway.core.backend import Drawing, Embeddings, Limits
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Usage
from gateway.core.paths import overlaid
from gateway.core.turn import EmbeddingTask, ImageTask, Turn, Work
from gateway.protocols.upstream_errors import upstream_error, upstream_fault
from gateway.protocols.wire import encode, without_nulls

__all__ = ["Dialect", "Reader", "Request", "make_request", "upstream_error"]

E = TypeVar("E")

END = b"[DONE]"
AGENT = "python"  # the protocol of a turn that an agent asks for. It can be given any item


class Dialect(Limits, frozen=True, kw_only=True):
    """A server's quirks. A profile sets them, and so may its user."""

    # Chat's name for the output cap.
    cap_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    # Messages requires a cap. This one is sent if the client gave none.
    default_cap: int = 8192
    # The fields of a Chat assistant message under which its reasoning is sent back.
    reasoning_fields: tuple[str, ...] = ("reasoning_content", "reasoning")
    # It knows the role `developer`. Otherwise that is sent as `system`.
    developer_role: bool = False
    # It takes system messages anywhere. Otherwise the leading ones are joined into one, and a later
    # one is sent where it stands as user text.
    late_system: bool = False
    # Its Chat takes any final assistant message for a prefill. One that is none gets a user turn after it.
    continues_last: bool = True
    # Its Chat has tools of type `custom`. Otherwise they are sent as functions of one string.
    custom_tools: bool = False
    # It takes `stream_options.include_usage`.
    stream_usage: bool = True
    # Its words for the efforts that it lacks: {"minimal": "low"}.
    efforts: dict[str, str] = {}
    # Its names for fields that it spells otherwise: {"seed": "random_seed"}.
    renames: dict[str, str] = {}
    # Whose signatures it makes and reads. With none, they are taken for those of its protocol's own vendor.
    vendor: str | None = None
    # Those of the signed fields of a Chat client's history that it is sent.
    signed_fields: tuple[str, ...] = ("extra_content", "reasoning_details")
    # It checks that what stands before a thinking block has not changed since the block was made.
    binds_thinking: bool = False
    # What a call's id must match. With a pattern, ids are also made unique.
    call_id_pattern: str | None = None
    # It refuses a call that has no result.
    needs_results: bool = False
    # Its Chat takes a user message straight after a tool's, and a message of white space only.
    user_after_tool: bool = True
    blank_text: bool = True
    # What its Chat demands of an assistant message with calls, and of the first of them, if they lack it.
    caller_defaults: dict[str, Any] = {}
    first_call_defaults: dict[str, Any] = {}
    # A tool's schema must be a plain `object` at the top; or `complete`, with `properties` and `items` too.
    tool_schemas: Literal["any", "object", "complete"] = "any"
    # Fields that `make_request` adds: always; to a prefill; when thinking is asked for, or disabled.
    body: dict[str, Any] = {}
    prefill_body: dict[str, Any] = {}
    thinking_body: dict[str, Any] = {}
    no_thinking_body: dict[str, Any] = {}


class Request(Struct):
    path: str  # below the base URL, which ends in the version: "/chat/completions"
    body: bytes | AsyncIterable[bytes]  # JSON, unless the headers say otherwise
    headers: dict[str, str] | None = None  # the protocol's own, such as `anthropic-version`
    at_root: bool = False  # the path is beside the version, not below it


def make_request(
    path: str, body: dict[str, Any], work: Work, dialect: Dialect, headers: dict[str, str] | None = None
) -> Request:
    """Add `work.other`, `work.extra` and the dialect's fields to `body`, and encode it.

    What `body` already has wins, and its nulls are left out. Its values may be structs.
    """
    body = without_nulls(body)
    for name, spelling in dialect.renames.items():
        if name in body:
            body[spelling] = body.pop(name)
    if work.other or work.extra:
        for name, value in (work.other | work.extra).items():
            if name != "anthropic-beta":
                first, *rest = name.split(".")
                for key in reversed(rest):
                    value = {key: value}
                if first not in body:
                    body[first] = value
                elif isinstance(value, dict) and isinstance(given := to_builtins(body[first]), dict):
                    body[first] = overlaid(value, given)
    if isinstance(work, Turn):
        if work.prefill:
            body = overlaid(dialect.prefill_body, body)
        if work.thinking:
            thinks = work.thinking != "disabled"
            body = overlaid(dialect.thinking_body if thinks else dialect.no_thinking_body, body)
        if dialect.body:
            body = overlaid(dialect.body, body)
    return Request(path, encode(body), headers)


def cannot_be_carried(what: object) -> GatewayError:
    """A kind of output that has a name is not the server's fault, so the request is not tried again."""
    if not (isinstance(what, str) and what):
        return upstream_fault("The model's answer has a part with no type.")
    message = f"The model's answer has '{what[:64]}', which the gateway cannot carry to this client."
    return GatewayError(message, code="unsupported_output")


class Reader(ABC, Generic[E]):
    """Reads one answer into `events`, which the backend takes and clears, also before an error is raised.

    The backend calls either `feed` for each SSE event or `whole` once, whichever the upstream sent, and
    then `end`. Either may raise `upstream_error(data)`. Until the first event the request can be retried
    and its failure is an HTTP error, so a chunk that says nothing should give none. `Usage` events add up.
    """

    def __init__(self) -> None:
        self.events: list[E] = []
        self.finished = False  # the answer is whole; the backend waits only briefly for usage
        self.withheld = 0  # grows with each piece of the answer that must wait before it is an event
        self.pings = 0  # with which a server says that it is still writing
        self.closed = False  # the stream's last event has come; the backend feeds no more

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """One SSE event's data, never empty. `[DONE]` is fed too. This runs for every token."""

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """A plain JSON answer. Sets `finished`."""

    def flush(self) -> None:
        """Add what was held back for the end of a finished answer, such as `Usage` and `Finish`."""

    def end(self) -> None:
        if not self.finished:
            message = "The upstream's answer ended before it was finished."
            raise upstream_fault(message)
        self.flush()


class ByteReader(Reader[E]):
    """For an answer of any media type. It gets JSON `whole`, and is fed any other's bytes as they come."""

    content_type = ""  # set before either


class Translation(Protocol):
    def request(self, turn: Turn, dialect: Dialect) -> Request:
        """For `turn.n` choices. `turn.stream` says whether to ask for a stream."""

    def reader(self, turn: Turn, dialect: Dialect) -> Reader[Event]: ...


class Counting(Protocol):
    def count_request(self, turn: Turn, dialect: Dialect) -> Request:
        """Its answer is `{"input_tokens": N}`, which the backend reads."""


class EmbeddingTranslation(Protocol):
    def request(self, task: EmbeddingTask, dialect: Dialect) -> Request: ...

    def read(self, body: bytes) -> Embeddings: ...


class ImageTranslation(Protocol):
    def request(self, task: ImageTask, dialect: Dialect) -> Request: ...

    def reader(self, task: ImageTask, dialect: Dialect) -> Reader[Drawing | Usage]: ...
