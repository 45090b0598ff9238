"""A stored response, and its row."""

from typing import Any

import msgspec
from msgspec import Struct, field

from gateway.core.errors import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.ids import response_of
from gateway.core.items import Item
from gateway.core.outcome import Answer, Outcome, Status
from gateway.store.database import Row, Transaction, storable, to_json
from gateway.store.kept import OUTPUT

decode_items = msgspec.json.Decoder(list[Item]).decode


class Failure(Struct, omit_defaults=True):
    message: str
    code: str | None = None
    status: int = 500


class Result(Struct, omit_defaults=True):
    finish: Finish = field(default_factory=Finish)
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    ended_at: float | None = None
    first_event_ms: float | None = None
    verdicts: dict[str, str] = {}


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
    shell: dict[str, Any]  # the wire object without its outcome. The store does not look inside
    output: list[Item] = []
    input: list[Item] = []  # its own only. Not loaded unless asked for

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
            failure=Failure(error.message, error.code, error.status) if error else None,
            ended_at=outcome.ended_at,
        )
        return msgspec.structs.replace(self, status=outcome.status, output=answer.items, result=result)


COLUMNS = ", ".join(Record.__struct_fields__)
SELECT = f"SELECT {COLUMNS.replace('output', OUTPUT)} FROM gw_responses r"
SELECT_WITHOUT_INPUT = SELECT.replace(", input ", ", '[]' ")
INSERT = (
    f"INSERT INTO gw_responses ({COLUMNS})"
    f" VALUES ({', '.join(f'${n + 1}' for n in range(len(Record.__struct_fields__)))})"
)


def to_row(record: Record) -> Row:
    *plain, result, shell, output, input = msgspec.structs.astuple(record)
    return (*plain, to_json(result), to_json(shell), to_json(output), to_json(input))


def from_row(row: Row) -> Record:
    *plain, result, shell, output, input = row
    return Record(
        **dict(zip(Record.__struct_fields__, plain, strict=False)),
        result=msgspec.json.decode(result, type=Result),
        shell=msgspec.json.decode(shell),
        output=decode_items(output),
        input=decode_items(input),
    )


async def index_items(tx: Transaction, record: Record, items: list[Item]) -> None:
    """Note the items whose ids do not lead to this response by themselves."""
    if ids := [item.id for item in items if item.id and response_of(item.id) != record.id]:
        await tx.many(
            "INSERT INTO gw_item_owners VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            [(record.tenant, record.id, id) for id in ids if storable(id)],
        )
