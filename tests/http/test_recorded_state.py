"""Real clients' recorded requests that need an earlier answer, with real ids in place of theirs."""

import json
import re

import pytest

from gateway import Gateway, Reasoning, ToolCall
from tests.http.websocket import Socket, open_socket
from tests.support import iter_events
from tests.vendor import SHARED, validate, validate_event

RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(SHARED.glob("clients/*.json"))}
STATEFUL = [
    name
    for name, r in RECORDS.items()
    if (r["method"] == "WS" or r.get("needs_state")) and re.match("/v1/(responses|conversations)", r["path"])
]


@pytest.mark.skipif(not STATEFUL, reason="needs ../shared/clients")
def test_each_gets_a_valid_answer(serve, store_url):
    app = Gateway(store=store_url, drain=0)
    app.simulator("*", ttft_ms=0, itl_ms=0)

    @app.agent("earlier")
    async def earlier(ctx):
        return [Reasoning("hm"), "Looking.", ToolCall("get_weather", {}, await ctx.input_text())]

    server = serve(app)
    for name in STATEFUL:
        record = with_real_ids(server, RECORDS[name])
        if record["method"] == "WS":
            with open_socket(server) as connection:
                connection.send(json.dumps(record["body"]))
                events = Socket(connection).until()
        else:
            answer = server.http.request(
                record["method"], record["path"], headers=record["headers"], json=record["body"]
            )
            assert answer.status_code == 200, (name, answer.text)
            if not (events := list(iter_events(answer))):
                if "output" in answer.json():
                    validate("openai", "Response", answer.json())
                continue
        assert events[-1]["type"] == "response.completed", (name, events[-1])
        for event in events:
            validate_event("openai", "ResponseStreamEvent", event)
            if name.startswith(("openai", "agents")):
                validate_event("openresponses", "*StreamingEvent", event)


def with_real_ids(server, record):
    text = json.dumps(record)
    call_id = re.search(r"call_0\d+|$", text)[0] or "call_1"
    response = server.events("/responses", model="earlier", input=call_id, background=True)[-1]["response"]
    conversation = server.post("/conversations", items=response["output"]).json()
    reasoning, message, call = [item["id"] for item in response["output"]]
    ids = {"resp": response["id"], "conv": conversation["id"], "rs": reasoning, "msg": message, "fc": call}
    return json.loads(re.sub(r"\b(resp|conv|rs|msg|fc)_0{20}\d+", lambda found: ids[found[1]], text))
