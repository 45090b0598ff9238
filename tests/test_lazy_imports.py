import subprocess
import sys

UNUSED = (
    "gateway.fields.enforcement",
    "gateway.models.responses",
    "gateway.pipeline.compaction",
    "gateway.pipeline.tools.loop",
    "tomllib",
)
PROGRAM = """
import asyncio, sys, gateway.cli.serve

async def main():
    async with gateway.Gateway(store="memory", drain=0).lifespan():
        await asyncio.sleep(0.05)

asyncio.run(main())
print(*sys.modules)
"""


def test_starting_imports_no_feature_that_is_not_in_use():
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60).split()
    assert "gateway.http.api" in loaded and set(loaded).isdisjoint(UNUSED)
