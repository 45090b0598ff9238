import json

import pytest

from codegen.__main__ import main
from codegen.build import MODELS, ROOT
from tests.vendor import shared


def ours():
    return json.loads((ROOT / MODELS / "openapi.json").read_bytes())


def drift(capsys, path):
    status = main(["drift", str(path)])
    return status, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[:-1]]


@pytest.mark.parametrize("spec", ["openai", "anthropic", "openresponses"])
def test_no_vendor_request_has_anything_that_we_lack(spec, capsys):
    status, gaps = drift(capsys, shared(f"specs/{spec}.json"))
    assert (status, [gap for gap in gaps if gap.startswith("request")]) == (0, [])


def test_our_own_document_has_no_gaps(capsys):
    assert drift(capsys, ROOT / MODELS / "openapi.json") == (0, [])


def test_each_kind_of_gap_is_named(tmp_path, capsys):
    newer = ours()
    schemas = newer["components"]["schemas"]
    schemas["chat.CreateChatCompletion"]["properties"]["tempo"] = {"type": "string"}
    schemas["chat.Usage"]["properties"]["cost"] = {"type": "number"}
    schemas["chat.ImageUrl"]["properties"]["detail"]["enum"].append("ultra")
    schemas["messages.Tool"]["properties"]["colour"] = {"type": "string"}
    schemas["responses.Item"]["anyOf"].append({"properties": {"type": {"const": "song"}}})
    schemas["responses.StreamEvent"]["anyOf"].append({"properties": {"type": {"const": "response.hum"}}})
    newer["paths"]["/v1/songs"] = {"post": {}}
    newer["paths"]["/models"]["get"]["parameters"].append({"in": "query", "name": "owner"})
    (tmp_path / "newer.json").write_text(json.dumps(newer))
    status, gaps = drift(capsys, tmp_path / "newer.json")
    assert status == 1
    assert set(gaps) >= {
        "request field POST /chat/completions tempo",
        "request value POST /chat/completions messages[]<user>.content[]<image_url>.image_url.detail = ultra",
        "request field POST /messages tools[].colour",
        "request type POST /conversations items[]<song>",
        "request parameter GET /models owner",
        "request route POST /songs",
        "answer field POST /chat/completions <chat.completion>.usage.cost",
        "event type POST /responses <response.hum>",
    }


def test_events_that_no_route_links_are_compared(tmp_path, capsys):
    event = {"oneOf": [{"properties": {"type": {"const": "message_hum"}}}]}
    spec = {
        "paths": {"/v1/messages?beta=true": {"post": {}}},
        "components": {"schemas": {"NewStreamEvent": event}},
    }
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    assert drift(capsys, tmp_path / "spec.json") == (0, ["event type POST /messages <message_hum>"])


def test_yaml_as_people_save_it(tmp_path, capsys):
    lines = [
        "\ufeffpaths:",
        "  /embeddings:",
        "    post:",
        "      responses:",
        "        200: {content: {application/json: {schema: {properties: {cost: {type: number}}}}}}",
    ]
    (tmp_path / "spec.YML").write_bytes("\r\n".join(lines).encode())
    assert drift(capsys, tmp_path / "spec.YML") == (0, ["answer field POST /embeddings cost"])


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "cannot read"), ("{", "cannot read"), ("[]", "no paths")]
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "spec.json").write_text(content)
    with pytest.raises(SystemExit, match=cause):
        main(["drift", str(tmp_path / "spec.json")])
