"""A balancer that only polls /readiness, as a Kubernetes Service does. It never tries a second replica."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import count

import aiohttp

POLL_SECONDS = 0.25


@asynccontextmanager
async def polling_balancer(ports):
    """Yields its port. A connection stays with the replica that it was given, ready or not."""
    ready, turns, connections = set(ports), count(), set()

    async def poll(session, port):
        while True:
            status = None
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://127.0.0.1:{port}/readiness") as answer:
                    status = answer.status
            (ready.add if status == 200 else ready.discard)(port)
            await asyncio.sleep(POLL_SECONDS)

    async def connect(from_client, to_client):
        connections.add(asyncio.current_task())
        with suppress(OSError):
            port = sorted(ready)[next(turns) % len(ready)]
            from_replica, to_replica = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(_relay(from_client, to_replica), _relay(from_replica, to_client))
        to_client.close()

    async with aiohttp.ClientSession() as session, await asyncio.start_server(connect, "127.0.0.1") as server:
        polls = [asyncio.create_task(poll(session, port)) for port in ports]
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            for task in polls:
                task.cancel()
            await asyncio.wait([*polls, *connections], timeout=5)


async def _relay(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()
