import asyncio
from functools import partial
from time import monotonic

from gateway.runtime.alarms import Alarms


async def test_each_rings_once_in_order_and_never_early_unless_cancelled():
    alarms, rung, last = Alarms(), [], asyncio.Event()

    def ring(number, since):
        rung.append((number, monotonic() - since >= 0.02))

    for number in range(30):
        alarms.set(0.02, callback := partial(ring, number, monotonic()))
        if number % 3 == 0:
            alarms.cancel(0.02, callback)
        await asyncio.sleep(0.05 if number == 10 else 0.002)
    alarms.set(0.02, last.set)
    await last.wait()
    assert rung == [(number, True) for number in range(30) if number % 3]
