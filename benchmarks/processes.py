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

from benchmarks.load import ask, get

SERVERS = Path(__file__).with_name("servers")
PEERS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gateway-benchmarks"
PACKAGES = {
    "azure": ["azure-ai-agentserver-responses==2.3.0", "azure-ai-agentserver-invocations==1.2.0"],
    "litellm": ["litellm[proxy]==1.108.22"],
    "smg": ["smg==1.13.0"],
}
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]


def install(peer):
    home = PEERS / peer
    if not (home / "installed").exists():
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", sys.executable, home], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", home, *PACKAGES[peer]],
            check=True,
        )
        (home / "installed").touch()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """`{port}` in the command stands for its port."""

    def __init__(self, name, *command, env=None, files=None, core=SERVER_CORE):
        self.name, self.port = name, free_port()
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
        return time.clock_gettime(
            (~self.process.pid << 3) | 2
        )  # the process's CPU clock, as Linux numbers it

    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def gateway(kind, *options, target=(SERVERS / "gateway_app.py",), **more):
    command = [
        sys.executable,
        "-m",
        "gateway",
        "serve",
        *target,
        "--port",
        "{port}",
        "--server",
        kind,
        *options,
    ]
    return Server(f"gateway, {kind}", *command, **more)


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
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": "sk-bench"}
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
    return Server(
        "smg", PEERS / "smg/bin/smg", "launch", *options, *metrics, "--worker-urls", url.removesuffix("/v1")
    )
