"""The card, and how requests are read: versions, spellings, parts, metadata and bad input."""

import json
import subprocess
import sys

import pytest

from gateway import Gateway
from tests.a2a.agents import declare
from tests.a2a.support import VERSION, Agent, check, folded, message, state, text_of

CARD = "/.well-known/agent-card.json"


def seen(mirror, sent, **params):
    """What the agent was given."""
    return json.loads(text_of(mirror.call("SendMessage", message=sent, **params)["task"]))


def test_each_agent_has_a_card_that_can_be_cached(server):
    answer = server.http.get(f"/a2a/echo{CARD}")
    card = check("AgentCard", answer.json())
    assert (card["name"], card["description"], card["skills"][0]["id"]) == ("echo", "Says it back.", "echo")
    assert card["supportedInterfaces"] == [
        {"url": f"{server.url}/a2a/echo", "protocolBinding": binding, "protocolVersion": "1.0"}
        for binding in ("JSONRPC", "HTTP+JSON")
    ]
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": False}
    assert "securitySchemes" not in card and "max-age" in answer.headers["cache-control"]
    cached = {"if-none-match": answer.headers["etag"]}
    assert server.http.get(f"/a2a/echo{CARD}", headers=cached).status_code == 304
    assert server.http.get(f"/a2a/team/mirror{CARD}", headers=cached).json()["name"] == "team/mirror"


def test_a_card_needs_the_key_and_names_the_public_url(serve):
    app = Gateway(store="memory", drain=0, api_key=["secret"], public_url="https://example.com/ai/")
    server = serve(declare(app))
    card = check("AgentCard", server.with_key("secret").http.get(f"/a2a/echo{CARD}").json())
    assert card["supportedInterfaces"][0]["url"] == "https://example.com/ai/a2a/echo"
    assert card["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    rest, rpc = server.http.get(f"/a2a/echo{CARD}"), server.http.post("/a2a/echo", json={})
    assert (rest.status_code, rest.json()["error"]["status"]) == (401, "UNAUTHENTICATED")
    assert (rpc.status_code, rpc.json()["error"]["code"]) == (401, -32000)


@pytest.mark.parametrize(
    "path", [f"/a2a/nobody{CARD}", f"/a2a/simulator{CARD}", f"/a2a/hidden{CARD}", "/a2a/echo/nothing"]
)
def test_what_is_no_agent_or_route_is_not_found(server, path):
    answer = server.http.get(path)
    assert (answer.status_code, answer.json()["error"]["status"]) == (404, "NOT_FOUND")


@pytest.mark.parametrize("version", [None, "", "0.3", "1.1", "2.0"])
def test_another_version_is_refused(agent, version):
    headers = {} if version is None else {"a2a-version": version}
    reason, text = agent("echo", headers=headers).refusal("SendMessage", message=message("hi"))
    assert reason == "VERSION_NOT_SUPPORTED" and "A2A-Version: 1.0" in text


def test_a_client_of_the_older_version_hears_of_the_version_and_not_of_its_method(server):
    assert Agent(server, "echo", headers={}).refusal("message/send")[0] == "VERSION_NOT_SUPPORTED"
    assert "VERSION_NOT_SUPPORTED" in server.http.post("/a2a/echo/v1/message:send", json={}).text


def test_rest_takes_the_version_in_the_query_both_media_types_and_a_subscription_by_post(server):
    id = Agent(server, "asker", headers={"a2a-version": "1.0.1"}).send({"data": {"it": {}}})["id"]
    for accept in ("application/json", "application/a2a+json"):
        answer = server.http.get(f"/a2a/asker/tasks/{id}?A2A-Version=1.0", headers={"accept": accept})
        assert (answer.headers["content-type"], answer.json()["id"]) == (accept, id)
        assert "x-gateway-ignored" not in answer.headers
    assert id in server.http.post(f"/a2a/asker/tasks/{id}:subscribe", headers=VERSION).text
    assert state(server.http.post(f"/a2a/asker/tasks/{id}:cancel", headers=VERSION).json()) == "CANCELED"


@pytest.mark.parametrize(
    ("body", "code", "id"),
    [
        (b"{", -32700, None),
        (b"", -32700, None),
        (b"[" * 5000, -32700, None),
        (b'[{"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}]', -32600, None),
        (b'{"jsonrpc": "2.0", "method": "ListTasks"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ListTasks"}', -32600, None),
        (b'{"jsonrpc": "1.0", "id": "a", "method": "ListTasks"}', -32600, "a"),
        (b'{"jsonrpc": "2.0", "id": 0}', -32600, 0),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "Dance"}', -32601, 1),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": []}', -32602, 1),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask"}', -32602, 1),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_jsonrpc_envelope_gets_its_code(server, body, code, id):
    answer = server.http.post("/a2a/echo/", content=body, headers=VERSION)
    assert (answer.status_code, answer.json()["error"]["code"], answer.json()["id"]) == (200, code, id)


@pytest.mark.parametrize("body", [b"{", b"[]", b"", b"\xff", b'{"metadata": %b}' % (b"[" * 200 + b"]" * 200)])
def test_a_bad_rest_body_is_an_invalid_argument(server, body):
    answer = server.http.post("/a2a/echo/message:send", content=body, headers=VERSION)
    assert (answer.status_code, answer.json()["error"]["status"]) == (400, "INVALID_ARGUMENT")


def test_bad_parameters_are_refused_by_name_and_leave_no_task(agent):
    performer = agent("performer")
    before = performer.call("ListTasks", pageSize=1)["totalSize"]
    for operation, params, name in [
        ("SendMessage", {}, "'message'"),
        ("SendMessage", {"message": message()}, "message.parts"),
        ("SendMessage", {"message": message("a", messageId="")}, "message.messageId"),
        ("SendMessage", {"message": message("a", role="ROLE_AGENT")}, "ROLE_USER"),
        ("SendMessage", {"message": message("a", role="user")}, "message.role"),
        ("SendMessage", {"message": message("a", role=9)}, "message.role"),
        ("SendMessage", {"message": message("a", contextId="a b")}, "message.contextId"),
        ("SendMessage", {"message": message("a", {})}, "message.parts[1]"),
        ("SendMessage", {"message": message({"text": "a", "url": "b"})}, "message.parts[0]"),
        ("SendMessage", {"message": message({"text": 1})}, "message.parts[0].text"),
        ("SendMessage", {"message": message({"url": ""})}, "message.parts[0].url"),
        ("SendStreamingMessage", {"message": message({"raw": "é*"})}, "message.parts[0].raw"),
        ("GetTask", {"id": "x", "historyLength": -1}, "historyLength"),
        ("ListTasks", {"pageSize": 0}, "pageSize"),
        ("ListTasks", {"pageSize": 101}, "pageSize"),
        ("ListTasks", {"pageSize": "few"}, "pageSize"),
        ("ListTasks", {"pageToken": "x"}, "pageToken"),
        ("ListTasks", {"status": "done"}, "status"),
        ("ListTasks", {"contextId": "\0"}, "contextId"),
        ("ListTasks", {"includeArtifacts": "maybe"}, "includeArtifacts"),
        ("ListTasks", {"statusTimestampAfter": "2027-01-01"}, "statusTimestampAfter"),
    ]:
        reason, text = performer.refusal(operation, **params)
        assert reason == "INVALID_PARAMS" and name in text, text
    odd = message({"raw": "AA==", "mediaType": "a,b"})
    assert performer.refusal("SendMessage", message=odd)[0] == "CONTENT_TYPE_NOT_SUPPORTED"
    assert performer.call("ListTasks", pageSize=1)["totalSize"] == before


def test_every_spelling_of_protojson_is_read(agent):
    parts = [{"raw": "-_8", "media_type": "image/png", "text": None, "data": None}]
    sent = {"message_id": agent("echo").binding, "role": 1, "parts": parts, "task_id": "", "context_id": ""}
    mirror = agent("team/mirror")
    task = mirror.call("SendMessage", message=sent, configuration={"history_length": "0"})["task"]
    assert json.loads(text_of(task))["parts"] == [{"type": "image", "url": "data:image/png;base64,+/8="}]
    assert "history" not in task and not mirror.ignored
    assert mirror.call("ListTasks", context_id=task["contextId"], status=3)["totalSize"] == 1


def test_each_kind_of_part_reaches_the_agent(server):
    sent = message(
        "hi",
        {"data": {"count": 2.0, "none": None}},
        {"data": None},
        {"raw": "UERG", "filename": "a.pdf"},
        {"raw": "V0FW", "mediaType": "audio/wav"},
        {"url": "https://example.com/a.png?size=2"},
        {"url": "http://[", "mediaType": "Text/CSV; charset=utf-8"},
    )
    assert seen(Agent(server, "team/mirror"), sent)["parts"] == [
        {"type": "text", "text": "hi"},
        {"type": "text", "text": '{"count":2,"none":null}'},
        {"type": "text", "text": "null"},
        {"type": "file", "url": "data:application/pdf;base64,UERG", "name": "a.pdf"},
        {"type": "audio", "data": "V0FW", "format": "wav"},
        {"type": "image", "url": "https://example.com/a.png?size=2"},
        {"type": "file", "url": "http://["},
    ]


def test_a_file_that_one_agent_made_can_be_downloaded_and_sent_to_another(agent, server):
    _, artifact = folded(agent("performer").stream("here file"))["artifacts"]
    [part] = artifact["parts"]
    assert (artifact["name"], part["filename"], part["mediaType"]) == ("table.csv", "table.csv", "text/csv")
    assert server.http.get(part["url"]).content == b"a,b"
    mirror = agent("team/mirror")
    assert seen(mirror, message(part))["parts"][0]["url"] == "data:text/csv;base64,YSxi"
    unknown = message({"url": f"{server.url}/v1/files/file-0/content"})
    reason, text = mirror.refusal("SendMessage", message=unknown)
    assert reason == "INVALID_PARAMS" and "file-0" in text


def test_each_field_reaches_the_agent_or_is_named_as_ignored(agent):
    mirror = agent("team/mirror", headers=VERSION | {"a2a-extensions": "urn:a"})
    part = {"text": "hi", "mediaType": "text/markdown", "metadata": {"lang": "en"}, "kind": "text"}
    own = {"referenceTaskIds": ["t"], "extensions": ["urn:b"], "contextId": f"fields-{mirror.binding}"}
    sent = message(part, metadata={"b": 2, "both": "message"}, **own)
    configuration = {"acceptedOutputModes": ["text/plain"], "blocking": True}
    given = {"a": 1, "both": "request", "a2a": "forged"}
    metadata = seen(mirror, sent, metadata=given, configuration=configuration, tenant="other")["metadata"]
    assert metadata["a2a"].pop("taskId").startswith("task_")
    assert metadata == {
        "a": 1,
        "b": 2,
        "both": "message",
        "a2a": own
        | {
            "messageId": sent["messageId"],
            "acceptedOutputModes": ["text/plain"],
            "parts": [{"mediaType": "text/markdown", "metadata": {"lang": "en"}}],
        },
    }
    assert mirror.ignored == {
        *("tenant", "configuration.blocking", "message.parts[0].kind"),
        *("metadata.both", "metadata.a2a", "A2A-Extensions"),
    }


def test_the_routes_load_no_models():
    code = "import sys, gateway.http.routes; print('gateway.models.a2a' in sys.modules, 'a2a' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]
