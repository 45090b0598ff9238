"""Experiments that show whether a server acts on a field. Each compares an answer with a control."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import msgspec

from gateway.backends.upstream.pool import MISADDRESSED
from gateway.backends.upstream.probe_client import ProbeClient, Reply
from gateway.core.errors import CONTEXT_LENGTH, SERVER_ERROR, GatewayError
from gateway.core.items import Image, Item, Message, Reasoning, Text, Tool, ToolCall, ToolResult, user_message
from gateway.core.turn import Format, ToolChoice

Result = Literal["honoured", "ignored", "refused", "unclear"]
Probe = Callable[[], Awaitable[bool | None]]  # None: the model's answers show nothing either way

STORY = "Tell me a long story about a lighthouse keeper."
HELLO = "Say hello in one word. Use no tools and no JSON."
WEATHER = "What is the weather in Oslo? Use the tool."
FILLER = "One two three four five six seven eight nine ten. " * 4
OVERFLOW_WORDS = 6000  # past the smallest default window, 4,096 tokens
BLACK_SQUARE = (  # 448 pixels wide, so that it costs more tokens than a placeholder for it
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAcAAAAHAAQAAAAAdXoXeAAAAL0lEQVR42u3BAQEAAACCIP+vbkhAAQ"
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAwK8BY8AAAXRJYQwAAAAASUVORK5CYII="
)


def _object(**properties: Any) -> dict[str, Any]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


TOOLS = [
    Tool("get_weather", "The weather in a city.", _object(city={"type": "string"})),
    Tool("get_time", "The time in a zone.", _object(zone={"type": "string"})),
]


class Finding(msgspec.Struct):
    name: str
    key: Literal["honours", "extra_fields"] | None  # where a profile lists it. None: it is a quirk
    result: Result
    remark: str = ""


class Probes:
    """`quirks` gathers profile keys as they are found, and later probes use them."""

    def __init__(self, client: ProbeClient) -> None:
        self._client = client
        self._ask = client.ask
        self.quirks = client.quirks
        self._story = Reply()
        self._varies = False

    async def run(self) -> AsyncIterator[Finding]:
        """Raises if the server does not answer a plain request."""
        greet = partial(self._ask, HELLO, max_output_tokens=None, temperature=None, limit=1)
        await self._first_that_works("stream_usage", [True, False], greet)
        fields: dict[str, Probe] = {
            "max_output_tokens": self._cap,
            "thinking": self._thinking,
            "temperature": self._temperature,
            "top_p": partial(self._narrows, top_p=0.001),
            "top_k": partial(self._narrows, top_k=1),
            "seed": partial(self._narrows, seed=7),
            "presence_penalty": partial(self._changes, {"presence_penalty": -2}, {"presence_penalty": 2}),
            "frequency_penalty": partial(self._changes, {"frequency_penalty": -2}, {"frequency_penalty": 2}),
            "logit_bias": partial(self._changes, {"logit_bias": {"1000": 100}}),
            "stop": self._stop,
            "logprobs": self._logprobs,
            "json_schema": self._json_schema,
            "json_object": self._json_object,
            "tool_choice.none": self._none,
            "tool_choice.required": self._required,
            "tool_choice.named": partial(self._only_time, named=True),
            "tool_choice.allowed": partial(self._only_time, named=False),
            "parallel_tool_calls": self._single,
            "strict": self._strict,
            "reasoning_effort": self._effort,
            "prefill": self._prefill,
            "images": self._images,
            "prompt": partial(self._completes, "Once upon a time"),
            "prompt_tokens": partial(self._completes, [1000, 1001, 1002]),
            "echo": self._echo,
        }
        extras: dict[str, Probe] = {
            "min_p": partial(self._narrows, extra={"min_p": 1.0}),
            "repetition_penalty": partial(self._changes, {"extra": {"repetition_penalty": 2}}),
            "repeat_penalty": partial(self._changes, {"extra": {"repeat_penalty": 2}}),
            "ignore_eos": partial(self._prolongs, ignore_eos=True),
            "min_tokens": partial(self._prolongs, min_tokens=60),
        }
        quirks: dict[str, Probe] = {
            "usage in streams": self._stream_usage,
            "developer role": partial(self._reads_role, "developer_role"),
            "late system message": partial(self._reads_role, "late_system"),
            "reasoning in history": self._replay,
            "token counting": self._counting,
            "error on overflow": self._overflow,
        }
        for name, probe in fields.items():
            if self._client.can_send(name):
                yield Finding(name, "honours", *await _outcome(probe))
        for name, probe in extras.items():
            yield Finding(name, "extra_fields", *await _outcome(probe))
        for name, probe in quirks.items():
            yield Finding(name, None, *await _outcome(probe))

    async def _first_that_works(
        self, key: str, values: list[Any], probe: Callable[[], Awaitable[object]]
    ) -> bool:
        """Keeps the first value of a profile key under which the probe passes."""
        refusals = []
        for value in values:
            self.quirks[key] = value
            passed = False
            try:
                passed = bool(await probe())
            except GatewayError as error:
                refusals.append(error)
            if passed:
                return True
            del self.quirks[key]
        if len(refusals) == len(values):
            raise refusals[0]
        return False

    async def _cap(self) -> bool:
        # An answer that ends by itself before the cap would show nothing.
        question = (
            f"{STORY} Make it at least three hundred words long, with a beginning, a middle and an end."
        )

        async def is_cut() -> bool:
            reply = await self._ask(question, max_output_tokens=16, temperature=None, limit=64)
            return reply.finish.reason == "length" and reply.usage.output_tokens <= 17

        return await self._first_that_works("cap_field", ["max_tokens", "max_completion_tokens"], is_cut)

    async def _thinking(self) -> bool | None:
        """A model that thinks is told not to from here on, or else given room for it."""
        if not (await self._ask(HELLO, temperature=None)).reasoning:
            return None
        self._client.room = 2048

        async def is_quiet() -> bool:
            return not (await self._ask(HELLO, temperature=None, thinking="disabled")).reasoning

        off, on = ({"chat_template_kwargs": {"enable_thinking": state}} for state in (False, True))
        switches = [off, {"reasoning_effort": "none"}] if self._client.protocol == "chat" else [{}]
        if not await self._first_that_works("no_thinking_body", switches, is_quiet):
            return False
        self.quirks["thinking_body"] = on if self.quirks["no_thinking_body"] == off else {}
        self._client.room, self._client.usual["thinking"] = 0, "disabled"
        return True

    async def _is_steady(self, **settings: Any) -> bool:
        heat = 1.0 if self._client.protocol == "messages" else 1.8
        hot: dict[str, Any] = {"temperature": heat, "max_output_tokens": 16}
        return len({(await self._ask(STORY, **hot | settings)).written for _ in range(3)}) == 1

    async def _temperature(self) -> bool | None:
        try:
            self._story = await self._ask(STORY)
        except GatewayError:
            del self._client.usual["temperature"]
            self._story = await self._ask(STORY)
            raise
        self._varies = not await self._is_steady()
        return self._varies and await self._is_steady(temperature=0)

    async def _narrows(self, **settings: Any) -> bool | None:
        steady = await self._is_steady(**settings)
        return steady if self._varies else None

    async def _changes(self, *settings: dict[str, Any]) -> bool | None:
        changed = False
        for each in settings:
            changed = changed or (await self._ask(STORY, **each)).written != self._story.written
        repeatable = (await self._ask(STORY)).written == self._story.written
        return changed if repeatable and (changed or len(self._story.written) > 100) else None

    async def _stop(self) -> bool | None:
        if " " not in self._story.text.strip():
            return None
        reply = await self._ask("Repeat this: alpha, beta, gamma, delta.", stop=["e", "a"])
        if {"e", "a"} & set(reply.text):
            return False
        self.quirks["names_stop"] = reply.finish.stop_sequence is not None
        return True

    async def _logprobs(self) -> bool:
        if not (await self._ask(HELLO, logprobs=2)).has_logprobs:
            return False
        self.quirks["streams_tool_logprobs"] = True
        try:
            await self._ask(HELLO, logprobs=2, tools=TOOLS, stream=True)
        except GatewayError:
            self.quirks["streams_tool_logprobs"] = False
        return True

    async def _json_schema(self) -> bool:
        schema = _object(code={"type": "string", "enum": ["q7"]})
        reply = await self._ask(HELLO, format=Format(schema, "answer", strict=True))
        return _parsed(reply.text) == {"code": "q7"}

    async def _json_object(self) -> bool:
        return (await self._ask(HELLO, format=Format())).text.lstrip().startswith("{")

    async def _calls(self, question: str, **settings: Any) -> list[ToolCall]:
        settings.setdefault("tools", TOOLS)
        return (await self._ask(question, max_output_tokens=128, **settings)).calls

    async def _none(self) -> bool | None:
        reply = await self._ask(WEATHER, tools=TOOLS, tool_choice=ToolChoice("none"))
        has_call_as_text = "get_weather" in reply.text or set("<{") & set(reply.text)
        if reply.calls or has_call_as_text:
            return False
        return True if await self._calls(WEATHER) else None

    async def _required(self) -> bool | None:
        forced = await self._calls(HELLO, tool_choice=ToolChoice("required"))
        if not forced:
            # A server may let the model talk first. Then it at least keeps it from stopping there.
            reply = await self._ask(HELLO, tools=TOOLS, tool_choice=ToolChoice("required"))
            return None if reply.finish.reason == "length" else False
        return None if await self._calls(HELLO) else True

    async def _only_time(self, named: bool) -> bool:
        calls = await self._calls(WEATHER, tool_choice=ToolChoice("required", ["get_time"], named))
        return {call.name for call in calls} == {"get_time"}

    async def _single(self) -> bool | None:
        question = "What is the weather in Oslo, and in Lima? Call the tool once for each, both now."
        if len(await self._calls(question, parallel_tool_calls=False)) > 1:
            return False
        return True if len(await self._calls(question)) > 1 else None

    async def _strict(self) -> bool | None:
        tool = Tool("get_weather", None, _object(city={"type": "string", "enum": ["q7"]}), strict=True)
        calls = await self._calls(WEATHER, tools=[tool])
        return all(_parsed(call.arguments) == {"city": "q7"} for call in calls) if calls else None

    async def _effort(self) -> bool | None:
        low, high = [await self._ask(STORY, reasoning_effort=e, thinking=None) for e in ("low", "high")]
        if not (low.reasoning or high.reasoning):
            return None
        if low.reasoning == high.reasoning and high.finish.reason == "length":
            return None  # they may have differed after the cap
        return low.reasoning != high.reasoning

    async def _prefill(self) -> bool | None:
        words = self._story.text.split(" ")
        if len(words) < 10:
            return None
        begun = Message("assistant", [Text(" ".join(words[:6]))])

        async def goes_on() -> bool:
            reply = await self._ask([user_message(STORY), begun], prefill=True)
            return reply.text.split()[:2] == words[6:8]

        flags = {"continue_final_message": True, "add_generation_prompt": False}
        return await self._first_that_works("prefill_body", [{}, flags], goes_on)

    async def _tokens(self, *items: Item, **settings: Any) -> int:
        return (await self._ask(list(items), max_output_tokens=16, **settings)).usage.input_tokens

    async def _images(self) -> bool | None:
        seen = await self._tokens(Message("user", [Text(HELLO), Image(BLACK_SQUARE)]))
        return seen > await self._tokens(user_message(HELLO)) + 20 if seen else None

    async def _completes(self, prompt: str | list[int]) -> bool:
        reply = await self._ask([], prompt=prompt, max_output_tokens=4)
        return bool(reply.text or reply.usage.output_tokens)

    async def _echo(self) -> bool:
        reply = await self._ask([], prompt="Once upon a time", echo=True, max_output_tokens=4)
        return reply.text.startswith("Once upon a time")

    async def _prolongs(self, **extra: Any) -> bool | None:
        question = "What is the capital of France?"
        if (await self._ask(question, max_output_tokens=64, extra=extra)).usage.output_tokens < 60:
            return False
        return True if (await self._ask(question, max_output_tokens=64)).usage.output_tokens < 60 else None

    async def _stream_usage(self) -> bool:
        return (await self._ask(HELLO, stream=True)).usage.input_tokens > 0

    async def _reads_role(self, key: str) -> bool | None:
        """A template that skips a message leaves the prompt's count as it was."""
        hello = user_message(HELLO)
        if key == "developer_role":
            items = [Message("developer", [Text(FILLER)]), hello]
        else:
            items = [hello, Message("assistant", [Text("Hello")]), Message("system", [Text(FILLER)]), hello]
        self.quirks[key] = False
        control = await self._tokens(*items)
        if not control:
            return None
        self.quirks[key] = True
        read = 0
        try:
            read = await self._tokens(*items)
        finally:
            self.quirks[key] = read > control - 20
        return bool(self.quirks[key])

    async def _replay(self) -> bool | None:
        if self._client.protocol != "chat":
            return None
        asked, call = user_message(WEATHER), ToolCall("get_weather", {"city": "Oslo"}, "call00001")
        result = ToolResult("call00001", [Text("Rain.")])
        control = await self._tokens(asked, call, result, tools=TOOLS)

        async def is_read() -> bool:
            return await self._tokens(asked, Reasoning(FILLER), call, result, tools=TOOLS) > control + 20

        return await self._first_that_works(
            "reasoning_fields", [["reasoning_content"], ["reasoning"]], is_read
        )

    async def _counting(self) -> bool:
        used = await self._tokens(user_message(STORY))

        async def agrees() -> bool:
            count = await self._client.count(STORY)
            return not count.estimated and count.tokens == used

        found = await self._first_that_works("counts_with", ["messages", "responses"], agrees)
        self.quirks.setdefault("counts_with", "estimate")
        return found

    async def _overflow(self) -> bool | None:
        try:
            read = await self._tokens(user_message(FILLER * (OVERFLOW_WORDS // len(FILLER.split()))))
        except GatewayError as error:
            if error.code != CONTEXT_LENGTH:
                raise
            self.quirks["trims"] = False
            return True
        if not 0 < read < OVERFLOW_WORDS:
            return None
        self.quirks["trims"] = True
        return False


async def _outcome(probe: Probe) -> tuple[Result, str]:
    try:
        passed = await probe()
    except GatewayError as error:
        deliberate = error.status in (400, 404) or error.code in (SERVER_ERROR, MISADDRESSED)
        return "refused" if deliberate else "unclear", error.message
    return "unclear" if passed is None else "honoured" if passed else "ignored", ""


def _parsed(text: str) -> object:
    with suppress(ValueError):
        return msgspec.json.decode(text)
    return None
