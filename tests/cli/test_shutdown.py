"""What clients and balancers see of a SIGTERM, and that the process then ends."""

import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from shutil import which

import httpx
import pytest

from tests.agents import make_app, texts
from tests.background import AGENTS, STEPS, ended, in_third_step
from tests.marks import slow
from tests.support import ROOT, Server, eventually, free_port, iter_events

STUBBORN = """
import asyncio, contextlib, time
from gateway import Gateway
app = Gateway()

@app.agent("in-thread")
async def in_thread(ctx):
    yield "a"
    await asyncio.to_thread(time.sleep, 600)

@app.agent("swallower")
async def swallower(ctx):
    yield "a"
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)
"""

EMBEDDING = """
from fastapi import FastAPI
from tests.agents import make_app
gateway = make_app(store="sqlite:///gateway.db", drain=20, lease=600)

@gateway.agent("patient")
async def patient(ctx):
    yield "waiting, "
    await ctx.shutdown.wait()
    yield "told"

app = FastAPI(lifespan=gateway.lifespan)
app.mount("/ai", gateway)
"""


def status(url):
    """Of a GET on a new connection, or None if the port is closed."""
    with suppress(httpx.ConnectError):
        return httpx.get(url, verify=False, trust_env=False).status_code


def streaming(server, model, **more):
    body = {"model": model, "input": "x", "stream": True, **more}
    return server.http.stream("POST", "/responses", json=body)


@contextmanager
def embedding(tmp_path, monkeypatch, command):
    """An app that mounts a gateway, under a server that is not ours."""
    (tmp_path / "main.py").write_text(EMBEDDING)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}/ai")
    with subprocess.Popen([sys.executable, "-m", *command.format(port).split()], cwd=tmp_path) as process:
        try:
            eventually(lambda: status(f"{server.url}/health"), 30)
            yield server, process
        finally:
            process.kill()


def until_text(response):
    events = iter_events(response)
    next(event for event in events if "delta" in event)
    return events


@pytest.mark.parametrize("flags", ["--server=hypercorn", slow("--server=uvicorn"), slow("--workers=2")])
@pytest.mark.slow
def test_a_draining_replica_hands_over_and_serves_until_its_port_closes(spawn, serve, tmp_path, flags):
    server = spawn(AGENTS, flags, "--drain-delay", 2.5, "--lease", 600)
    other = serve(make_app(store=f"sqlite:///{tmp_path}/gateway.db", lease=1))
    id, _ = in_third_step(server)
    with streaming(server, "held") as long:
        events, began = until_text(long), time.monotonic()
        server.process.terminate()
        eventually(lambda: all(status(f"{server.url}/readiness") == 503 for _ in range(3)))
        answer = server.post("/responses", model="echo", input="x")
        assert (answer.status_code, answer.headers["connection"]) == (200, "close")
        assert status(f"{server.url}/health") == 200
        eventually(lambda: status(f"{server.url}/health") is None)
        assert time.monotonic() - began > 2.5
        (tmp_path / "go").touch()
        assert list(events)[-1]["type"] == "response.completed"
    assert texts(ended(other, id)) == STEPS  # long before its lease would have run out
    assert server.process.wait(20) == 0


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--server=hypercorn", "--server=uvicorn --workers=2"])
def test_the_process_exits_despite_a_thread_and_a_swallowed_cancellation(spawn, tmp_path, flags):
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    server = spawn("stubborn.py", "--drain", 0.2, *flags.split())
    with streaming(server, "in-thread") as one, streaming(server, "swallower") as two:
        streams = until_text(one), until_text(two)
        assert server.terminate() == 0
        assert [list(events)[-1]["type"] for events in streams] == ["response.failed"] * 2
    assert "Traceback" not in server.log, server.log


@pytest.mark.parametrize(
    "command", ["uvicorn main:app --port {}", slow("hypercorn main:app -w0 -b 127.0.0.1:{}")]
)
def test_sigterm_to_an_embedding_app_hands_over_while_a_client_follows(serve, tmp_path, monkeypatch, command):
    with embedding(tmp_path, monkeypatch, command) as (server, process):
        other = serve(make_app(store=f"sqlite:///{tmp_path}/gateway.db", lease=1))
        with (
            streaming(server, "patient") as told,
            streaming(server, "steps", background=True) as run,
        ):
            waiting, followed = until_text(told), iter_events(run)
            id = next(followed)["response"]["id"]
            process.terminate()
            assert texts(list(waiting)[-1]["response"]) == ["waiting, told"]
            assert texts(list(followed)[-1]["response"]) == STEPS
        process.wait(15)
        assert 'gateway_recoveries_total{outcome="resumed"} 1' in other.http.get("/metrics").text
        assert ended(other, id)["status"] == "completed"


@pytest.mark.slow
def test_an_idle_embedding_app_refuses_nothing_before_its_server_stops(tmp_path, monkeypatch):
    with embedding(tmp_path, monkeypatch, "uvicorn main:app --port {}") as (server, process):
        assert server.post("/responses", model="echo", input="x").status_code == 200
        time.sleep(0.3)
        process.terminate()
        with pytest.raises(httpx.TransportError):
            while True:
                time.sleep(0.01)
                assert server.post("/responses", model="echo", input="x").status_code == 200


@contextmanager
def nginx(folder, ports):
    """The documented configuration, in front of these ports. Gives a function that picks a URL."""
    front, site = free_port(), (ROOT / "examples/nginx.conf").read_text()
    site = "".join(line for line in site.splitlines(keepends=True) if ":8083" not in line)
    for documented, port in zip((8080, 8081, 8082), (front, *ports), strict=True):
        site = site.replace(f"127.0.0.1:{documented}", f"127.0.0.1:{port}")
    paths = "".join(f"{kind}_temp_path t;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
    )
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]) as process:
        try:
            eventually(lambda: status(f"http://127.0.0.1:{front}/health"))
            yield lambda: f"http://127.0.0.1:{front}"
        finally:
            process.kill()


@contextmanager
def poller(folder, ports):
    """A balancer that learns of a replica's state only from `/readiness`, and tries nothing twice."""
    urls, turns, done = [f"http://127.0.0.1:{port}" for port in ports], count(), threading.Event()
    ready = []

    def poll():
        ready[:] = [url for url in urls if status(f"{url}/readiness") == 200]

    def keep_polling():
        while not done.wait(0.5):
            with suppress(httpx.TransportError):
                poll()

    poll()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_polling)
        try:
            yield lambda: (now := list(ready))[next(turns) % len(now)]
        finally:
            done.set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("balancer", "flags"),
    [
        (nginx, "--server=hypercorn"),
        (nginx, "--server=uvicorn"),
        (nginx, "--workers=2"),
        (poller, "--drain=4"),  # the port stays open for half of it
    ],
)
def test_a_rolling_restart_fails_no_request_of_clients_that_do_not_retry(spawn, tmp_path, balancer, flags):
    if balancer is nginx and not which("nginx"):
        pytest.skip("nginx is not installed")
    ports, done, answers = [free_port(), free_port()], threading.Event(), []
    replicas = [spawn(AGENTS, "--port", port, flags) for port in ports]

    def ask(pick, body):
        with httpx.Client(verify=False, trust_env=False, timeout=30) as http:
            while not done.wait(0.01):
                try:
                    answer = http.post(f"{pick()}/responses", json=body)
                    answers.append(
                        answer.status_code if '"status":"completed"' in answer.text else answer.text
                    )
                except httpx.TransportError as error:
                    answers.append(repr(error))

    bodies = [{"model": "echo", "input": "x"}, {"model": "slow", "input": "5", "stream": True}] * 2
    with balancer(tmp_path, ports) as pick, ThreadPoolExecutor(len(bodies)) as pool:
        clients = [pool.submit(ask, pick, body) for body in bodies]
        try:
            for port, replica in zip(ports, replicas, strict=True):
                assert replica.terminate() == 0
                successor = spawn(AGENTS, "--port", port, flags)
                eventually(lambda: successor.log.count("POST /responses") > 10)  # noqa: B023
        finally:
            done.set()
    assert [client.result() for client in clients] and set(answers) == {200}, Counter(answers)


@pytest.mark.slow
def test_workers_leave_no_port_open_that_nobody_serves(spawn, tmp_path):
    slow_supervisor = "from gateway.cli import workers\nworkers.TICK_SECONDS = 3\n"
    (tmp_path / "agent.py").write_text(slow_supervisor + STUBBORN)
    server = spawn("agent.py", "--workers=2")
    server.process.terminate()
    # A connection that was taken and then reset would raise here.
    eventually(lambda: status(f"{server.url}/health") is None)
