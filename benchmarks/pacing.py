"""How closely the simulator keeps its pace: the gaps between tokens that a client measures.

    python -m benchmarks.pacing [--streams 200] [--itl 20] [--tokens 200] [--server hypercorn]

The server gets one core and the client another (Linux). Exits with 1 if the mean is over 2% off.
"""

import argparse
import asyncio
import os
import statistics
import sys
import time
from itertools import pairwise
from typing import Any

import aiohttp

from benchmarks.processes import LOAD_CORE, gateway

TOLERANCE = 0.02
MESSAGES = [{"role": "user", "content": "Go."}]
# A route's body without its cap, the cap's name, and what marks a line with a token.
ROUTES: dict[str, tuple[dict[str, Any], str, bytes]] = {
    "chat/completions": ({"messages": MESSAGES}, "max_completion_tokens", b'"content":" '),
    "completions": ({"prompt": "Go."}, "max_tokens", b'"text":" '),
    "responses": ({"input": "Go."}, "max_output_tokens", b'"delta":" '),
    "messages": ({"messages": MESSAGES}, "max_tokens", b'"text":" '),
}


async def gaps_of(session: aiohttp.ClientSession, route: str, tokens: int) -> list[float]:
    fields, cap, mark = ROUTES[route]
    body = {"model": "any", "stream": True, "ignore_eos": True, cap: tokens, **fields}
    async with session.post(f"/v1/{route}", json=body) as response:
        times = [time.perf_counter() async for line in response.content if mark in line]
    if len(times) < tokens - 1:  # the first token may have no space before it
        sys.exit(f"/{route} gave {len(times)} of {tokens} tokens.")
    return [(after - before) * 1000 for before, after in pairwise(times)]


async def measure(kind: str, streams: int, tokens: int, itl: float) -> bool:
    kept = True
    print(f"{'route':<18}{'mean ms':>9}{'off':>9}{'p50':>8}{'p99':>8}")
    connector = aiohttp.TCPConnector(limit=0)
    server = gateway(kind, f"--itl={itl}", "--store=memory", target=())
    url = f"http://127.0.0.1:{server.port}"
    async with server, aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as session:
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
    os.sched_setaffinity(0, {LOAD_CORE})
    kept = asyncio.run(measure(args.server, args.streams, args.tokens, args.itl))
    sys.exit(not kept)


if __name__ == "__main__":
    main()
