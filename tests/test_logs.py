import json
import logging
import re

import pytest

from gateway import Gateway
from tests.support import eventually

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
HOSTILE = 'x\n2030-01-01T00:00:00.000Z INFO forged\r\x1b[2J\x9b\u2028\u202e" status=200'

AGENT = """
import logging, warnings
from gateway import Gateway
app = Gateway(store="memory", api_key="sk-secret")

@app.agent("*")
async def fails(ctx):
    warnings.warn("careful")
    raise RuntimeError(await ctx.input_text())
"""


def log_of(spawn, tmp_path, *flags, agent=AGENT):
    (tmp_path / "agent.py").write_text(agent)
    server = spawn("agent.py", *flags, key="sk-secret")
    server.post(
        "/v1/responses", {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}, model=HOSTILE, input=HOSTILE
    )
    server.http.get("/responses/resp_1?api_key=sk-secret", headers={"x-request-id": 'mine"=1'})
    eventually(lambda: "mine" in server.log)  # without waiting for the exit
    assert server.terminate() == 0
    assert "sk-secret" not in server.log
    assert not re.search("[\r\x1b\x9b\u2028\u202e]", server.log_path.read_bytes().decode())
    return server.log.split("\n")[:-1]


def test_text_lines_cannot_be_forged(spawn, tmp_path):
    lines = log_of(spawn, tmp_path)
    assert not [line for line in lines if line.startswith("2030")]
    assert "    RuntimeError: x" in lines
    [post] = [line for line in lines if " INFO POST /responses " in line]
    assert f" model={json.dumps(HOSTILE)} response_id=resp_" in post
    assert post.endswith(f" trace_id={TRACE} request_id={TRACE}")
    assert re.fullmatch(
        r"[\d-]+T[\d:]+\.\d{3}Z INFO GET /responses/{id} 404 [\d.]+ms"
        r' tenant=default key_id=config_\w{12} request_id="mine\\"=1"',
        lines[-1],
    )


@pytest.mark.parametrize("own_logging", ["", "logging.basicConfig(level='INFO')"])
def test_every_line_is_json_on_request(spawn, tmp_path, own_logging):
    entries = [
        json.loads(s) for s in log_of(spawn, tmp_path, "--log-format", "json", agent=AGENT + own_logging)
    ]
    assert all({"time", "level", "logger", "message"} <= set(entry) for entry in entries)
    _, post, get = (entry for entry in entries if entry["logger"] == "gateway.access")
    assert (post["model"], post["trace_id"], post["request_id"]) == (HOSTILE, TRACE, TRACE)
    assert (get["route"], get["status"], get["request_id"]) == ("/responses/{id}", 404, 'mine"=1')
    assert [entry for entry in entries if HOSTILE in entry.get("exception", "")]
    assert [entry for entry in entries if "careful" in entry["message"]]


def test_an_embedded_gateway_leaves_logging_to_its_host(app, serve, caplog, capfd):
    handlers = list(logging.root.handlers)
    server = serve(app)
    server.http.get("/health")
    server.http.get("/health")  # by now, the first has ended
    assert logging.root.handlers == handlers and not logging.getLogger("gateway").handlers
    assert not caplog.records and not capfd.readouterr().err
    with caplog.at_level(logging.INFO, "gateway.access"):
        id = server.http.get("/readiness").headers["x-request-id"]
        [record] = eventually(lambda: [r for r in caplog.records if r.fields["request_id"] == id])
    assert record.getMessage().startswith("GET /readiness 200 ")


def test_the_line_can_be_off(serve, caplog):
    server = serve(Gateway(store="memory", no_access_log=True))
    with caplog.at_level(logging.INFO, "gateway.access"):
        server.http.get("/health")
        server.http.get("/health")
    assert not caplog.records


def test_a_request_for_no_route_is_logged_with_its_path(spawn):
    server = spawn("--store", "memory")
    server.http.get("/v1/respones")
    eventually(lambda: "path=/v1/respones" in server.log)


TALKATIVE = """
import logging
from gateway import Gateway
app, log = Gateway(store="memory"), logging.getLogger("shop")

def in_thread():
    log.info("paying")

@app.agent("shop")
async def shop(ctx):
    log.info("looking", extra={"order": 'a "b"', "level": "mine"})
    log.debug("hidden")
    await ctx.step("pay", in_thread)
    return "done"
"""


@pytest.mark.parametrize("format", ["text", "json"])
def test_an_agents_lines_carry_the_responses_id(spawn, tmp_path, format):
    (tmp_path / "agent.py").write_text(TALKATIVE)
    server = spawn("agent.py", "--log-format", format)
    id = server.post("/responses", model="shop", input="hi").json()["id"]
    assert "hidden" not in server.log
    if format == "text":
        assert f'INFO looking level=mine order="a \\"b\\"" response_id={id}\n' in server.log
        assert f"INFO paying response_id={id}\n" in server.log
    else:
        lines = [line for line in map(json.loads, server.log.splitlines()) if line["logger"] == "shop"]
        assert [(line["level"], line.get("order"), line["response_id"]) for line in lines] == [
            ("INFO", 'a "b"', id),
            ("INFO", None, id),
        ]
