"""python -m benchmarks [SUITE ...]: installs the peers, then measures with no network but loopback."""

import argparse
import os
import resource
import socket
import subprocess
import sys
from pkgutil import resolve_name

import uvloop

from benchmarks import processes

SUITES = {
    "hosting": ("compare:hosting", ["azure"]),
    "cold": ("compare:cold", ["azure"]),
    "proxy": ("compare:proxy", ["litellm", "smg"]),
    "streams": ("scale:streams", []),
    "growth": ("scale:growth", []),
    "million": ("scale:million", []),
    "memory": ("scale:memory", []),
    "features": ("features:features", []),
    "steps": ("durable:steps", []),
    "waiting": ("durable:waiting", []),
    "replicas": ("replicas:replicas", []),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: all")
parser.add_argument("--seconds", type=float, default=4.5, help="of load for each case on each server")
parser.add_argument("--case", default="", help="only the cases with this in their name")
parser.add_argument("--server", action="append", help="only the servers with this in their name")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite {min(unknown)}")
suites = [SUITES[name] for name in options.suites or SUITES]

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    for peer in {peer for _, peers in suites for peer in peers}:
        processes.install(peer)
    # The peers call out by default.
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])]
    os.execvp("unshare", [*unshare, sys.executable, "-m", "benchmarks", *sys.argv[1:]])

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.sched_setaffinity(0, {processes.LOAD_CORE})
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for suite, _ in suites:
    uvloop.run(resolve_name(f"benchmarks.{suite}")(options))
