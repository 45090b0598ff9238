import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect

from gateway import Gateway
from gateway.cli.messages import announce
from gateway.cli.target import load
from gateway.config.settings import SettingsError
from tests.marks import slow
from tests.support import SERVERS, Server, eventually, free_port, iter_events

AGENT = """
import asyncio, time
from gateway import Gateway
app = Gateway(store="memory")

@app.agent("it's slow")
async def slow(ctx):
    yield "a"
    match await ctx.input_text():
        case "hang": await asyncio.sleep(60)
        case "block": await asyncio.sleep(0.1); time.sleep(60)
        case "flood":
            while True:
                yield "x" * 10_000
                await asyncio.sleep(0)
        case "soon": await asyncio.sleep(0.3)
    yield "b"

@app.invocation_websocket
async def talk(socket):
    await socket.receive_text()
"""


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    return "agent.py"


def stream(server, text, **more):
    return server.http.stream(
        "POST", "/responses", json={"model": "it's slow", "input": text, "stream": True, **more}
    )


def refusal(folder, *args, prelude=""):
    code = f"import sys; {prelude}\nfrom gateway.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "serve", "--port", "0", *map(str, args)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=30)
    assert done.returncode == 2, done.stderr
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("has_agent", [False, True])
def test_the_start_up_message_has_a_curl_line_that_works(spawn, agent, has_agent):
    server = spawn(*([agent, "--api-key", "sk-secret", "--user-header", "x-user"] if has_agent else []))
    first, models, inspector, curl = server.log.splitlines()[:4]
    assert first == f"gateway is listening on {server.url}"
    assert models.endswith("it's slow (agent)" if has_agent else "any name (simulator)")
    assert "<title>" in server.http.get(inspector.split()[1]).text
    assert "sk-secret" not in server.log
    env = {"PATH": os.environ["PATH"], "GATEWAY_API_KEY": "sk-secret"}
    done = subprocess.run(curl.split(maxsplit=1)[1], shell=True, env=env, capture_output=True)
    assert json.loads(done.stdout)["status"] == "completed"


def test_the_curl_line_has_a_token_for_an_app_with_tenant_of(tmp_path, capsys):
    (tmp_path / "signed_in.py").write_text("import gateway\napp = gateway.Gateway(tenant_of=lambda _: None)")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        announce(load(str(tmp_path / "signed_in.py"), {}), listener)
    assert 'curl -H "authorization: Bearer $TOKEN"' in capsys.readouterr().err


def test_port_is_read_and_kubernetes_variable_is_not(tmp_path):
    port = free_port()
    env = os.environ | {"PORT": str(port), "GATEWAY_PORT": "tcp://10.0.0.1:80", "GATEWAY_STORE": "nonsense"}
    command = [sys.executable, "-m", "gateway", "serve", "--store", "memory"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == f"gateway is listening on http://127.0.0.1:{port}\n"
            assert Server(f"http://127.0.0.1:{port}").http.get("/health").status_code == 200
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()  # it still has a log line to write
    assert process.returncode == 0


def test_a_busy_port_gets_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        line = refusal(tmp_path, "--port", busy.getsockname()[1])
    assert line.endswith("(Address already in use): choose another --port")


@pytest.mark.parametrize(
    ("args", "absent", "advice"),
    [
        ("--store sqlite:///no/such/folder/x.db", None, "no/such/folder"),
        ("--server uvicorn", "uvicorn", "'uvicorn' extra"),
        ("--stor=memory", None, "there is no flag '--stor'; did you mean '--store'?"),
        slow("a.py b.py", None, "name only one target"),
        slow("--store redis://x", None, "store must be sqlite:///FILE"),
        slow("--store redis://x --workers 2", None, "store must be sqlite:///FILE"),
        slow("--store postgresql://127.0.0.1/x", "asyncpg", "'postgres' extra"),
        slow("--tokenizer some/model", "tokenizers", "tokenizers"),
        slow("--store memory --workers 2", None, "use SQLite or PostgreSQL"),
        slow("--host 0.0.0.0", None, "set --api-key"),
        slow("--record-requests no/such/x.jsonl", None, "choose another path"),
        slow("nothing.py --log-format json", None, '"message":"there is no file nothing.py"'),
        slow("--lease soon", None, "--lease: Expected `float`"),
    ],
)
def test_a_failed_start_is_one_line_and_no_url(tmp_path, args, absent, advice):
    assert advice in refusal(tmp_path, *args.split(), prelude=f"sys.modules[{absent!r}] = None")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("app = Gateway(leese=1)", "bad.py:2: there is no setting 'leese'; did you mean 'lease'?"),
        ("Gateway().simulator('a', ttft_ms=-1)", "bad.py:2: ttft: Expected `float` >= 0.0"),
        (
            "Gateway().agent('a', resume=True)",
            "bad.py:2: Gateway.agent() got an unexpected keyword argument 'resume'",
        ),
        ("Gateway().agent('a')(lambda ctx: 1)", "bad.py:2: the agent <lambda> must be an `async def`"),
        ("Gateway().alias('a', 'b')", "bad.py:2: the alias 'a' needs a model named 'b'"),
        ("def broken(:", "bad.py:2: invalid syntax"),
        ("import not_installed", "bad.py:2: No module named 'not_installed': install it"),
        ("one = Gateway(); two = Gateway()", "bad.py has no Gateway named 'app'; it has one, two"),
        (
            "import pydantic_ai; poet = pydantic_ai.Agent('test')",
            """bad.py has no Gateway named 'app'; add app = Gateway() and app.agent("poet")(poet)""",
        ),
        ("int('x')", "bad.py:2: ValueError: invalid literal"),
    ],
)
def test_a_mistake_in_the_agents_file_is_placed(tmp_path, monkeypatch, line, message):
    (tmp_path / "bad.py").write_text(f"from gateway import Gateway\n{line}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SettingsError) as caught:
        load("bad.py", {})
    del sys.modules["bad"]
    assert str(caught.value).startswith(message)
    assert bool(caught.value.__cause__) == (line == "int('x')")  # only their own logic gets a traceback


@pytest.mark.parametrize("target", ["nothing.py", "no.such.module:app", "a/b", "nothing.toml"])
def test_a_missing_target_is_named(monkeypatch, target):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SettingsError, match=re.escape(target.partition(":")[0])) as caught:
        load(target, {})
    assert not caught.value.__cause__ and not re.search(r"\.py:\d", str(caught.value))


@pytest.mark.parametrize("name", SERVERS)
def test_sigterm_drains_and_exits_cleanly_whatever_is_open(spawn, agent, name):
    server = spawn(agent, "--server", name, "--drain", "0.8")
    with ExitStack() as stack:
        stack.enter_context(server.connect())
        stack.enter_context(server.connect()).sendall(b"GET /health HTTP/1.1\r\nho")
        stack.enter_context(connect(f"ws{server.url[4:]}/invocations_ws", proxy=None))
        stack.enter_context(stream(server, "flood"))  # never read
        followed = stack.enter_context(stream(server, "hang", background=True))
        hung, soon = (stack.enter_context(stream(server, text)) for text in ("hang", "soon"))
        server.process.terminate()
        eventually(lambda: server.http.get("/readiness").status_code == 503)
        ends = [list(iter_events(each))[-1]["type"] for each in (soon, hung, followed)]
        assert ends == ["response.completed", "response.failed", "response.failed"]
        assert server.process.wait(10) == 0
    assert "Traceback" not in server.log, server.log


@pytest.mark.parametrize(("number", "text"), [slow(signal.SIGTERM, "hang"), (signal.SIGINT, "block")])
def test_a_second_signal_stops_at_once(spawn, agent, number, text):
    server = spawn(agent)
    with stream(server, text):
        for _ in range(2):
            time.sleep(0.25)
            assert server.process.poll() is None
            server.process.send_signal(number)
        assert server.process.wait(5) == 128 + number


@pytest.mark.parametrize("name", SERVERS)
def test_a_head_that_never_ends_loses_its_connection(serve, name):
    app = Gateway(store="memory", server=name, idle_timeout=0.5)
    app.simulator("fake", ttft_ms=1200, itl_ms=0)
    server = serve(app)
    body = {"model": "fake", "input": "a", "background": True, "stream": True}
    with server.connect() as silent, server.http.stream("POST", "/responses", json=body) as patient:
        with server.connect() as huge, pytest.raises(ConnectionError):
            huge.sendall(b"GET /health HTTP/1.1\r\nx: " + b"y" * 2**25)
        with server.open_request("GET /health") as dripping:
            assert b" 200 " in dripping.recv(65536)
            with pytest.raises(ConnectionError):
                dripping.sendall(b"GET /health HTTP/1.1\r\nx: ")
                for _ in range(100):
                    dripping.sendall(b"y")
                    time.sleep(0.05)
        assert silent.recv(1) == b""
        assert list(iter_events(patient))[-1]["type"] == "response.completed"


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.slow
def test_the_idle_timeout_counts_from_the_last_answer(serve, name):
    with serve(Gateway(store="memory", server=name, idle_timeout=1)).connect() as connection:
        for _ in range(6):
            time.sleep(0.25)
            connection.sendall(b"HEAD /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
            assert b" 200 " in connection.recv(65536)
        assert connection.recv(1) == b""


@pytest.mark.parametrize("name", SERVERS)
def test_websockets_are_pinged_at_foundrys_interval(serve, monkeypatch, name):
    monkeypatch.setenv("WS_KEEPALIVE_INTERVAL", "0.05")
    app = Gateway(store="memory", server=name, foundry=True, drain=0)

    @app.invocation_websocket
    async def talk(socket):
        await socket.receive_text()

    with serve(app).connect() as connection:
        connection.sendall(
            b"GET /invocations_ws HTTP/1.1\r\nhost: localhost\r\n"
            b"connection: upgrade\r\nupgrade: websocket\r\n"
            b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        heard, pings = b"", {"hypercorn": 2, "uvicorn": 1}[name]  # one pings at once; the other awaits a pong
        while heard.count(b"\x89") < pings:
            data = connection.recv(65536)
            assert data
            heard += data
