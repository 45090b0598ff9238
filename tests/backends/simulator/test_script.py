import asyncio
from itertools import cycle

import pytest

from gateway.backends.simulator import Delay, Simulator, SimulatorOptions
from gateway.core.errors import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.items import Reasoning, ToolCall
from gateway.core.turn import Turn

FAST = SimulatorOptions(fast=True)


async def test_steps_are_answered_in_order_until_they_run_out(ask):
    simulator = Simulator(
        FAST,
        [
            [
                Reasoning("Let me see.", "sig"),
                "Checking.",
                ToolCall("f", {"a": 1}),
                ToolCall("g", call_id="c2"),
            ],
            GatewayError("Slow down.", status=429),
            "Héllo 😀",
        ],
    )
    reasoning, message, first, second = (await ask(simulator, "one")).items
    assert (reasoning.text, reasoning.signature, message.text) == ("Let me see.", "sig", "Checking.")
    assert (first.arguments, second.arguments, second.call_id) == ('{"a":1}', "{}", "c2")
    with pytest.raises(GatewayError, match="Slow down"):
        await ask(simulator, "two")
    assert (await ask(simulator, "three")).items[0].text == "Héllo 😀"
    with pytest.raises(GatewayError, match="run out after 3 answer"):
        await ask(simulator, "four")
    assert [turn.input[0].text for turn in simulator.asked] == ["one", "two", "three", "four"]


async def test_an_error_is_first_or_in_mid_answer_as_written():
    error = GatewayError("Gone.", status=503)
    simulator = Simulator(FAST, [Delay(1), error, ["Part", error]])
    with pytest.raises(GatewayError):
        await anext(simulator.generate(Turn(), None))
    seen = []
    with pytest.raises(GatewayError):
        async for event in simulator.generate(Turn(), None):
            seen.append(event)
    assert seen == [Usage(), "Part", Usage(output_tokens=1)]


async def test_say_scripts_a_running_simulator_from_another_thread(ask):
    simulator = Simulator(FAST)
    await ask(simulator)
    assert "ignore_eos" in simulator.abilities.honours
    assert simulator.asked == []
    await asyncio.to_thread(simulator.say, "a", "b")
    assert [(await ask(simulator)).items[0].text for _ in range(2)] == ["a", "b"]
    assert "ignore_eos" not in simulator.abilities.honours


async def test_a_script_may_be_endless_or_a_single_step(ask):
    endless = Simulator(FAST, cycle(["a", "b"]))
    assert [(await ask(endless)).items[0].text for _ in range(3)] == ["a", "b", "a"]
    assert (await ask(Simulator(FAST, "whole"))).items[0].text == "whole"


async def test_the_cap_holds_and_a_script_may_give_its_own_usage_and_finish(ask):
    simulator = Simulator(FAST, ["one two six ten", ["no", Usage(7, 9), Finish("content_filter")]])
    answer = await ask(simulator, max_output_tokens=2)
    assert (answer.items[0].text, answer.finish.reason) == ("one two", "length")
    answer = await ask(simulator)
    assert (answer.usage, answer.finish.reason) == (Usage(7, 9), "content_filter")


def test_a_wrong_step_is_refused_when_it_is_written():
    with pytest.raises(TypeError, match="cannot hold dict"):
        Simulator(FAST, ["fine", [{"text": "no"}]])
