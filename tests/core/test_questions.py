"""A client can put any item in a conversation under a question's id."""

import pytest

from tests.agents import make_app

ID = "ask_" + "0" * 33
DEEP = '{"schema":{"a":' + "[" * 100_000


@pytest.mark.parametrize(
    "item",
    [
        {"type": "function_call", "call_id": ID, "name": "request_input", "arguments": DEEP},
        {"type": "mcp_approval_request", "id": f"mcpr_{ID}"},
        {"type": "mcp_approval_request", "id": f"mcpr_{ID}", "name": [], "arguments": 1, "server_label": 2},
        {"type": "mcp_approval_response"},
    ],
    ids=["deep arguments", "no fields", "wrong types", "no approval"],
)
def test_malformed_question_is_refused_or_leaves_its_chat_readable(serve, item):
    server = serve(make_app())
    id = server.post("/conversations").json()["id"]
    assert server.post(f"/conversations/{id}/items", items=[item]).status_code in (200, 400)
    assert server.http.get(f"/ai-sdk/echo/{id}/messages").status_code == 200
