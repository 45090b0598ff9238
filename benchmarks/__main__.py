"""python -m benchmarks [SUITE ...]: installs the peers, then measures with no network but loopback."""

import argparse
import os
import resource
import socket
import subprocess
import sys
import time
from pkgutil import resolve_name

import uvloop

from benchmarks import processes
from benchmarks.tables import median_table

# Each suite's function, its peers, and how often it is run. One that counts bytes or takes long is run once.
SUITES = {
    "hosting": ("compare:hosting", ["azure"], 3),
    "cold": ("compare:cold", ["azure"], 1),
    "proxy": ("compare:proxy", ["litellm", "smg"], 3),
    "capacity": ("capacity:capacity", ["litellm", "smg"], 3),
    "steps": ("durable:steps", ["dbos"], 3),
    "graph": ("graphs:turns", ["aegra"], 3),
    "thread": ("graphs:thread_bytes", ["aegra"], 1),
    "history": ("storage:history", [], 1),
    "background": ("background:background", [], 3),
    "recovery": ("durable:recovery", [], 3),
    "throughput": ("replicas:throughput", [], 3),
    "replicas": ("replicas:replicas", [], 1),
    "features": ("features:features", [], 1),
    "interfaces": ("interfaces:interfaces", [], 1),
    "waiting": ("durable:waiting", [], 1),
    "streams": ("scale:streams", [], 1),
    "growth": ("scale:growth", [], 1),
    "million": ("scale:million", [], 1),
    "search": ("search:search", [], 1),
    "memory": ("scale:memory", [], 1),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: all")
parser.add_argument(
    "--seconds", type=float, default=1.5, help="of load for each case on each server, in a run"
)
parser.add_argument("--runs", type=int, help="of each suite, whose median is shown; default: 3 for most")
parser.add_argument("--case", default="", help="only the cases with this in their name")
parser.add_argument("--server", action="append", help="only the servers with this in their name")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite {min(unknown)}")
suites = [SUITES[name] for name in options.suites or SUITES]

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    for peer in {peer for _, peers, _ in suites for peer in peers}:
        processes.install(peer)
    # The peers call out by default.
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])]
    os.execvp("unshare", [*unshare, sys.executable, "-m", "benchmarks", *sys.argv[1:]])

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.sched_setaffinity(0, {processes.LOAD_CORE})
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


async def tables_of(suite):
    """Each run's own tables go to the standard error."""
    started, tables = (
        time.monotonic(),
        [table async for table in resolve_name(f"benchmarks.{suite}")(options)],
    )
    print(
        *tables, f"\n{suite} took {time.monotonic() - started:.0f} s", sep="\n", file=sys.stderr, flush=True
    )
    return tables


for suite, _, default_runs in suites:
    runs = [uvloop.run(tables_of(suite)) for _ in range(options.runs or default_runs)]
    for same in zip(*runs, strict=True):
        print(median_table(same), flush=True)
