"""Messages that are malformed, or are for something that the server does not have."""

import subprocess
import sys

from gateway import Gateway
from tests.mcp_server.support import ACCEPT, CURRENT, OLDER, Client, check

META = {"io.modelcontextprotocol/protocolVersion": CURRENT, "io.modelcontextprotocol/clientCapabilities": {}}


def refusal(response):
    check(CURRENT, "JSONRPCErrorResponse", body := response.json())
    return response.status_code, body["error"]["code"], body.get("id")


def test_a_body_that_is_no_message_gets_json_rpcs_error(server):
    for body, code, id in [
        (b"", -32700, None),
        (b'{"id": 1', -32700, None),
        (b'{"a": "\xff"}', -32700, None),
        (b'{"a": "\\ud800"}', -32700, None),
        (b"[" * 5000, -32700, None),
        (b'[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]', -32600, None),
        (b'{"id": 1, "method": "ping"}', -32600, 1),
        (b'{"jsonrpc": "2.0", "id": "a"}', -32600, "a"),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": true, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": 0, "method": "ping", "params": []}', -32600, 0),
        (b'{"jsonrpc": "2.0", "id": "\\u0000/x", "result": {}}', -32600, None),
    ]:
        assert refusal(server.http.post("/mcp", content=body)) == (400, code, id), body
    with_bom = b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": 0, "method": "ping"}'
    assert server.http.post("/mcp", content=with_bom).json() == {"jsonrpc": "2.0", "id": 0, "result": {}}


def test_bad_parameters_are_named(server, version):
    client = Client(server, version)
    for method, params, name in [
        ("tools/call", {}, "name"),
        ("tools/call", {"name": "echo", "arguments": "hi"}, "arguments"),
        ("tools/call", {"name": "echo", "_meta": {"progressToken": 1.5}}, "progressToken"),
        ("tools/call", {"name": "echo", "inputResponses": {"a": {"action": "maybe"}}}, "action"),
        ("tools/list", {"cursor": "next"}, "cursor"),
    ]:
        error = client.send(method, **params)["error"]
        assert error["code"] == -32602 and name in error["message"]
    assert client.send("resources/list")["error"]["code"] == -32601
    assert client.response.status_code == (404 if version == CURRENT else 200)


def test_the_headers_of_the_current_revision_must_agree_with_the_body(server):
    good = ACCEPT | {"mcp-protocol-version": CURRENT, "mcp-method": "tools/call", "mcp-name": "echo"}

    def send(headers, meta=META):
        body = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "echo", "_meta": meta}}
        return server.http.post("/mcp", json=body, headers={k: v for k, v in (good | headers).items() if v})

    assert send({"mcp-name": "=?base64?ZWNobw==?="}).json()["result"]["resultType"] == "complete"
    for name, wrong in (
        ("mcp-protocol-version", OLDER),
        ("mcp-method", "ping"),
        ("mcp-name", "=?base64?!?="),
    ):
        assert refusal(send({name: wrong})) == refusal(send({name: None})) == (400, -32020, 7)
    assert refusal(send({}, {})) == (400, -32602, 7)
    unknown = send({"mcp-protocol-version": "2099-01-01"}, {})
    assert refusal(unknown) == (400, -32022, 7)
    assert unknown.json()["error"]["data"] == {"supported": [CURRENT], "requested": "2099-01-01"}
    assert Client(server, CURRENT).send("server/discover")["result"]["supportedVersions"] == [CURRENT]


def test_the_gateways_own_refusals_keep_their_status(serve, server):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert refusal(server.http.post("/mcp", json=ping, headers={"origin": "https://example.com"}))[0] == 403
    for method in ("GET", "DELETE"):
        response = server.http.request(method, "/mcp")
        assert (refusal(response)[0], response.headers["allow"]) == (405, "POST")
    locked = serve(Gateway(store="memory", drain=0, api_key=["key"], max_body_bytes=2000))
    assert refusal(locked.http.post("/mcp", json=ping))[0] == 401
    assert refusal(locked.with_key("key").http.post("/mcp", json=ping | {"a": "x" * 2000}))[0] == 413


def test_nothing_of_it_is_loaded_before_its_first_request():
    code = "import sys, gateway.http.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"gateway.models.mcp", "gateway.http.mcp.server"} & set(loaded)
