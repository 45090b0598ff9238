import os
import signal
import time
from contextlib import suppress

import httpx
import pytest

from tests.metrics import total
from tests.support import eventually, iter_events

AGENT = """
import asyncio, os
from gateway import Gateway
app = Gateway()

@app.agent("pid")
async def pid(ctx):
    yield str(os.getpid())
    await asyncio.sleep(float(await ctx.input_text()))
"""


@pytest.fixture
def start(spawn, tmp_path):
    def start(*flags):
        (tmp_path / "agent.py").write_text(AGENT)
        server = spawn("agent.py", *flags)
        server.http.headers["connection"] = "close"  # so that any worker may answer
        return server

    return start


def ask(server):
    answer = server.post("/responses", model="pid", input="0", store=False).json()
    return answer["output"][0]["content"][0]["text"] if "output" in answer else None


def stream(server, seconds):
    return server.http.stream(
        "POST", "/responses", json={"model": "pid", "input": str(seconds), "stream": True}
    )


def first_delta(events):
    return next(event["delta"] for event in events if "delta" in event)


@pytest.mark.parametrize("name", ["hypercorn", pytest.param("uvicorn", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_metrics_stay_right(start, name):
    server = start("--workers", 2, "--server", name)
    pids = []

    def heard_from(count):
        pids.append(ask(server))
        return len(set(pids)) == count

    eventually(lambda: heard_from(2))
    with stream(server, 60) as open_stream:
        victim = int(first_delta(events := iter_events(open_stream)))
        assert total(server, "open_streams") == 1
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(httpx.TransportError):
            list(events)
    assert total(server, "runs_total") == len(pids)
    eventually(lambda: total(server, "open_streams") == 0)
    eventually(lambda: heard_from(3), 30)
    assert total(server, "runs_total") == len(pids)
    assert total(server, "open_streams") == total(server, "active_runs") == 0

    with stream(server, 0.5) as last:
        os.killpg(server.process.pid, signal.SIGINT)  # as a terminal does
        assert list(iter_events(last))[-1]["type"] == "response.completed"
    assert server.process.wait(10) == 0
    assert server.log.count("is listening") == 1 and "Traceback" not in server.log


@pytest.mark.slow
def test_a_second_signal_stops_the_workers_at_once(start):
    server = start("--workers", 2)
    with stream(server, 60) as open_stream:
        pid = int(first_delta(events := iter_events(open_stream)))
        for _ in range(2):
            server.process.terminate()
            time.sleep(0.3)
        assert server.process.wait(5) == 128 + signal.SIGTERM
        events.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.slow
def test_workers_leave_with_a_killed_supervisor(start):
    server = start("--workers", 2)
    server.process.kill()

    def is_refused():
        try:
            with suppress(httpx.ReadError, httpx.RemoteProtocolError):
                server.http.get("/health")
        except httpx.ConnectError:
            return True

    eventually(is_refused)


@pytest.mark.slow
def test_reload_survives_a_syntax_error(start, tmp_path):
    server = start("--reload")
    before = ask(server)
    (tmp_path / "agent.py").write_text("def broken(:\n")
    eventually(lambda: "Not reloaded" in server.log, 30)
    assert "gateway: agent.py:1: invalid syntax" in server.log
    assert ask(server) == before
    (tmp_path / "agent.py").write_text(AGENT.replace("str(os.getpid())", "'mended'"))
    eventually(lambda: "Reloaded" in server.log, 30)
    assert ask(server) == "mended"
    assert server.terminate() == 0
