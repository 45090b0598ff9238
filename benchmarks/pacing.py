"""How closely the simulator keeps its pace: the gaps between tokens that a client measures.

    python benchmarks/pacing.py [--streams 200] [--itl 20] [--tokens 200] [--server hypercorn]

The server gets one core and the client the others (Linux). Exits with 1 if the mean is over 2% off.
"""

import argparse
import asyncio
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import aiohttp

TOLERANCE = 0.02
MESSAGES = [{"role": "user", "content": "Go."}]
# A route's body without its cap, the cap's name, and what marks a line with a token.
ROUTES: dict[str, tuple[dict[str, Any], str, bytes]] = {
    "chat/completions": ({"messages": MESSAGES}, "max_completion_tokens", b'"content":" '),
    "completions": ({"prompt": "Go."}, "max_tokens", b'"text":" '),
    "responses": ({"input": "Go."}, "max_output_tokens", b'"delta":" '),
    "messages": ({"messages": MESSAGES}, "max_tokens", b'"text":" '),
}


@contextmanager
def serving(server: str, itl: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {first})
    flags = [f"--port={port}", f"--server={server}", f"--itl={itl}", "--store=memory"]
    command = [sys.executable, "-m", "gateway", "serve", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        os.sched_setaffinity(0, others or {first})
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            else:
                sys.exit(f"The server did not start. Try: gateway serve {' '.join(flags)}")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


async def gaps_of(session: aiohttp.ClientSession, route: str, tokens: int) -> list[float]:
    fields, cap, mark = ROUTES[route]
    body = {"model": "any", "stream": True, "ignore_eos": True, cap: tokens, **fields}
    async with session.post(f"/v1/{route}", json=body) as response:
        times = [time.perf_counter() async for line in response.content if mark in line]
    if len(times) < tokens - 1:  # the first token may have no space before it
        sys.exit(f"/{route} gave {len(times)} of {tokens} tokens.")
    return [(after - before) * 1000 for before, after in pairwise(times)]


async def measure(url: str, streams: int, tokens: int, itl: float) -> bool:
    kept = True
    print(f"{'route':<18}{'mean ms':>9}{'off':>9}{'p50':>8}{'p99':>8}")
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as session:
        for route in ROUTES:
            await gaps_of(session, route, 2)  # a route's first request imports its models
            by_stream = await asyncio.gather(*[gaps_of(session, route, tokens) for _ in range(streams)])
            gaps = [gap for stream in by_stream for gap in stream]
            mean, percentiles = statistics.fmean(gaps), statistics.quantiles(gaps, n=100)
            print(f"{route:<18}{mean:9.3f}{mean / itl - 1:+9.2%}{percentiles[49]:8.1f}{percentiles[98]:8.1f}")
            kept = kept and abs(mean / itl - 1) <= TOLERANCE
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--itl", type=float, default=20, help="milliseconds between tokens")
    parser.add_argument("--tokens", type=int, default=200, help="in each answer")
    parser.add_argument("--server", default="hypercorn", choices=["hypercorn", "uvicorn"])
    args = parser.parse_args()
    with serving(args.server, args.itl) as url:
        kept = asyncio.run(measure(url, args.streams, args.tokens, args.itl))
    sys.exit(not kept)


if __name__ == "__main__":
    main()
