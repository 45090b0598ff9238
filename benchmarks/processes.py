"""The servers under test: each pinned to one core, with an empty home and a clean environment."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.load import KEY, ask, get
from gateway.accounts import open_accounts

SERVERS = Path(__file__).with_name("servers")
PEERS = Path(os.environ.get("BENCHMARK_PEERS", Path.home() / ".cache/gateway-benchmarks"))
PACKAGES = {
    "azure": ["azure-ai-agentserver-responses==2.3.0", "azure-ai-agentserver-invocations==1.2.0"],
    "litellm": ["litellm[proxy]==1.108.22"],
    "smg": ["smg==1.13.0"],
    "dbos": ["dbos==3.9.0"],
    "aegra": ["aegra-api==0.11.0", "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"],
}
PYTHONS = {"aegra": "3.12"}  # for a peer that does not run on ours
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]


def install(peer):
    home = PEERS / peer
    if not (home / "installed").exists():
        python = PYTHONS.get(peer, sys.executable)
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", python, home], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", home, *PACKAGES[peer]],
            check=True,
        )
        (home / "installed").touch()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """`{port}` in the command stands for its port. With `postgres`, that cluster's CPU counts as its own."""

    def __init__(self, name, *command, env=None, files=None, core=SERVER_CORE, postgres=None):
        self.name, self.port, self.key, self.postgres = name, free_port(), KEY, postgres
        self.command = [
            "taskset",
            "-c",
            str(core),
            *(str(word).replace("{port}", str(self.port)) for word in command),
        ]
        self.env, self.files = env or {}, files or {}

    async def __aenter__(self):
        # Not in /tmp, which may be memory: commits must reach a disk.
        PEERS.mkdir(parents=True, exist_ok=True)
        self.home = Path(tempfile.mkdtemp(prefix="run-", dir=PEERS))
        for name, text in self.files.items():
            (self.home / name).write_text(text)
        env = {"HOME": str(self.home), "PATH": os.defpath, "LANG": "C.UTF-8", **self.env}
        self.launched = time.perf_counter()
        with (self.home / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.home, env=env, stdout=log, stderr=log, start_new_session=True
            )
        while True:
            assert self.process.poll() is None, self.log
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self
            except ConnectionError:
                await asyncio.sleep(0.002)

    async def __aexit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.home)

    @property
    def log(self):
        return (self.home / "log").read_text()

    async def until_ok(self, path):
        for _ in range(600):
            if (await ask(self.port, get(path))).status == 200:
                return
            await asyncio.sleep(0.1)
        raise TimeoutError(self.log)

    def cpu_seconds(self):
        """User and system time of all its threads."""
        clock = (~self.process.pid << 3) | 2  # the process's CPU clock, as Linux numbers it
        return time.clock_gettime(clock) + self.postgres_seconds()

    def postgres_seconds(self):
        return self.postgres.cpu_seconds() if self.postgres else 0

    @property
    def sqlite_url(self):
        return f"sqlite:///{self.home}/gateway.db"

    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


class Metered(Server):
    """A gateway with a stored key. Its limits and its tenant's are checked, and never reached."""

    async def __aenter__(self):
        await super().__aenter__()
        await self.until_ok("/readiness")
        limits = {"rpm": 10**8, "tpm": 10**12, "budget": 10**6}
        async with open_accounts(self.sqlite_url) as accounts:
            await accounts.limit_tenant("bench", **limits)
            _, self.key = await accounts.create_key("bench", **limits)
        await asyncio.sleep(1)  # until it has heard of the key
        return self

    async def spent_dollars(self):
        async with open_accounts(self.sqlite_url) as accounts:
            return sum(row["cost"] for row in await accounts.usage())


class Smg(Server):
    async def __aenter__(self):
        await super().__aenter__()
        await self.until_ok("/readiness")
        return self


def is_wanted(server, options):
    return any(word in server.name for word in options.server or [""])


def gateway(kind, *options, target=(SERVERS / "gateway_app.py",), name=None, make=Server, **more):
    command = [sys.executable, "-m", "gateway", "serve", *target, "--port", "{port}", "--server", kind]
    return make(name or f"gateway, {kind}", *command, *options, **more)


def proxy(kind, url):
    return gateway(kind, "--upstream", url, target=())


def metered_proxy(kind, url):
    files = {"gateway.toml": f'[models.m]\nurl = "{url}"\nprice = {{ input = 0.2, output = 0.6 }}\n'}
    return gateway(kind, target=["gateway.toml"], name=f"gateway, {kind}, metered", make=Metered, files=files)


def dbos(url, **more):
    return Server("DBOS", PEERS / "dbos/bin/python", SERVERS / "dbos_app.py", "{port}", url, **more)


def aegra(url, **more):
    command = [PEERS / "aegra/bin/uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", "{port}"]
    files = {
        "aegra.json": '{"graphs": {"graph": "./graph.py:graph"}}',
        "graph.py": (SERVERS / "graph.py").read_text(),
    }
    return Server("Aegra", *command, env={"DATABASE_URL": url}, files=files, **more)


def floor(kind, *upstream):
    return Server(f"Starlette, {kind}", sys.executable, SERVERS / "floor_app.py", kind, "{port}", *upstream)


def upstream():
    return Server("upstream", sys.executable, SERVERS / "upstream.py", "{port}", core=LOAD_CORE)


def azure():
    return Server("Azure AgentServer", PEERS / "azure/bin/python", SERVERS / "azure_app.py", "{port}")


def litellm(url):
    config = f"""
model_list:
  - model_name: "*"
    litellm_params: {{model: "hosted_vllm/*", api_base: "{url}", use_chat_completions_api: true}}
"""
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
    options = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", "{port}"]
    return Server("LiteLLM", PEERS / "litellm/bin/litellm", *options, env=env, files={"config.yaml": config})


def smg(url):
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "--policy",
        "round_robin",
        "--disable-tokenizer-autoload",
    ]
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    return Smg(
        "smg", PEERS / "smg/bin/smg", "launch", *options, *metrics, "--worker-urls", url.removesuffix("/v1")
    )
