import asyncio

from gateway.core.timers import Timers


async def test_timers_fire_in_order_unless_cancelled_and_a_failure_drops_none():
    timers, fired, last = Timers(), [], asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda loop, about: fired.append("failed"))
    timers.set(0.05, last.set)
    timers.set(0.01, cancelled := lambda: fired.append("cancelled"))
    timers.set(0.01, lambda: 1 / 0)
    timers.set(0.01, lambda: fired.append("kept"))
    timers.cancel(0.01, cancelled)
    await last.wait()
    assert fired == ["failed", "kept"]
