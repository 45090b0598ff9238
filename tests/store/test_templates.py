"""A response's template is stored without its usual values, and reads back byte for byte."""

import pytest
from msgspec.json import decode, encode

from gateway.models.responses import CreateResponse
from gateway.protocols.responses.request import response_template
from gateway.store import Store
from tests.store.support import record


def template_of(**fields):
    return response_template(decode(encode(fields), type=CreateResponse), "resp_1", "m", 1.5)


async def stored_and_read(template):
    store, made = Store("memory"), record()
    made.response_template = template
    await store.runs.save(made)
    [(column,)] = await store.database.rows("SELECT shell FROM gw_responses")
    read = await store.responses.get("t", made.id)
    await store.database.close()
    return column, read.response_template


async def test_defaults_take_no_room():
    column, _ = await stored_and_read(template_of())
    assert len(column) < 100


@pytest.mark.parametrize(
    "template",
    [
        template_of(),
        template_of(temperature=1.0, top_p=0.5, parallel_tool_calls=False, metadata={"a": "b"}),
        template_of(instructions="long " * 2000, conversation="conv_1"),
        template_of() | {"store": 1, "tool_choice": None},
        {"id": "resp_1", "store": True},
    ],
)
async def test_it_reads_back_as_it_was(template):
    _, read = await stored_and_read(template)
    assert encode(read) == encode(template)
