"""python -m tests.chaos --responses 10000 --kills 100"""

import argparse
import asyncio
import tempfile

from tests.chaos.run import run
from tests.chaos.sabotage import SABOTAGES
from tests.support import Postgres

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--responses", type=int, default=10_000)
parser.add_argument("--kills", type=int, default=100)
parser.add_argument("--deploys", type=int, default=3, help="rolling restarts behind each balancer")
parser.add_argument(
    "--examples", action="store_true", help="also the support and research agents of examples/"
)
parser.add_argument(
    "--sabotage", dest="sabotages", nargs="*", choices=SABOTAGES, default=(), help="the check must then fail"
)
folder, postgres = tempfile.mkdtemp(prefix="gateway-chaos-"), Postgres()
try:
    faults, tally = asyncio.run(run(folder, postgres, **vars(parser.parse_args())))
finally:
    postgres.remove()
print(*faults[:50], tally, f"{len(faults)} faults. The replicas' logs are in {folder}", sep="\n")
raise SystemExit(bool(faults))
