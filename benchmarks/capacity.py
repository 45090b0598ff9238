"""How many streams of 50 tokens a second one core relays, while adding under 20 ms at the 99th percentile.

Each token says when the upstream sent it. What a server adds is its 99th percentile, less that of the same
number of streams read from the upstream directly. The upstream and the readers share the other core.
"""

import asyncio
import re
import time

from benchmarks import cases, processes
from benchmarks.load import ask, percentile_ms, post
from benchmarks.tables import Table

LIMIT_MS = 20
SETTLE_SECONDS = 0.7
OPENINGS_PER_SECOND = 1000
PRECISION = 1.1  # the search ends once the most that passed is within this factor of the least that failed
_STAMP = re.compile(rb"@(\d+\.\d+)@")


async def capacity(options):
    rows = []
    async with processes.upstream() as upstream:
        url = f"http://127.0.0.1:{upstream.port}/v1"
        for server, first_guess in [
            (processes.litellm(url), 32),
            (processes.smg(url), 1000),
            (processes.proxy("hypercorn", url), 500),
            (processes.proxy("uvicorn", url), 700),
        ]:
            if processes.is_wanted(server, options):
                async with server:
                    await cases.PROXY[1].checked(server)
                    rows.append([server.name, *await _search(server, upstream, first_guess, options.seconds)])
    columns = ["server", "streams", "ms added at P99", "its core's load, %", "the other core's, %"]
    yield Table(f"Streams of 50 tokens a second on one core, adding under {LIMIT_MS} ms", columns, rows)


async def _search(server, upstream, count, seconds):
    best, failed = [0, 0.0, 0, 0], None
    while count > best[0] and (failed is None or failed > best[0] * PRECISION):
        late_ms, *loads = await _probe(server, upstream, count, seconds)
        direct_ms = (await _probe(upstream, upstream, count, seconds))[0] if late_ms < 2 * LIMIT_MS else 0
        if late_ms - direct_ms < LIMIT_MS:
            best = [count, late_ms - direct_ms, *loads]
        else:
            failed = count
        count = (best[0] + failed) // 2 if failed else int(count * 1.5)
    return best


async def _probe(server, upstream, count, seconds):
    """The tokens' delay at the 99th percentile, and the load of the two cores."""
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "stamped"}]}
    request, loop, delays, readers = post(cases.CHAT, body, server.key), asyncio.get_running_loop(), [], []
    for number in range(count):
        transport, reader = await loop.create_connection(lambda: _Reader(delays), "127.0.0.1", server.port)
        transport.write(request)
        readers.append((transport, reader))
        if number % 10 == 9:
            await asyncio.sleep(10 / OPENINGS_PER_SECOND)
    deadline = time.monotonic() + 5
    while not all(reader.has_begun for _, reader in readers) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    await asyncio.sleep(SETTLE_SECONDS)

    def cpu():
        return server.cpu_seconds(), upstream.cpu_seconds() + time.process_time()

    delays.clear()
    before = cpu()
    await asyncio.sleep(seconds)
    loads = [round(100 * (after - earlier) / seconds) for after, earlier in zip(cpu(), before, strict=True)]
    is_whole = len(delays) > 0.95 * 50 * count * seconds and all(reader.has_begun for _, reader in readers)
    late_ms = percentile_ms(delays, 99) if is_whole else float("inf")
    for transport, _ in readers:
        transport.abort()
    await asyncio.sleep(0.3)
    await ask(server.port, post(cases.CHAT, body | {"stream": False}, server.key))  # once it has caught up
    return late_ms, *loads


class _Reader(asyncio.Protocol):
    """It parses no HTTP, so that its core is not the first to fill."""

    def __init__(self, delays):
        self._delays, self.has_begun = delays, False

    def data_received(self, data):
        now = time.monotonic()
        for stamp in _STAMP.findall(data):
            self.has_begun = True
            self._delays.append(now - float(stamp))
