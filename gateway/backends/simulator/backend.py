"""The simulator as a backend: it plans an answer, then lets it out on time."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import partial
from itertools import islice
from random import Random
from time import monotonic
from typing import Any

from gateway.backends.simulator import media
from gateway.backends.simulator.answers import Author, Passage, PlannedAnswer
from gateway.backends.simulator.pacing import Engine
from gateway.backends.simulator.script import Delay, Script, Step
from gateway.backends.simulator.threads import SMALL, compute
from gateway.backends.simulator.words import logprob_of
from gateway.config.simulator import SimulatorOptions
from gateway.config.tables import converted, within
from gateway.core.backend import Abilities, Backend, Drawing, Embeddings, Load, Plan, TokenCount
from gateway.core.context import Context
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.core.events import Event, Events, Finish, Usage
from gateway.core.items import Reasoning, Text
from gateway.core.prices import Price
from gateway.core.turn import EmbeddingTask, ImageTask, RouteTask, Turn, Work
from gateway.tokens import BUILTIN, count_prompt, load_tokenizer
from gateway.tokens.prompt import prompts_of

_HONOURS = frozenset(
    {"max_output_tokens", "logprobs", "seed", "prefill", "suffix", "echo", "json_schema", "json_object"}
    | {
        "prompt",
        "prompt_tokens",
        "prompt_token_ids",
        "images",
        "files",
        "audio",
        "file_ids",
        "video_url",
        "input_video",
    }
    | {"tool_choice.none", "tool_choice.required", "tool_choice.named", "tool_choice.allowed"}
    | {"parallel_tool_calls", "strict", "defer_loading", "reasoning_effort", "thinking", "thinking_budget"}
    | {"dimensions", "n", "size", "output_format", "partial_images"}
)
_INVENTING = Abilities("simulator", _HONOURS | {"min_tokens", "ignore_eos", "grammar"})
# A script's author plays the model, and reads the settings in `asked`. Its answers are still checked.
_SCRIPTED = Abilities(
    "simulator", _HONOURS | {"temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty"}
)


class Simulator(Backend):
    def __init__(
        self,
        options: SimulatorOptions | None = None,
        script: Iterable[Step] | None = None,
        price: Mapping[str, float] | None = None,
    ) -> None:
        with within("price"):
            self._price = None if price is None else converted(price, Price, "price")
        self.options = options = options or SimulatorOptions()
        self.abilities = _INVENTING
        self.script = Script()
        self.asked: list[Turn] = []  # kept only with a script
        # Apart, so that which requests fail does not depend on how the streams' tokens interleave.
        self._failures = Random(options.random_seed)
        self._engine = Engine(options, Random(self._failures.random()))
        self._author: Author | None = None
        self._started_at = 0.0
        if script is not None:
            self.say()
            self.script.extend(script)

    def say(self, *steps: Step) -> None:
        """Add answers, one for each request. From now on the simulator says nothing else."""
        self.script.extend(steps)
        self.abilities = _SCRIPTED

    async def start(self) -> None:
        if self.options.tokenizer != BUILTIN.name:
            await self._load()
        self._started_at = self._started_at or monotonic()

    async def plan(self, work: Work, ctx: Context) -> Plan:
        if (wait := self._seconds_until(self.options.inference_ready_delay_seconds)) > 0:
            message = "The simulator is not ready yet (inference_ready_delay_seconds)."
            raise GatewayError(message, status=503, code="service_unavailable", retry_after=wait)
        plan = await (self._plan_route(work) if isinstance(work, RouteTask) else super().plan(work, ctx))

        def answer(work: Work, ctx: Context) -> AsyncGenerator[Any, None]:
            ctx.answer_info.price = self._price  # only now, since it may have been planned as a fallback
            return plan.answer(work, ctx)

        return Plan(plan.work, answer, plan.verdicts)

    async def generate(self, turn: Turn, ctx: Context) -> Events:
        arrived = monotonic()
        plan = await self._plan(turn)
        counts = not any(isinstance(step, Usage) for step in plan.steps)
        opening: list[Event] = [Usage(plan.input_tokens)] if counts else []
        if plan.echo:
            opening.append(plan.echo)
        previous = plan.last_prompt_token
        finish = Finish()
        reasoning_tokens = 0
        with self._engine.admit(arrived, plan.input_tokens, plan.output_tokens) as pace:
            for step in plan.steps:
                if isinstance(step, Delay):
                    await pace.pause(step.ms)
                    continue
                if isinstance(step, GatewayError):
                    if pace.tokens and counts:
                        yield Usage(0, pace.tokens, reasoning_tokens=reasoning_tokens)
                    raise step.with_traceback(None)
                while opening:
                    yield opening.pop(0)
                if isinstance(step, Finish):
                    finish = step
                elif not isinstance(step, Passage):
                    yield step
                else:
                    length = min(step.length, plan.output_tokens - pace.tokens)
                    scored = step.event_of is str and turn.logprobs is not None
                    for token in islice(step.tokens, length):
                        await pace.token()
                        if step.opening:
                            yield step.opening
                            step.opening = None
                        if scored:
                            yield Text(token, [logprob_of(token, previous, turn.logprobs or 0)])
                            previous = token
                        else:
                            yield step.event_of(token)
                    if step.event_of is Reasoning:
                        reasoning_tokens += length
                    if length < step.length:
                        finish = Finish("length")
                        break
        for event in opening:
            yield event
        if counts:
            yield Usage(0, pace.tokens, reasoning_tokens=reasoning_tokens)
        yield finish

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        return TokenCount(await self._count(turn), estimated=False)

    async def embed(self, task: EmbeddingTask, ctx: Context) -> Embeddings:
        arrived = monotonic()
        dimensions = media.dimensions_of(task.dimensions, len(task.inputs))
        self._fail_by_chance()
        usage = Usage(await self._count(task))
        contents = [str(task.messages)] if task.messages else task.inputs  # its media count too
        vectors = await compute(
            lambda: [media.embedding_of(content, dimensions) for content in contents],
            heavy=dimensions * len(task.inputs) > SMALL,
        )
        ms = self.options.embedding_base_latency + self.options.embedding_per_input_latency * len(vectors)
        await self._engine.process(arrived, usage.input_tokens, ms)
        return Embeddings(vectors, usage)

    async def draw(self, task: ImageTask, ctx: Context) -> AsyncGenerator[Drawing | Usage, None]:
        """Each picture, a preview too, takes the time of one token."""
        arrived = monotonic()
        if task.output_format not in (None, "png"):
            raise GatewayError("The simulator draws only 'png'.", param="output_format")
        width, height = media.sides_of(task.size)
        self._fail_by_chance()
        input_tokens = await self._count(task)
        previews = task.partial_images if task.stream else 0
        with self._engine.admit(arrived, input_tokens, task.n * (previews + 1)) as pace:
            for number in range(task.n):
                for stage in range(previews + 1):
                    done = (stage + 1) / (previews + 1)
                    data = await asyncio.to_thread(
                        media.png_of, f"{number + task.seed} {task.prompt}", width, height, done
                    )
                    await pace.token()
                    yield Drawing(data, "png", f"{width}x{height}", stage if stage < previews else None)
        yield Usage(input_tokens, pace.tokens)

    def take_load(self) -> Load:
        return self._engine.take_load()

    async def model_names(self) -> list[str]:
        options = self.options
        if options.disable_models_endpoint:
            raise GatewayError("The simulator lists no models (disable_models_endpoint).", status=404)
        return [] if self._seconds_until(options.models_ready_delay_seconds) > 0 else [options.default_model]

    def _seconds_until(self, delay: float) -> float:
        return self._started_at + delay - monotonic()

    async def _plan_route(self, task: RouteTask) -> Plan:
        from gateway.backends.simulator.routes import SimulatedRoutes

        author = self._author or await self._load()
        return SimulatedRoutes(self, self._engine, author.tokenizer, self._fail_by_chance).plan(task)

    async def _plan(self, turn: Turn) -> PlannedAnswer:
        # Before the first wait, so that concurrent requests get their answers in order of arrival.
        self._fail_by_chance()
        scripted = None
        if self.abilities is _SCRIPTED:
            self.asked.append(turn)
            scripted = self.script.take()
        author = self._author or await self._load()
        (prompt,) = prompts_of(turn)
        heavy = len(prompt) > SMALL or bool(turn.tools or turn.format or turn.echo)
        return await compute(partial(author.plan, turn, prompt, scripted), heavy)

    async def _count(self, work: Work) -> int:
        author = self._author or await self._load()
        heavy = sum(map(len, prompts_of(work))) > SMALL
        return await compute(partial(count_prompt, work, author.tokenizer), heavy)

    async def _load(self) -> Author:
        name, revision = self.options.tokenizer_name, self.options.tokenizer_revision
        tokenizer = await compute(partial(load_tokenizer, name, revision), heavy=name != BUILTIN.name)
        self._author = Author(tokenizer, self.options.tool_rounds)
        return self._author

    def _fail_by_chance(self) -> None:
        if self.options.error_rate and self._failures.random() * 100 < self.options.error_rate:
            raise GatewayError("The simulator failed on purpose (error_rate).", status=500, code=SERVER_ERROR)
