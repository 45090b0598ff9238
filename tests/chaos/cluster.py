"""The replicas, the balancer, and the harm done to them."""

import asyncio
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.chaos.with_examples import WEBHOOK_SECRET
from tests.support import ROOT, Process, eventually, free_port, is_listening

DRAIN = 6
TENANTS = ["ann", "bo", "cy"]


@dataclass
class Harm:
    kind: str
    pid: int
    began: float
    ended: float

    def overlaps(self, began, ended):
        return self.began <= ended and began <= self.ended


class Cluster:
    lease = 1.5

    def __init__(self, folder, postgres, sabotages):
        self.folder, self.postgres, self.store = Path(folder), postgres, postgres.new_database()
        self.env = {"PYTHONPATH": str(ROOT), "CHAOS_SABOTAGE": " ".join(sabotages)}
        self.ports = [free_port() for _ in range(3)]
        self.port = free_port()
        self.harms = []
        self.restarts = []  # by deploys
        self.replicas = [None] * 3
        self.nginx = None

    async def __aenter__(self):
        await asyncio.gather(*(self._start(index) for index in range(3)))
        site = (ROOT / "examples/nginx.conf").read_text()
        for documented, port in zip((8080, 8081, 8082, 8083), (self.port, *self.ports), strict=True):
            site = site.replace(f"127.0.0.1:{documented}", f"127.0.0.1:{port}")
        temporary = "".join(
            f"{kind}_temp_path t;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}"
            f" http {{ access_log off; {temporary}\n{site} }}"
        )
        self.nginx = subprocess.Popen(["nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "nginx.log"])
        await asyncio.to_thread(eventually, lambda: is_listening(self.port))
        return self

    async def __aexit__(self, *error):
        self.nginx.kill()
        self.nginx.wait()
        for replica in self.replicas:
            replica.kill()

    async def _start(self, index):
        keys = [f"--tenant={name}={name}-key" for name in TENANTS]
        options = [
            "--store",
            self.store,
            "--port",
            self.ports[index],
            "--lease",
            self.lease,
            "--drain",
            DRAIN,
            "--no-access-log",
        ]
        app = Path(__file__).with_name("app.py")
        self.replicas[index] = await asyncio.to_thread(
            Process, app, *options, *keys, cwd=self.folder, env=self.env
        )

    async def suffer(self, chance, kills):
        """Each full round of five kills also has a pause, a SIGTERM and a crash of the database."""
        while left := kills - self.harm_counts["SIGKILL"]:
            round = ["SIGKILL"] * min(5, left) + (["SIGSTOP", "SIGTERM", "database"] if left >= 5 else [])
            chance.shuffle(round)
            for kind in round:
                await asyncio.sleep(chance.uniform(0.2, 0.8))
                self.harms.append(await self._inflict(kind, chance.randrange(3)))

    @property
    def harm_counts(self):
        return Counter(harm.kind for harm in self.harms)

    async def restart_in_turn(self):
        """As a deploy does. It is not noted as harm, so it explains no failure."""
        for index in range(3):
            await asyncio.sleep(0.3)
            self.restarts.append(await self._inflict("SIGTERM", index))

    async def _inflict(self, harm, index):
        replica, began = self.replicas[index], time.time()
        if harm == "database":
            await asyncio.to_thread(self.postgres.stop)
            await asyncio.to_thread(self.postgres.start)
        elif harm == "SIGSTOP":
            replica.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(self.lease + 1)
            replica.process.send_signal(signal.SIGCONT)
        else:
            status = await asyncio.to_thread(replica.kill if harm == "SIGKILL" else replica.terminate)
            assert not status, replica.log
            await self._start(index)
        return Harm(harm, replica.process.pid, began, time.time())


class ClusterWithExamples(Cluster):
    lease = 4  # a framework's first turn imports modules, and no lease is renewed meanwhile

    async def __aenter__(self):
        app = Path(__file__).parent / "with_examples/services.py"
        self.services = await asyncio.to_thread(
            Process, app, "--store", "memory", "--no-access-log", cwd=self.folder, env=self.env
        )
        self.env |= {
            "CHAOS_EXAMPLES": "1",
            "GATEWAY_WEBHOOK": f"{self.services.url}/webhook",
            "GATEWAY_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "OPENAI_BASE_URL": f"{self.services.url}/v1",
            "OPENAI_API_KEY": "none",
            "OPENAI_MODEL": "clerk",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "LANGSMITH_TRACING_V2": "false",
        }
        try:
            return await super().__aenter__()
        except BaseException:
            self.services.kill()
            raise

    async def __aexit__(self, *error):
        await super().__aexit__(*error)
        self.services.kill()
