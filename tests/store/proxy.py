"""A TCP proxy in front of PostgreSQL, which can be far away, move, refuse, or lose a commit."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class CommitFault:
    """Breaks the connection at the COMMIT of the next transaction that has sent `marker`.

    Outside a transaction, the statement itself commits.
    """

    marker: bytes
    arrives: str = "at once"  # at the server. Or "late", or "never"
    then_refuse: bool = False


class Proxy:
    """A context manager. `url` is the database's, by way of the proxy."""

    def __init__(self, url, delay=0):
        self.target_port = urlsplit(url).port
        self.refuses = False
        self.fault = None  # it is reset when it has struck
        self._url = url
        self._delay = delay  # seconds, added to each round trip
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = self._url.replace(f":{self.target_port}/", f":{server.sockets[0].getsockname()[1]}/")
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _connect(self, from_client, to_client):
        with suppress(OSError, asyncio.CancelledError):
            if not self.refuses:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target_port)
                answers = asyncio.create_task(self._relay_answers(from_server, to_client))
                try:
                    await self._relay_requests(from_client, to_server, to_client)
                finally:
                    to_server.close()
                    answers.cancel()
        to_client.close()

    async def _relay_answers(self, from_server, to_client):
        with suppress(OSError):
            while (data := await from_server.read(2**16)) and not to_client.is_closing():
                to_client.write(data)
        to_client.close()

    async def _relay_requests(self, from_client, to_server, to_client):
        is_marked = has_begun = False
        while (data := await from_client.read(2**16)) and not self.refuses:
            has_begun = b"BEGIN" in data or (has_begun and not (b"COMMIT" in data or b"ROLLBACK" in data))
            if fault := self.fault:
                is_marked = b"BEGIN" not in data and (is_marked or fault.marker in data)
                if is_marked and not has_begun:
                    self.fault, self.refuses = None, fault.then_refuse
                    to_client.close()
                    await asyncio.sleep(0.3 if fault.arrives == "late" else 0)
                    if fault.arrives != "never":
                        to_server.write(data)
                        await asyncio.sleep(0.1)
                    return
            if self._delay:
                await asyncio.sleep(self._delay)
            to_server.write(data)
