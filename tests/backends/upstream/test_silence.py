"""What counts as an upstream's sign of life."""

import pytest

from tests.backends.upstream.scripted import DONE, anthropic_saying, call, chunk, frame, stream
from tests.tokens.test_estimate import SAMPLES

PING = frame({"type": "ping"})
*ANTHROPIC_START, _, _, _ = anthropic_saying().steps
EMPTY = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ""}}


def last_event(app, serve, url, idle_timeout=1, first_token_timeout=60, **options):
    app.upstream(
        "m", url, idle_timeout=idle_timeout, first_token_timeout=first_token_timeout, retries=0, **options
    )
    tools = [{"type": "custom", "name": "patch"}] if not options else []
    return serve(app).events("/responses", model="m", input="x", tools=tools)[-1]


@pytest.mark.parametrize(
    ("profile", "start", "filler"),
    [
        ("generic", [chunk(content="a")], chunk(content="")),
        ("generic", [chunk(content="a")], chunk(tool_calls=[call("", index=0)])),
        ("anthropic", ANTHROPIC_START, frame(EMPTY)),
        ("anthropic", ANTHROPIC_START, PING),
    ],
)
def test_endless_empty_deltas_time_out(app, serve, scripted, profile, start, filler):
    upstream = scripted(stream(*start, *[filler, 0.05] * 200))
    last = last_event(app, serve, upstream.url, idle_timeout=0.1, first_token_timeout=1.5, profile=profile)
    assert "was silent" in last["response"]["error"]["message"]


@pytest.mark.slow
def test_a_call_that_is_held_until_its_end_is_not_silence(app, serve, scripted):
    pieces = [chunk(tool_calls=[call("x", index=0)]), 0.08] * 15
    start, end = call('{"input":"', "patch", id="c", index=0), call('"}', index=0)
    upstream = scripted(
        stream(chunk(tool_calls=[start]), *pieces, chunk("tool_calls", tool_calls=[end]), DONE)
    )
    assert last_event(app, serve, upstream.url)["response"]["output"][0]["input"] == "x" * 15


@pytest.mark.slow
def test_pings_bridge_a_pause_that_is_longer_than_the_idle_timeout(app, serve, scripted):
    upstream = scripted(stream(*ANTHROPIC_START, *[PING, 0.1] * 12, *anthropic_saying().steps[-3:]))
    assert last_event(app, serve, upstream.url, profile="anthropic")["type"] == "response.completed"


@pytest.mark.parametrize(("times", "status"), [(55, 200), (90, 400)])
def test_the_context_window_refuses_only_what_is_over_it(gateway, upstream, times, status):
    text, tokens = SAMPLES["Russian"]["text"], SAMPLES["Russian"]["n"]
    assert (tokens * times > 4096) == (status == 400)
    assert gateway.post("/responses", model="small", input=text * times).status_code == status
