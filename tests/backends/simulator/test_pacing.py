"""Runs on a loop whose clock jumps to the next timer, so the times are exact."""

import asyncio
import selectors
import statistics
from itertools import pairwise

import pytest

from gateway.backends.simulator import Delay, Simulator, SimulatorOptions, backend, pacing
from gateway.core.turn import EmbeddingTask, Turn


class JumpingLoop(asyncio.SelectorEventLoop):
    now = 1000.0

    def __init__(self):
        selector = selectors.SelectSelector()
        selector.select = self.jump
        super().__init__(selector)

    def jump(self, seconds):
        self.now += seconds
        return []

    def time(self):
        return self.now


@pytest.fixture
def run(monkeypatch):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        for module in (backend, pacing):
            monkeypatch.setattr(module, "monotonic", runner.get_loop().time)
        yield runner.run


async def token_times(simulator, tokens=4, prompt=10, busy_ms=0):
    loop = asyncio.get_running_loop()
    turn = Turn(prompt=[1] * prompt, max_output_tokens=tokens, extra={"ignore_eos": True})
    start, times = loop.time(), []
    async for event in simulator.generate(turn, None):
        if isinstance(event, str):
            times.append(round((loop.time() - start) * 1000, 2))
            loop.now += busy_ms / 1000
    return times


async def together(count, simulator, **shape):
    return await asyncio.gather(*[token_times(simulator, **shape) for _ in range(count)])


def simulator(script=None, **options):
    return Simulator(SimulatorOptions(**options), script)


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({}, [20, 25, 30, 35]),
        ({"fast": True, "scheduler_enabled": True}, [0, 0, 0, 0]),
        ({"ttft_per_isl_token_ms": 2, "itl_per_osl_token_ms": 1}, [40, 49, 58, 67]),
        ({"scheduler_enabled": True, "scheduler_prefill_chunk_tokens": 1}, [10, 15, 20, 25]),
        ({"script": [Delay(100), ["a b", Delay(50), " c"]]}, [120, 125, 180]),
        ({"script": [[Delay(100), "a b"]], "fast": True}, [100, 100]),
    ],
)
def test_token_times(run, options, times):
    assert run(token_times(simulator(**options))) == times


def test_lateness_does_not_add_up(run):
    assert run(token_times(simulator(), tokens=101, busy_ms=3))[-1] == 20 + 100 * 5


def test_latency_grows_with_load_and_falls_back(run):
    loaded = simulator(ttft_concurrency_quad_ms=0.01, itl_concurrency_lin_ms=1)
    last = run(together(10, loaded))[-1]
    assert last[:2] == [21, 36]
    assert run(token_times(loaded))[:2] == [20.01, 26.01]


def test_an_abandoned_answer_is_no_longer_load(run):
    async def abandon_then_ask():
        loaded = simulator(itl_concurrency_lin_ms=1)
        task = asyncio.create_task(token_times(loaded, tokens=100))
        await asyncio.sleep(0.05)
        task.cancel()
        return await token_times(loaded, tokens=2)

    assert run(abandon_then_ask()) == [20, 26]


@pytest.mark.parametrize(
    ("streams", "collapse", "gap"),
    [(8, False, 5), (12, False, 7.5), (9, False, 5.625), (20, False, 12.5), (20, True, 25)],
)
def test_the_scheduler_shares_its_batch(run, streams, collapse, gap):
    scheduled = simulator(
        scheduler_enabled=True, scheduler_max_batch_size=8, scheduler_goodput_collapse_enabled=collapse
    )
    for times in run(together(streams, scheduled, tokens=120)):
        assert (times[70] - times[10]) / 60 == pytest.approx(gap, rel=0.05)


def test_prompts_queue_for_the_scheduler(run):
    times = run(together(3, simulator(scheduler_enabled=True), prompt=8192, tokens=1))
    assert times == [[10], [20], [30]]


def test_jitter_keeps_the_mean_and_follows_the_seed(run):
    def gaps():
        times = run(token_times(simulator(itl_jitter_cv=0.5, random_seed=3), tokens=2000))
        return [after - before for before, after in pairwise(times)]

    assert gaps() == pytest.approx(gaps(), abs=0.02)
    assert statistics.mean(gaps()) == pytest.approx(5, rel=0.05)
    assert statistics.stdev(gaps()) == pytest.approx(2.5, rel=0.1)
    firsts = [
        times[0] for times in run(together(1000, simulator(ttft_jitter_cv=0.2, random_seed=3), tokens=1))
    ]
    assert (statistics.mean(firsts), statistics.stdev(firsts)) == pytest.approx((20, 4), rel=0.1)


def test_embedding_latency(run):
    async def elapsed():
        await simulator().embed(EmbeddingTask(inputs=["a", "b", "c"]), None)
        return asyncio.get_running_loop().time() - JumpingLoop.now

    assert run(elapsed()) == pytest.approx(0.016)
