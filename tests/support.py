"""Real servers for tests: in a thread, in a process, and PostgreSQL."""

import atexit
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parent.parent
SERVERS = ["hypercorn", "uvicorn"]


def eventually(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.01)
    return value


def free_port():
    """A port that no other test gets while this process lives, even if nothing listens on it.

    The kernel picks only higher ports. A UDP socket on this one tells other processes that it is taken.
    """
    for port in range(20000, 32768):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            atexit.register(reservation.close)
            return port
    raise OSError("No port is free.")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def iter_events(response):
    """The JSON of each SSE event of a streamed httpx response, less `[DONE]`."""
    for line in response.iter_lines():
        if line.startswith("data: ") and line != "data: [DONE]":
            yield json.loads(line[6:])


class Server:
    def __init__(self, url, key=None):
        self.url = url
        self.key = key or "none"
        # verify=False only skips loading certificates, which is slow; this is plain HTTP.
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=30, verify=False, trust_env=False)

    def with_key(self, key):
        return Server(self.url, key)

    @property
    def openai(self):
        import openai

        client = openai.DefaultHttpxClient(verify=False, trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, http_client=client)

    @property
    def anthropic(self):
        import anthropic

        client = anthropic.DefaultHttpxClient(verify=False, trust_env=False)
        return anthropic.Anthropic(base_url=self.url, api_key=self.key, max_retries=0, http_client=client)

    def connect(self, receive_buffer=None):
        """A bare socket."""
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(10)
        connection.connect(("127.0.0.1", httpx.URL(self.url).port))
        return connection

    def open_request(self, line, body=None, **options):
        """A bare socket that has sent this request, such as "GET /health", and has read nothing."""
        connection, data = self.connect(**options), b"" if body is None else json.dumps(body).encode()
        head = f"{line} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        connection.sendall(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data)
        return connection

    def post(self, path, headers=None, **body):
        return self.http.post(path, json=body, headers=headers)

    def events(self, path, headers=None, **body):
        with self.http.stream("POST", path, json={**body, "stream": True}, headers=headers) as response:
            assert response.status_code == 200, response.read()
            return list(iter_events(response))


class Process(Server):
    """`gateway serve ARGS`, on a free port unless ARGS name one."""

    def __init__(self, *args, cwd, env=None, key=None):
        self.log_path = Path(tempfile.mkstemp(".log", dir=cwd)[1])
        command = [sys.executable, "-m", "gateway", "serve", "--port", "0", *map(str, args)]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=cwd, env=os.environ | (env or {}), stdout=log, stderr=log, start_new_session=True
            )

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"http://[\d.]+:(\d+)", self.log)

        super().__init__(f"http://127.0.0.1:{eventually(listening, 30)[1]}", key)
        assert self.http.get("/health").status_code == 200

    @property
    def log(self):
        return self.log_path.read_text()

    def terminate(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(40)

    def kill(self):
        """SIGKILL, to its workers too."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Postgres:
    """A cluster of its own, so that a test may restart it."""

    @staticmethod
    def binaries():
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        found = debian[-1] if debian else shutil.which("initdb")
        return found and Path(found).parent

    def __init__(self, standby_of=None, parent_folder=None):
        self.port = free_port()
        self._databases = self._dropped = 0
        self._folder = Path(tempfile.mkdtemp(prefix="gateway-postgres-", dir=parent_folder))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        if standby_of:
            self._run("pg_basebackup", "-D", "data", *standby_of._address, "-R", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def promote(self):
        self._run("pg_ctl", "-D", "data", "-w", "promote")

    def start_as_standby_of(self, primary):
        data = self._folder / "data"
        (data / "standby.signal").touch()
        with (data / "postgresql.auto.conf").open("a") as settings:
            settings.write(f"primary_conninfo = 'host=127.0.0.1 port={primary.port} user=postgres'\n")
        self.start()

    def new_database(self, *options):
        """Its URL. The options are those of `createdb`."""
        self._databases += 1
        name = f"test{self._databases}"
        self._run("createdb", *self._address, *options, name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def drop_databases(self):
        for number in range(self._dropped + 1, self._databases + 1):
            self.execute(f"DROP DATABASE IF EXISTS test{number} WITH (FORCE)")
        self._dropped = self._databases

    def execute(self, sql):
        self._run("psql", *self._address, "-c", sql)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def _address(self):
        return "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"

    def _run(self, program, *args):
        command = [self.binaries() / program, *args]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
