"""When each token is due. Deadlines count from the one before, so lateness does not add up."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from time import monotonic

from gateway.config.simulator import SimulatorOptions
from gateway.core.backend import Load

# A stream that never has to wait still lets the others run after this many tokens.
_TOKENS_PER_TURN = 256
_STEPS_REMEMBERED = 1024


class StepQueue:
    """The scheduler's bookings for one kind of work, by step. Nothing ticks: a request books and sleeps."""

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._booked: Counter[int] = Counter()
        self._next_sweep = 0

    def book(self, after: float, units: int, capacity: int) -> float:
        """The end of the step that finishes this work, if it may start at `after`."""
        step = int(after / self._step_seconds + 0.001)  # `after` is often a step's end
        if step >= self._next_sweep:
            self._booked = Counter({s: n for s, n in self._booked.items() if s > step - _STEPS_REMEMBERED})
            self._next_sweep = step + _STEPS_REMEMBERED
        while units:
            step += 1
            served = min(units, max(capacity - self._booked[step], 0))
            self._booked[step] += served
            units -= served
        # Those that booked first wake first and so book first again: under overload, all take turns.
        return (step + self._booked[step] / capacity / 2000) * self._step_seconds


class Engine:
    """The capacity that one simulator's requests share."""

    def __init__(self, options: SimulatorOptions, random: Random) -> None:
        self.options = options
        self.in_flight = 0
        self.decoding = 0
        self.output_tokens = 0  # like the input tokens, since the load was last taken
        self._input_tokens = 0
        self._processing = 0
        self._paces: set[Pace] = set()
        self._random = random
        self._prefill = StepQueue(options.scheduler_step_ms / 1000)
        self._decode = StepQueue(options.scheduler_step_ms / 1000)

    @contextmanager
    def admit(self, arrived: float, input_tokens: int, output_tokens: int) -> Iterator["Pace"]:
        pace = Pace(self, arrived, input_tokens, output_tokens)
        self.in_flight += 1
        self._input_tokens += input_tokens
        self._paces.add(pace)
        try:
            yield pace
        finally:
            self.in_flight -= 1
            self.decoding -= pace.tokens > 0
            self._paces.remove(pace)

    async def process(self, arrived: float, input_tokens: int, ms: float) -> None:
        """Take this long over work that writes no tokens. It does not slow the answers that do."""
        self._input_tokens += input_tokens
        self._processing += 1
        try:
            if not self.options.fast:
                await sleep_until(arrived + ms / 1000)
        finally:
            self._processing -= 1

    def take_load(self) -> Load:
        waiting, running = self.in_flight - self.decoding, self.decoding + self._processing
        held = sum(pace.input_tokens + pace.tokens for pace in self._paces)
        load = Load(waiting, running, held, self._input_tokens, self.output_tokens)
        self._input_tokens = self.output_tokens = 0
        return load

    def first_token_due(self, arrived: float, input_tokens: int) -> float:
        o = self.options
        jitter = self._jitter(o.ttft_jitter_cv)
        if o.scheduler_enabled:
            chunks = max(math.ceil(input_tokens / o.scheduler_prefill_chunk_tokens), 1)
            due = self._prefill.book(arrived, chunks, o.scheduler_max_prefill_chunks_per_step)
            return due + max(jitter - 1, 0) * o.ttft / 1000
        load = o.ttft_per_isl_token_ms * input_tokens + o.ttft_concurrency_quad_ms * self.in_flight**2
        return arrived + (o.ttft + load) * jitter / 1000

    def next_token_due(self, last: float, output_tokens: int) -> float:
        o = self.options
        jitter = self._jitter(o.itl_jitter_cv)
        if o.scheduler_enabled:
            return self._decode.book(last, 1, self._batch_size()) + max(jitter - 1, 0) * o.itl / 1000
        load = o.itl_per_osl_token_ms * output_tokens + o.itl_concurrency_lin_ms * self.in_flight
        return last + (o.itl + load) * jitter / 1000

    def _batch_size(self) -> int:
        o = self.options
        if not o.scheduler_goodput_collapse_enabled:
            return o.scheduler_max_batch_size
        overload = max(self.decoding / o.scheduler_max_batch_size - o.scheduler_goodput_collapse_threshold, 0)
        share = max(1 - overload * o.scheduler_goodput_collapse_slope, o.scheduler_goodput_collapse_floor)
        return max(int(o.scheduler_max_batch_size * share), 1)

    def _jitter(self, cv: float) -> float:
        """A lognormal factor with mean 1."""
        if not cv:
            return 1.0
        variance = math.log1p(cv * cv)
        return self._random.lognormvariate(-variance / 2, math.sqrt(variance))


class Pace:
    """One answer's clock."""

    def __init__(self, engine: Engine, arrived: float, input_tokens: int, output_tokens: int) -> None:
        self.tokens = 0
        self._engine = engine
        self._due = arrived
        self.input_tokens = input_tokens
        self._output_tokens = output_tokens

    async def token(self) -> None:
        """Wait until the next token is due."""
        engine = self._engine
        if engine.options.fast:
            pass
        elif self.tokens:
            self._due = engine.next_token_due(self._due, self._output_tokens)
            await sleep_until(self._due)
        else:
            self._due = engine.first_token_due(self._due, self.input_tokens)
            await sleep_until(self._due)
            # Catching up on a late first token would shorten the gaps that a client measures.
            self._due = max(self._due, monotonic())
        engine.decoding += not self.tokens
        engine.output_tokens += 1
        self.tokens += 1
        if not self.tokens % _TOKENS_PER_TURN:
            await asyncio.sleep(0)

    async def pause(self, ms: float) -> None:
        self._due = max(self._due, monotonic()) + ms / 1000
        await sleep_until(self._due)


async def sleep_until(due: float) -> None:
    # Not the loop's clock: uvloop's counts whole milliseconds.
    if (wait := due - monotonic()) > 0:
        await asyncio.sleep(wait)
