import json
import math

import pytest

from gateway.backends.simulator import Simulator, SimulatorOptions
from gateway.core.errors import GatewayError
from gateway.core.items import Message, Reasoning, Text, Tool, ToolCall, ToolOffer, ToolResult, user_message
from gateway.core.turn import Format, ToolChoice, Turn
from gateway.tokens import BUILTIN

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
WEATHER = Tool("weather", parameters=CITY)
CLOCK = Tool("clock")
IMPOSSIBLE = Tool("never", parameters={"properties": {"a": False}, "required": ["a"]})


def fast(**options):
    return Simulator(SimulatorOptions(fast=True, **options))


def words(count):
    return "word" + " word" * (count - 1)


async def test_the_same_request_gets_the_same_answer_and_choices_and_seeds_differ(ask):
    async def text(**fields):
        return (await ask(fast(), **fields)).items[0].text

    assert await text() == await text() != await text(seed=1)
    assert len({await text(choice=choice, max_output_tokens=1) for choice in range(128)}) == 128


async def test_usage_agrees_with_the_text_and_with_count(ask):
    answer = await ask(
        fast(), "How now?", instructions="Be brief.", tools=[WEATHER], tool_choice=ToolChoice("none")
    )
    turn = Turn(input=[user_message("How now?")], instructions="Be brief.", tools=[WEATHER])
    assert answer.usage.input_tokens == (await fast().count(turn, None)).tokens > 20
    assert answer.usage.output_tokens == BUILTIN.count(answer.items[0].text)


@pytest.mark.parametrize(
    ("prompt", "cap", "extra", "least", "most"),
    [
        (100, None, {}, 80, 120),
        (1, None, {}, 12, 19),
        (100, 32, {}, 32, 32),
        (100, 200, {}, 80, 200),
        (8000, 2000, {}, 2000, 2000),
        (20_000, 128_000, {}, 819, 1228),
        (2, 128_000, {}, 12, 19),
        (2, 7, {"ignore_eos": True}, 7, 7),
        (2, 5000, {"ignore_eos": True}, 5000, 5000),
        (100, None, {"ignore_eos": True}, 200, 200),
        (2, 60, {"min_tokens": 50}, 50, 60),
        (2, 10, {"min_tokens": 50}, 10, 10),
        (2, None, {"min_tokens": 50}, 50, 50),
        (2, 128_000, {"min_tokens": 5000}, 5000, 5000),
    ],
)
async def test_length(ask, prompt, cap, extra, least, most):
    for seed in range(5):
        answer = await ask(fast(), words(prompt), max_output_tokens=cap, extra=extra, seed=seed)
        length = answer.usage.output_tokens
        assert least <= length <= most
        assert answer.finish.reason == ("length" if length == cap or "ignore_eos" in extra else "stop")


@pytest.mark.parametrize(
    "extra",
    [
        {"min_tokens": "many"},
        {"min_tokens": -1},
        {"min_tokens": 10**9},
        {"ignore_eos": 1},
        {"ignore_eos": True},
        {"reasoning_effort": "huge"},
        {"prompt_token_ids": "1 2"},
    ],
)
async def test_a_bad_extra_field_is_refused_by_name(ask, extra):
    with pytest.raises(GatewayError) as caught:
        await ask(fast(), extra=extra, max_output_tokens=10**9)
    assert (caught.value.status, [caught.value.param]) == (400, list(extra))


@pytest.mark.parametrize(
    ("fields", "spent"),
    [
        ({}, 0),
        ({"model": "Qwen/Qwen3"}, 250),
        ({"model": "gpt-oss", "reasoning_effort": "none"}, 0),
        ({"reasoning_effort": "low"}, 100),
        ({"extra": {"reasoning_effort": "high"}}, 500),
        ({"protocol": "messages", "reasoning_effort": "high"}, 0),
        ({"thinking": "disabled", "model": "qwen"}, 0),
        ({"thinking": "adaptive", "reasoning_effort": "low"}, 100),
        ({"thinking": "enabled", "thinking_budget": 31999}, 1024),
        ({"thinking": "enabled", "thinking_budget": 1024, "max_output_tokens": 50}, 49),
        ({"thinking": "between_tools"}, 0),
    ],
)
async def test_reasoning(ask, fields, spent):
    answer = await ask(fast(), **fields)
    *reasoning, message = answer.items
    assert answer.usage.reasoning_tokens == sum(BUILTIN.count(item.text) for item in reasoning) == spent
    assert answer.usage.output_tokens == spent + BUILTIN.count(message.text) > spent


@pytest.mark.parametrize("fields", [{}, {"tools": [WEATHER]}, {"format": Format()}])
async def test_reasoning_that_uses_up_the_cap_ends_in_length(ask, fields):
    answer = await ask(fast(), reasoning_effort="low", max_output_tokens=20, **fields)
    assert [type(item) for item in answer.items] == [Reasoning]
    assert (answer.finish.reason, answer.usage.output_tokens) == ("length", 20)


async def test_an_empty_prompt_gets_an_answer(ask):
    assert (await ask(fast(), "")).items[0].text


@pytest.mark.parametrize("rounds", [0, 1, 3])
async def test_an_agent_loop_ends_and_starts_again_with_the_next_question(ask, rounds):
    simulator, items = fast(tool_rounds=rounds), []
    for _ in range(2):
        items.append(user_message("Go."))
        for _ in range(rounds):
            (call,) = (await ask(simulator, input=items, tools=[WEATHER])).items
            assert (call.name, call.arguments) == ("weather", '{"city":"Oslo"}')
            items += [call, ToolResult(call.call_id, [Text("ok")]), user_message("<reminder/>")]
        items += (await ask(simulator, input=items, tools=[WEATHER])).items
        assert type(items[-1]) is Message


@pytest.mark.parametrize(
    ("text", "fields", "name"),
    [
        ("Use the clock.", {"tools": [WEATHER, CLOCK]}, "clock"),
        (
            "Use the clock.",
            {"tools": [WEATHER, CLOCK], "tool_choice": ToolChoice("auto", ["weather"])},
            "weather",
        ),
        ("Go.", {"tools": [IMPOSSIBLE, CLOCK]}, "clock"),
        ("Go.", {"tools": [Tool("web", kind="server"), Tool("later", deferred=True), CLOCK]}, "clock"),
        ("Go.", {"input": [ToolOffer([CLOCK]), user_message("Go.")]}, "clock"),
        (
            "Go.",
            {"input": [ToolResult("c")], "tools": [CLOCK], "tool_choice": ToolChoice("required")},
            "clock",
        ),
    ],
)
async def test_which_tool_is_called(ask, text, fields, name):
    for seed in range(4):
        assert [call.name for call in (await ask(fast(), text, seed=seed, **fields)).items] == [name]


async def test_a_call_keeps_its_kind_and_namespace(ask):
    tool = Tool("run", kind="custom", namespace="box", grammar={"syntax": "regex", "definition": "go{2}!"})
    (call,) = (await ask(fast(), tools=[tool])).items
    assert (call.kind, call.namespace, call.arguments) == ("custom", "box", "goo!")


async def test_a_schema_that_nothing_fits_is_an_error_only_where_it_is_required(ask):
    assert type((await ask(fast(), tools=[IMPOSSIBLE])).items[0]) is Message
    with pytest.raises(GatewayError, match="tool 'never'"):
        await ask(fast(), tools=[IMPOSSIBLE], tool_choice=ToolChoice("required"))
    with pytest.raises(GatewayError, match="answer's schema"):
        await ask(fast(), format=Format(IMPOSSIBLE.parameters | {"type": "object"}))


async def test_the_cap_cuts_a_call(ask):
    answer = await ask(fast(), tools=[WEATHER], max_output_tokens=2)
    assert (answer.items[0].arguments, answer.items[0].status) == ('{"city', "incomplete")
    assert answer.finish.reason == "length"


async def test_json_and_required_calls_are_padded_to_a_forced_length(ask):
    forced = {"max_output_tokens": 40, "extra": {"ignore_eos": True}}
    answer = await ask(fast(), format=Format(CITY), **forced)
    assert (json.loads(answer.items[0].text), answer.usage.output_tokens) == ({"city": "Oslo"}, 40)
    answer = await ask(fast(), tools=[WEATHER], tool_choice=ToolChoice("required"), **forced)
    assert ([type(item) for item in answer.items], answer.usage.output_tokens) == ([Message, ToolCall], 40)


async def test_a_prefill_is_continued(ask):
    items = [user_message("Go."), Message("assistant", [Text("Once")])]
    answer = await ask(fast(), input=items, prefill=True, tools=[WEATHER], model="qwen")
    assert [item.text[0] for item in answer.items] == [" "]


async def test_logprobs_are_a_distribution_and_an_echo_scores_the_same(ask):
    part = (await ask(fast(), prompt="Once upon", logprobs=20)).items[0].content[0]
    assert "".join(entry.token for entry in part.logprobs) == part.text
    for entry in part.logprobs:
        values = [rival.logprob for rival in entry.top]
        assert (entry.top[0].token, values[0]) == (entry.token, entry.logprob)
        assert len({rival.token for rival in entry.top}) == 20
        assert values == sorted(values, reverse=True)
        assert sum(map(math.exp, values)) <= 1

    whole = "Once upon" + part.text
    for prompt in (whole, BUILTIN.encode(whole)):
        answer = await ask(fast(), prompt=prompt, logprobs=20, echo=True, max_output_tokens=0)
        echoed = answer.items[0].content[0]
        assert (echoed.text, echoed.logprobs[0].logprob, echoed.logprobs[2:]) == (whole, None, part.logprobs)
        assert (answer.usage.input_tokens, answer.usage.output_tokens) == (len(echoed.logprobs), 0)


async def test_an_echo_with_too_many_logprobs_is_refused(ask):
    with pytest.raises(GatewayError, match="at most 1000000 logprobs"):
        await ask(fast(), prompt=[1] * 50_000, echo=True, logprobs=20)


async def test_injected_errors_follow_the_rate_and_the_seed_and_come_before_any_event():
    async def failures(seed):
        simulator, failed = fast(error_rate=25, random_seed=seed), []
        for number in range(400):
            events = simulator.generate(Turn(), None)
            try:
                await anext(events)
            except GatewayError as error:
                assert error.status == 500
                failed.append(number)
            await events.aclose()
        return failed

    assert await failures(1) == await failures(1) != await failures(2)
    assert 70 < len(await failures(1)) < 130


async def test_a_tokenizer_that_cannot_be_loaded_is_named_unless_turned_off(ask, tmp_path):
    with pytest.raises(ValueError, match="Cannot load the tokenizer"):
        await fast(tokenizer=str(tmp_path)).start()
    assert (await ask(fast(tokenizer=str(tmp_path), no_tokenizer=True))).items


@pytest.mark.parametrize(("tokens", "choice"), [(1_000_000, 0), (1000, 127)])
async def test_more_logprobs_than_memory_should_hold_are_refused(ask, tokens, choice):
    simulator = Simulator(SimulatorOptions(fast=True))
    with pytest.raises(GatewayError, match="at most 1000000 logprobs"):
        await ask(simulator, extra={"min_tokens": tokens}, logprobs=20, choice=choice)
