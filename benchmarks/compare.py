"""The gateway, its peers and bare Starlette on the same cases."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from benchmarks import cases, processes
from benchmarks.load import measure_in_turns, percentile_ms
from benchmarks.tables import table

KINDS = ("hypercorn", "uvicorn")
OURS = [f"gateway, {kind}" for kind in KINDS]


async def hosting(options):
    servers = [processes.azure(), *map(processes.gateway, KINDS), *map(processes.floor, KINDS)]
    results = await _measured(servers, cases.HOSTING, options)
    _report("Hosting", results, [("Azure AgentServer", ours) for ours in OURS])


async def proxy(options):
    async with processes.upstream() as upstream:
        url = f"http://127.0.0.1:{upstream.port}/v1"
        ours = [processes.gateway(kind, "--upstream", url, target=()) for kind in KINDS]
        floors = [processes.floor(kind, url) for kind in KINDS]
        results = await _measured(
            [processes.litellm(url), processes.smg(url), *ours, *floors], cases.PROXY, options
        )
    _report("In front of a Chat upstream", results, [("LiteLLM", OURS[0]), ("smg", OURS[1])])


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
    table("Cold", ["server", "start to first answer's end, ms (median of 9)", "idle memory, MB"], rows)


async def _measured(servers, all_cases, options):
    """A new process for each case, so that none pays for what an earlier one stored."""
    results = {}
    for case in all_cases:
        if options.case not in case.name:
            continue
        async with AsyncExitStack() as stack:
            checked = []
            for server in servers:
                only_relays = all_cases is cases.PROXY and server.name.startswith(("smg", "Starlette"))
                wanted = any(word in server.name for word in options.server or [""])
                if wanted and not (only_relays and case.path != cases.CHAT):
                    await stack.enter_async_context(server)
                    if server.name == "smg":
                        await server.until_ok("/readiness")
                    checked.append((server, *await case.checked(server)))
            results[case.name] = await measure_in_turns(checked, options.seconds)
    return results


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
    table(f"{title}: CPU ms per request", ["case", *names, *(f"{a} ÷ {b}" for a, b in pairs)], rows)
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
    table(f"{title}: throughput and latency", columns, rows)
