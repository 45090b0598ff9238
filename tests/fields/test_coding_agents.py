"""What Codex and Claude Code really send is never refused by an agent or a plain Chat server."""

import json

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.support import Server, iter_events
from tests.vendor import SHARED

PATHS = sorted([*SHARED.glob("clients/codex-*.json"), *SHARED.glob("clients/claudecode-*.json")])
RECORDS = {path.stem: json.loads(path.read_text()) for path in PATHS}
STATELESS = [name for name, r in RECORDS.items() if r["method"] != "WS" and not r.get("needs_state")]


@pytest.fixture(scope="module")
def server():
    behind, app = Gateway(store="memory", drain=0), Gateway(store="memory", drain=0)
    behind.simulator("*", fast=True)

    @app.agent("agent", honours=["compaction"])
    async def agent(ctx):
        wanted = ctx.request.format
        async for part in ctx.generate("upstream", "hi", format=wanted):
            yield part

    with running(behind) as url:
        app.upstream("upstream", url=f"{url}/v1")
        with running(app) as url, (server := Server(url)).http:
            yield server


@pytest.mark.parametrize("model", ["agent", "upstream"])
@pytest.mark.parametrize("name", STATELESS)
def test_it_is_answered(server, name, model):
    record = RECORDS[name]
    response = server.post(record["path"], record["headers"], **record["body"] | {"model": model})
    assert response.status_code == 200, response.text
    if record["body"].get("stream"):
        *_, last = iter_events(response)
        assert last["type"] in ("response.completed", "message_stop"), last
