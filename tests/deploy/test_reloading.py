import os
import signal
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.sync.client import connect

from tests.accounts.support import HI, BillingServer, chat
from tests.support import Server, eventually, free_port, iter_events

AGENT = """
from pathlib import Path
from gateway import Gateway

with Path(__file__).with_name("imports").open("a") as file:
    file.write("x")

app = Gateway()

@app.agent("declared", resumable=True)
async def declared(ctx):
    return "declared"

async def relay(ctx):
    async for part in ctx.generate("m"):
        yield part
"""


def hang_up(server, expected="Reloaded", times=1):
    before = server.log.count(expected)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.count(expected) == before + times, 30)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_sighup_changes_models_and_keys_while_a_stream_goes_on(spawn, serve, tmp_path, workers):
    old, new, file = BillingServer(), BillingServer(), tmp_path / "gateway.toml"
    agents = '[agents]\nrelay = "agent.py:relay"\ndeclared = "agent.py"\n'
    (tmp_path / "agent.py").write_text(AGENT)
    file.write_text(f'api_key = "old"\n{agents}[models.m]\nurl = "{serve(old.app).url}"\n')
    server = spawn("gateway.toml", "--workers", workers, key="old")
    imports = (tmp_path / "imports").read_text()

    with server.http.stream(
        "POST", "/responses", json={"model": "m", "input": "hang", "stream": True}
    ) as open:
        events = iter_events(open)
        next(event for event in events if event.get("delta") == "ten ")
        file.write_text(f'api_key = "new"\nlease = 5\n{agents}[models.m]\nurl = "{serve(new.app).url}"\n')
        hang_up(server, times=workers)
        assert chat(server).status_code == 401
        assert chat(server.with_key("new"), "relay").status_code == 200
        assert (old.bill["requests"], new.bill["requests"]) == (1, 1)
        old.go_on.set()
        assert [*events][-1]["response"]["output"][0]["content"][0]["text"] == "one two ten six red "
    assert "These settings change only with a restart: lease" in server.log

    for broken, cause in (
        ("[models.m", "is not valid TOML"),
        ('api_key = "k"\n[models.x]\nurl = "http://127.0.0.1:1"\napi_key_env = "NOT_SET"', "NOT_SET"),
        ('api_key = "k"\n[agents]\nx = "absent.py:x"', "absent.py"),
        ("[models.x]\nsimulator = true", "no API key would be left"),
    ):
        file.write_text(broken)
        hang_up(server, "Not reloaded", workers)
        assert cause in server.log.rpartition("Not reloaded")[2]
        assert [model.id for model in server.with_key("new").openai.models.list()] == [
            "relay",
            "declared",
            "m",
        ]
    assert (tmp_path / "imports").read_text() == imports
    assert server.terminate() == 0


@pytest.mark.slow
def test_sighup_reads_the_key_files_of_a_python_target_and_the_log_level_holds(spawn, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "keys").write_text("old")
    server = spawn("agent.py", "--api-key-file", "keys", "--log-level", "warning")
    (tmp_path / "keys").write_text("new")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: chat(server.with_key("new"), "declared").status_code == 200)
    assert chat(server.with_key("old"), "declared").status_code == 401
    assert " INFO " not in server.log


def write_certificate(file):
    """A new self-signed one, with its key. Returns a client's context that trusts only it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate + key.private_bytes(*encoding))
    return ssl.create_default_context(cadata=certificate.decode())


@pytest.mark.parametrize("kind", ["hypercorn", pytest.param("uvicorn", marks=pytest.mark.slow)])
def test_tls_serves_streams_and_sockets_and_takes_a_renewed_certificate(tmp_path, kind, request):
    trusting, port, log = write_certificate(tmp_path / "tls.pem"), free_port(), tmp_path / "log"
    flags = ["--tls-cert", "tls.pem", "--port", str(port), "--server", kind, "--fast"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "gateway", "serve", *flags], cwd=tmp_path, stderr=output
        )
    request.addfinalizer(process.kill)
    url = f"https://127.0.0.1:{port}"
    eventually(lambda: f"listening on {url}" in log.read_text(), 30)

    def stream(context):
        with httpx.Client(verify=context, trust_env=False) as client:
            return client.post(
                f"{url}/chat/completions", json={"model": "m", "messages": HI, "stream": True}
            ).text

    assert stream(trusting).endswith("data: [DONE]\n\n")
    with connect(f"wss://127.0.0.1:{port}/responses", ssl=trusting, proxy=None, max_queue=None) as socket:
        socket.send('{"type": "response.create", "model": "m", "input": "x"}')
        assert "response.created" in socket.recv(10)
    curl = ["curl", "-s", "--cacert", tmp_path / "tls.pem", "-w", " %{http_version}", f"{url}/health"]
    assert subprocess.check_output(curl, env={"PATH": os.defpath}).endswith(
        b"2" if kind == "hypercorn" else b"1.1"
    )
    with pytest.raises(httpx.TransportError):
        Server(f"http://127.0.0.1:{port}").http.get("/health")

    (tmp_path / "tls.pem").write_text("half written")
    process.send_signal(signal.SIGHUP)
    eventually(lambda: "Not reloaded, so nothing has changed: cannot use tls.pem" in log.read_text())
    assert "[DONE]" in stream(trusting)
    renewed = write_certificate(tmp_path / "tls.pem")
    process.send_signal(signal.SIGHUP)
    eventually(lambda: "INFO Reloaded" in log.read_text())
    assert "[DONE]" in stream(renewed)
    process.terminate()
    assert process.wait(30) == 0
    assert "Traceback" not in log.read_text()
