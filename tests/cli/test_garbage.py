import subprocess
import sys

SCRIPT = """
import asyncio, gc, weakref
from gateway.cli import garbage

class Node:
    pass

async def main():
    garbage.LOOK_SECONDS = garbage.CROWDED_LOOK_SECONDS = 0.001
    pacing = asyncio.create_task(garbage.pace_collections(range(garbage.CROWD)))
    await asyncio.sleep(0.02)
    streams = [Node() for _ in range(5000)]
    for index in range(len(streams)):
        streams[index] = Node()  # as a delta does: one freed, one made
    await asyncio.sleep(0.02)
    assert len(gc.get_objects(0) + gc.get_objects(1)) < 1000, "young objects pile up"
    node = Node()
    node.cycle, alive = node, weakref.ref(node)
    gc.collect()  # makes it old
    del node
    ballast = [[] for _ in range(200_000)]
    await asyncio.sleep(0.02)
    assert alive(), "the streams explain this much"
    ballast += [[] for _ in range(800_000)]
    await asyncio.sleep(0.02)
    assert not alive()

asyncio.run(main())
"""


def test_a_crowd_puts_off_full_collections_until_the_heap_outgrows_it():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
