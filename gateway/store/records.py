"""A stored response, and its row."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from gateway.core.errors import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.ids import response_of
from gateway.core.items import Item
from gateway.core.outcome import Answer, Outcome, Status
from gateway.core.run_request import User
from gateway.core.turn import Turn
from gateway.store import chunks, templates
from gateway.store.checkpoints import OUTPUT
from gateway.store.chunking import (
    Chunk,
    StoredInput,
    StoredTemplate,
    join_input,
    join_template,
    split_input,
    split_template,
)
from gateway.store.database import Database, Row, StoreUnavailable, Transaction, storable, to_json

log = logging.getLogger("gateway.store")

decode_items = msgspec.json.Decoder(list[Item]).decode


class Failure(Struct, omit_defaults=True):
    message: str
    code: str | None = None
    status: int = 500

    @classmethod
    def of(cls, error: GatewayError) -> "Failure":
        """Checked again, since an agent may have changed the error after it made it."""
        try:
            checked = GatewayError(error.message, code=error.code, status=error.status)
        except (TypeError, ValueError):
            checked = GatewayError(error.message, status=500)
        return cls(checked.message, checked.code, checked.status)


class Result(Struct, omit_defaults=True):
    finish: Finish = field(default_factory=Finish)
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    ended_at: float | None = None
    first_event_ms: float | None = None
    verdicts: dict[str, str] = {}
    has_acted: bool = False  # a step ran, which may have had a side effect
    is_deleted_with_conversation: bool = False


class Record(Struct, kw_only=True):
    tenant: str
    id: str
    status: Status
    background: bool = False
    replayable: bool = False
    created_at: float
    expires_at: float | None = None
    previous_id: str | None = None
    conversation_id: str | None = None
    conversation_position: int | None = None  # how much of the conversation came before it
    result: Result = field(default_factory=Result)
    response_template: dict[str, Any]  # the wire object without its outcome
    output: list[Item] = []
    input: list[Item] = []  # its own only. Not loaded unless asked for

    @property
    def is_transient(self) -> bool:
        """It is there only so that an unstored run has a lease, and goes when that run ends."""
        return self.created_at == 0

    @property
    def outcome(self) -> Outcome:
        result, error = self.result, None
        if failure := result.failure:
            error = GatewayError(failure.message, code=failure.code, status=failure.status)
        answer = Answer(self.output, result.finish, result.usage)
        return Outcome(self.status, [answer], result.usage, error, result.ended_at)

    def ended(self, outcome: Outcome) -> "Record":
        [answer], error = outcome.answers, outcome.error
        result = msgspec.structs.replace(
            self.result,
            finish=answer.finish,
            usage=outcome.usage,
            failure=Failure.of(error) if error else None,
            ended_at=outcome.ended_at,
        )
        return msgspec.structs.replace(self, status=outcome.status, output=answer.items, result=result)


class GivenAnswer(Struct, omit_defaults=True):
    value: Any
    question_id: str
    fingerprint: str = ""  # of the call that it approves, so that it approves no other
    reason: str | None = None


class SavedRequest(Struct, omit_defaults=True):
    """What another replica needs, beside the record, to call the agent again."""

    turn: Turn
    headers: dict[str, str]
    user: User | None = None
    pause_id: str | None = None  # that it answers
    answers: dict[str, GivenAnswer] = {}  # by step


class ReplayPoint(Struct, omit_defaults=True):
    """Where a replay starts, and how far its output has been sent."""

    epoch: int = 0  # how many checkpoints the agent has asked for
    state: dict[str, Any] = {}  # at the last of those
    conversation: dict[str, Any] | None = None  # its state then
    marker: str | None = None  # the step at which output was last committed
    steps: int = 0  # whose usage has been counted


class SavedCheckpoint(Struct, omit_defaults=True):
    usage: Usage = field(default_factory=Usage)
    size: int = 0  # of the output, as its limit counts it
    held: list[Item] = []  # output that an enforcer had not let through
    point: ReplayPoint | None = None
    epoch_start: int = 0  # the items that came before the agent's last checkpoint
    state: dict[str, Any] = {}  # formats 1 and 2 have this in place of `point`


class EncodedRequest(Struct):
    """A record's part that the client sent. It is encoded before the run, so nothing can change it."""

    response_template: str
    input: str
    item_ids: list[str | None]  # of the input that is in no chunk
    chunks: list[Chunk]

    @classmethod
    def of(cls, record: Record) -> "EncodedRequest":
        template, template_chunks = split_template(templates.shortened(record.response_template))
        input, input_chunks, rest = split_input(record.id, record.input)
        return cls(template, input, [item.id for item in rest], template_chunks + input_chunks)


_PLAIN_COLUMNS = (
    "tenant, id, status, background, replayable, created_at, expires_at, previous_id, conversation_id,"
    " conversation_position"
)
SELECT = f"SELECT {_PLAIN_COLUMNS}, result, shell, {OUTPUT}, input FROM gw_responses r"
SELECT_WITHOUT_INPUT = SELECT.replace(", input ", ", '[]' ")
EXISTS = "SELECT 1 FROM gw_responses WHERE tenant = $1 AND id = $2"
INSERT = (
    f"INSERT INTO gw_responses ({_PLAIN_COLUMNS}, result, shell, output, input, chunk_bytes)"
    " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)"
)

# Not strict: formats 1 and 2 stored an error's status as the agent gave it, such as "404".
decode_result = msgspec.json.Decoder(Result, strict=False).decode
_decode_template = msgspec.json.Decoder(StoredTemplate).decode
_decode_input = msgspec.json.Decoder(StoredInput).decode
UNREADABLE = "This response is damaged in the store, and cannot be read. It can be deleted."


def to_row(record: Record, request: EncodedRequest) -> Row:
    *plain, result, _, output, _ = msgspec.structs.astuple(record)
    chunk_bytes = sum([len(chunk.data) for chunk in request.chunks])
    return (*plain, to_json(result), request.response_template, to_json(output), request.input, chunk_bytes)


async def load(database: Database, rows: Sequence[Row]) -> list[Record]:
    """From rows of `SELECT`, with their chunks. One that was deleted meanwhile is left out."""
    return [record for row in rows if (record := await _load_one(database, row))]


async def _load_one(database: Database, row: Row) -> Record | None:
    """A row that cannot be read gives a failed response, so that it spoils no list and can be deleted."""
    *plain, result, template, output, input = row
    record = Record(**dict(zip(Record.__struct_fields__, plain, strict=False)), response_template={})
    try:
        template, input = _decode_template(template), _decode_input(input)
        if (data := await chunks.read(database, record.tenant, [template, input])) is None:
            if not await database.rows(EXISTS, record.tenant, record.id):
                return None
            raise ValueError("a chunk of its request is missing")
        record.response_template = templates.restored(join_template(template, data))
        record.result = decode_result(result)
        record.output, record.input = decode_items(output), join_input(input, data)
        record.outcome  # noqa: B018  (it checks the error's status)
    except StoreUnavailable:
        raise
    except (ValueError, GatewayError) as error:
        log.error("%s cannot be read: %s", record.id, error)
        record.response_template = {"id": record.id} | record.response_template
        record.status, record.result = "failed", Result(failure=Failure(UNREADABLE))
    return record


async def index_items(tx: Transaction, record: Record, item_ids: Iterable[str | None]) -> None:
    """Note the items whose ids do not lead to this response by themselves."""
    if ids := [id for id in item_ids if id and response_of(id) != record.id]:
        await tx.many(
            "INSERT INTO gw_item_owners (tenant, response_id, id) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            [(record.tenant, record.id, id) for id in ids if storable(id)],
        )
