"""Paces the cycle collector, in a process that is ours.

A full collection walks every open stream's objects while nothing else runs. With 5,000 streams that is a
second, and 28% of the CPU while they open. So with many runs it waits until the heap has outgrown what they
explain, which leaves 9%, and no pause over 0.1 s.
"""

import asyncio
import gc
import sys
from collections.abc import Sized

# Requests leave few cycles. At Python's own thresholds, looking for them is 7% of a streamed echo's CPU.
USUAL = (10_000, 10, 10)
CROWDED = (100, 2, 2**30)
CROWD = 300  # runs
BLOCKS_PER_RUN = 1000  # about twice what a stream takes
LOOK_SECONDS, CROWDED_LOOK_SECONDS = 0.25, 0.1


def collect_seldom() -> None:
    """Call this first. At Python's own thresholds, a seventh of the start goes into collections."""
    gc.set_threshold(*USUAL)


async def pace_collections(runs: Sized) -> None:
    gc.freeze()  # what the imports made stays, and need not be walked again
    collect_seldom()
    live = sys.getallocatedblocks()
    crowded = False
    while True:
        await asyncio.sleep(CROWDED_LOOK_SECONDS if crowded else LOOK_SECONDS)
        crowded = len(runs) >= CROWD
        gc.set_threshold(*CROWDED if crowded else USUAL)
        if not crowded:
            continue
        # A delta frees as many objects as it makes, so the threshold would let the young ones pile up,
        # until collecting them stops 5,000 streams for 50 ms.
        gc.collect(1)
        if sys.getallocatedblocks() > 2 * live + BLOCKS_PER_RUN * len(runs):
            gc.collect()
            live = sys.getallocatedblocks()
