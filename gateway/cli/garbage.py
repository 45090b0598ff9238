"""Paces the cycle collector, in a process that is ours.

A full collection walks every open stream's objects while nothing else runs: most of a second for 5,000
streams. So under such a crowd it waits until the heap has outgrown what the streams explain.
"""

import asyncio
import gc
import sys
from collections.abc import Sized

# Requests leave few cycles, so looking for them less often saves about a twentieth of the CPU.
USUAL = (10_000, 10, 10)
CROWDED = (100, 2, 2**30)
CROWD = 300  # runs
BLOCKS_PER_RUN = 1000  # about twice what a stream takes
LOOK_SECONDS, CROWDED_LOOK_SECONDS = 0.25, 0.1


async def pace_collections(runs: Sized) -> None:
    gc.freeze()  # what the imports made stays, and need not be walked again
    gc.set_threshold(*USUAL)
    live = sys.getallocatedblocks()
    crowded = False
    while True:
        await asyncio.sleep(CROWDED_LOOK_SECONDS if crowded else LOOK_SECONDS)
        crowded = len(runs) >= CROWD
        gc.set_threshold(*CROWDED if crowded else USUAL)
        if not crowded:
            continue
        # A delta frees as many objects as it makes, so the threshold would let the young ones pile up.
        gc.collect(1)
        if sys.getallocatedblocks() > 2 * live + BLOCKS_PER_RUN * len(runs):
            gc.collect()
            live = sys.getallocatedblocks()
