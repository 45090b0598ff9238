import json

import msgspec.inspect as types
import pytest

from gateway.fields import known_names, table
from gateway.fields.command import main
from gateway.models import chat, completions, embeddings, images, messages, responses, tgi

REQUESTS = [
    ("responses", responses.CreateResponse),
    ("responses", responses.CreateFrame),
    ("responses", responses.CountInputTokens),
    ("responses", responses.Compact),
    ("chat", chat.CreateChatCompletion),
    ("completions", completions.CreateCompletion),
    ("messages", messages.CreateMessage),
    ("messages", messages.CountTokens),
    ("tgi", tgi.Generate),
    ("embeddings", embeddings.CreateEmbedding),
    ("images", images.CreateImage),
]
# Each of these holds unrelated settings, so each member needs a row of its own.
GROUPS = {"text", "reasoning", "stream_options", "output_config", "thinking", "parameters"}


def wire_names(type, prefix=""):
    for member in type.types if isinstance(type, types.UnionType) else [type]:
        for field in getattr(member, "fields", ()):
            if not prefix and field.encode_name in GROUPS:
                yield from wire_names(field.type, f"{field.encode_name}.")
            else:
                yield prefix + field.encode_name


@pytest.mark.parametrize(("protocol", "struct"), REQUESTS)
def test_every_request_field_has_a_row(protocol, struct):
    rows = [row for rows in table.SECTIONS.values() for row in rows]
    covered = {spelling for row in rows for spelling in row.wire.get(protocol, ())}
    fields = set(wire_names(types.type_info(struct)))
    assert "model" in fields
    assert fields - covered == set(), "add a row for each to gateway/fields/table.py"


def test_the_command_prints_every_row(capsys):
    main(["--json"])
    rows = json.loads(capsys.readouterr().out)
    [stop] = [row for row in rows if row["name"] == "stop"]
    assert (stop["verdict"], stop["wire"]["messages"]) == ("enforced", ["stop_sequences"])
    main([])
    assert {row["name"] for row in rows} <= set(capsys.readouterr().out.split()) & known_names()
