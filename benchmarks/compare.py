"""The gateway, its peers and bare Starlette on the same cases."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from benchmarks import cases, processes
from benchmarks.load import measure_in_turns, percentile_ms
from benchmarks.tables import Table

KINDS = ("hypercorn", "uvicorn")
OURS = [f"gateway, {kind}" for kind in KINDS]


async def hosting(options):
    """A new process for each case, so that none pays for what an earlier one stored."""
    results = {}
    for case in [case for case in cases.HOSTING if options.case in case.name]:
        servers = [processes.azure(), *map(processes.gateway, KINDS), *map(processes.floor, KINDS)]
        async with AsyncExitStack() as stack:
            results[case.name] = await _measured(await _started(stack, servers, options), case, options)
    for table in _report("Hosting", results, [("Azure AgentServer", ours) for ours in OURS]):
        yield table


async def proxy(options):
    results = {}
    async with processes.upstream() as upstream, AsyncExitStack() as stack:
        url = f"http://127.0.0.1:{upstream.port}/v1"
        metered = processes.metered_proxy("hypercorn", url)
        translators = [processes.litellm(url), metered, *(processes.proxy(kind, url) for kind in KINDS)]
        relays = [processes.smg(url), *(processes.floor(kind, url) for kind in KINDS)]
        translators, relays = [await _started(stack, servers, options) for servers in (translators, relays)]
        for case in [case for case in cases.PROXY if options.case in case.name]:
            servers = translators + relays if case.path == cases.CHAT else translators
            results[case.name] = await _measured(servers, case, options)
        assert metered not in translators or await metered.spent_dollars() > 0
    pairs = [("LiteLLM", metered.name), ("smg", OURS[1]), (OURS[1], "Starlette, uvicorn")]
    for table in _report("In front of a Chat upstream", results, pairs):
        yield table


async def cold(options):
    starts, memory = {}, {}
    for _ in range(9):
        for server in [processes.azure(), *map(processes.gateway, KINDS)]:
            async with server:
                await cases.STREAMED_ECHO.checked(server)
                starts.setdefault(server.name, []).append(1000 * (time.perf_counter() - server.launched))
                await asyncio.sleep(0.3)
                memory[server.name] = server.megabytes()
    rows = [[name, statistics.median(times), memory[name]] for name, times in starts.items()]
    yield Table("Cold", ["server", "start to first answer's end, ms (median of 9)", "idle memory, MB"], rows)


async def _started(stack, servers, options):
    return [await stack.enter_async_context(each) for each in servers if processes.is_wanted(each, options)]


async def _measured(servers, case, options):
    return await measure_in_turns(
        [(server, *await case.checked(server)) for server in servers], options.seconds
    )


def _report(title, results, pairs):
    names = list({name: None for loads in results.values() for name in loads})
    rows = [
        [
            case,
            *(loads[name].cpu_ms if name in loads else "" for name in names),
            *(loads[a].cpu_ms / loads[b].cpu_ms if a in loads and b in loads else "" for a, b in pairs),
        ]
        for case, loads in results.items()
    ]
    yield Table(f"{title}: CPU ms per request", ["case", *names, *(f"{a} ÷ {b}" for a, b in pairs)], rows)
    rows = [
        [
            case,
            name,
            round(load.rate),
            *([percentile_ms(times, p) for p in (50, 95, 99)] for times in (load.firsts, load.lasts)),
        ]
        for case, loads in results.items()
        for name, load in loads.items()
    ]
    columns = [
        "case",
        "server",
        "requests/s",
        "first byte, ms: P50 / P95 / P99",
        "last byte, ms: P50 / P95 / P99",
    ]
    yield Table(f"{title}: throughput and latency", columns, rows)
