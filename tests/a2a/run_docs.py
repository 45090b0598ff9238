"""Runs the example of docs/a2a.md as it is written. The test starts this in a network namespace."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, Process
from tests.test_docs import blocks

if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    page = ROOT / "docs/a2a.md"
    agent, client = blocks(page, "python")
    (Path.home() / "shop.py").write_text(agent)
    server = Process("shop.py", "--port", 8088, cwd=Path.home())
    try:
        subprocess.run([sys.executable, "-c", client], check=True)
        subprocess.run(blocks(page, "sh")[0], shell=True, check=True)
    finally:
        server.kill()
