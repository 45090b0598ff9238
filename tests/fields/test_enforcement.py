from itertools import pairwise, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Arguments, Finish, Usage
from gateway.core.items import Logprob, Message, Reasoning, Refusal, Text, Tool, ToolCall
from gateway.core.turn import Format, ToolChoice
from gateway.tokens import estimate_text
from tests.fields.support import SCHEMA, TOOLS, Deaf, run

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

STRICT = [Tool("a", parameters=SCHEMA, strict=True), Tool("b")]
GOOD, BAD = '{"x":1}', '{"x":"one"}'


@st.composite
def split(draw, texts):
    text = draw(texts)
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=12)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def scored(text):
    return Text(text, [Logprob(character, -1.0) for character in text])


@quick
@given(
    split(st.text("abé", max_size=24)),
    st.lists(st.text("abé", min_size=1, max_size=5), min_size=1, max_size=3),
    st.booleans(),
)
def test_stop_cuts_where_a_model_would_for_any_split(pieces, stop, with_logprobs):
    text = "".join(pieces)
    hits = [
        (text[: end - len(s)], s)
        for end in range(len(text) + 1)
        for s in sorted(stop, key=len, reverse=True)
        if text[:end].endswith(s)
    ]
    result = run(Deaf([scored(piece) if with_logprobs else piece for piece in pieces]), stop=stop)
    assert (result.text, result.answer.finish.stop_sequence) == (hits[0] if hits else (text, None))
    if with_logprobs:
        parts = [part for item in result.answer.items for part in item.content]
        assert "".join(p.token for part in parts for p in part.logprobs or ()) == result.text


def test_stop_holds_back_only_what_may_match_and_ends_the_backend():
    backend = Deaf(["one E", "xit E", "N", "D two", *repeat("more", 99), Usage(5, 500)])
    result = run(backend, stop=["END"], stream=True)
    assert result.events[:3] == ["one ", "E", "xit "]
    assert result.progress[:3] == [1, 2, 2]
    assert backend.yielded == 4
    assert result.answer.usage.input_tokens > 0
    assert result.answer.usage.output_tokens == estimate_text("one Exit END two")


def test_stop_does_not_match_in_reasoning_arguments_or_an_echo():
    result = run(
        Deaf([Reasoning("END"), ToolCall("a", '"END"'), Message("assistant", [Text("xENDy")])]), stop=["END"]
    )
    assert (result.answer.items[0].text, result.calls, result.text) == ("END", [("a", '"END"')], "x")
    for backend in Deaf(["1\n", "2\n3"], honours=["echo", "prompt"]), Deaf(["2\n3"]):
        assert run(backend, protocol="completions", prompt="1\n", echo=True, stop=["\n"]).text == "1\n2"


@quick
@given(split(st.text("ab AB1.é\n", max_size=40)), st.integers(0, 12))
def test_an_agents_cap_holds_for_any_split(pieces, cap):
    text = "".join(pieces)
    result = run(Deaf(pieces, kind="agent"), max_output_tokens=cap)
    assert text.startswith(result.text)
    assert estimate_text(result.text) <= cap
    if estimate_text(text) > cap:
        assert (result.answer.finish.reason, result.answer.usage.output_tokens) == ("length", cap)
        assert estimate_text(result.text) >= cap - 1
    elif result.answer.finish.reason == "stop":
        assert result.text == text


def test_an_upstreams_cap_is_forwarded_and_never_estimated():
    backend = Deaf(["word " * 50])
    assert run(backend, max_output_tokens=3).text == "word " * 50
    assert backend.asked[0].max_output_tokens == 3


def test_a_call_that_the_cap_cuts_is_not_ready_to_run():
    result = run(Deaf([ToolCall("a", GOOD), BREAK], kind="agent"), tools=STRICT, max_output_tokens=2)
    assert (result.calls, result.answer.finish.reason, result.error) == ([], "length", None)


calls = st.tuples(st.sampled_from("abc"), split(st.sampled_from([GOOD, BAD, "{"]))).map(
    lambda call: [ToolCall(call[0], call[1][0]), *map(Arguments, call[1][1:])]
)
others = st.sampled_from(["text", "", Reasoning("hm"), BREAK, Usage(1, 1)]).map(lambda event: [event])
choices = st.sampled_from(
    [
        None,
        ToolChoice("none"),
        ToolChoice("required"),
        ToolChoice("auto", ["b"]),
        ToolChoice("required", ["a"]),
    ]
)


@settings(quick, max_examples=400)
@given(
    st.lists(calls | others, max_size=5),
    choices,
    st.booleans(),
    st.booleans(),
    st.sampled_from(["agent", "upstream"]),
)
def test_no_call_that_breaks_a_field_is_ever_ready_to_run(steps, choice, single, stream, kind):
    backend = Deaf([event for step in steps for event in step], kind=kind)
    result = run(backend, tools=STRICT, tool_choice=choice, parallel_tool_calls=not single, stream=stream)
    allowed = "ab" if kind != "agent" and choice and choice.mode == "required" else "abc"
    if choice:
        allowed = "" if choice.mode == "none" else choice.names or allowed
    assert all(name in allowed and (name != "a" or arguments == GOOD) for name, arguments in result.calls)
    assert len(backend.asked) <= (1 if kind == "agent" else 3)
    assert len(result.calls) <= 1 or not single
    if result.error is None:
        sent = run(Deaf(*backend.answers))
        assert result.calls == [call for call in sent.calls if call[0] in allowed][: 1 if single else None]
        assert result.text == sent.text
        assert result.calls or not (choice and choice.mode == "required")


def test_a_call_that_is_not_strict_streams_and_a_whole_strict_one_is_not_delayed():
    events = [ToolCall("b"), Arguments('{"x"'), Arguments(":1}"), ToolCall("a", GOOD)]
    assert run(Deaf(events, kind="agent"), tools=STRICT, stream=True).progress == [1, 2, 3, 4]
    # A model's last piece waits for the next event, since it may have to be mended.
    assert run(Deaf([*events, Finish()]), tools=STRICT, stream=True).progress == [1, 2, 4, 5, 5]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "bad", "good", "code"),
    [
        (
            {"tools": STRICT},
            [ToolCall("a"), Arguments(BAD), BREAK],
            ToolCall("a", GOOD),
            "invalid_tool_arguments",
        ),
        (
            {"tools": TOOLS, "tool_choice": ToolChoice("auto", ["a"])},
            [ToolCall("made_up")],
            ToolCall("a", GOOD),
            "tool_not_allowed",
        ),
        (
            {"tools": TOOLS, "tool_choice": ToolChoice("required")},
            ["No."],
            ToolCall("a", GOOD),
            "tool_call_required",
        ),
        ({"format": Format(SCHEMA)}, ["Sure! ", GOOD], GOOD, "invalid_output_format"),
        ({"format": Format()}, [], GOOD, "invalid_output_format"),
    ],
)
def test_a_model_is_asked_again_and_an_agent_is_not(fields, bad, good, code, stream):
    backend = Deaf([Usage(10, 2), *bad, Finish()], [Usage(10, 3), good], honours=["seed"])
    result = run(backend, stream=stream, seed=1, **fields)
    assert (result.error, len(result.answer.items), result.answer.usage.input_tokens) == (None, 1, 20)
    assert result.answer.usage.output_tokens >= 5
    assert backend.asked[0].seed != backend.asked[1].seed

    backend = Deaf([Usage(10, 2), *bad])
    result = run(backend, stream=stream, **fields)
    assert (result.error.status, result.error.code, len(backend.asked)) == (502, code, 3)
    assert (result.answer.items, result.answer.usage.input_tokens) == ([], 30)

    if code != "tool_not_allowed":
        backend = Deaf(bad, [good], kind="agent")
        result = run(backend, stream=stream, **fields)
        assert (result.error.status, result.error.code, len(backend.asked)) == (500, code, 1)


def test_a_second_attempt_is_told_the_mistake_and_the_format():
    backend = Deaf([BAD], [BAD], [GOOD], honours=["json_schema"])
    assert run(backend, format=Format(SCHEMA), instructions="Be brief.").text == GOOD
    first, second, third = (turn.instructions for turn in backend.asked)
    assert (first, second) == ("Be brief.", third)
    assert second.startswith(first)
    assert '"required":["x"]' in second
    assert '"one" is not of type "integer"' in second


def test_a_models_own_usage_is_kept_where_that_costs_no_wait():
    result = run(Deaf(["a END b", Finish(), Usage(11, 1)], honours=["stop"]), stop=["END"])
    assert (result.text, result.answer.usage) == ("a ", Usage(11, 1))
    result = run(Deaf([ToolCall("a", BAD), Finish(), Usage(11, 1)]), tools=STRICT, stream=True)
    assert result.answer.usage == Usage(33, 3)


def test_a_backends_own_error_is_not_retried():
    backend = Deaf([GatewayError("busy", status=429)])
    result = run(backend, format=Format())
    assert (result.error.status, result.events, len(backend.asked)) == (429, [], 1)


def test_json_streams_and_a_bad_end_leaves_its_message_incomplete():
    backend = Deaf(['{"x"', ':"one"}', BREAK, Finish()], [GOOD])
    result = run(backend, format=Format(SCHEMA), stream=True)
    assert result.progress[:2] == [1, 2]
    assert (result.error.code, result.answer.items[0].status) == ("invalid_output_format", "incomplete")
    assert "integer" in result.error.message
    assert run(Deaf(*backend.answers), format=Format(SCHEMA)).text == GOOD


@quick
@given(
    split(st.sampled_from([GOOD, f" \n{GOOD}\n", f"```json\n{GOOD}\n```", f"```\n{GOOD}```\n"])),
    st.booleans(),
)
def test_good_json_passes_for_any_split_even_in_a_fence(pieces, stream):
    result = run(Deaf(pieces), format=Format(SCHEMA), stream=stream)
    assert (result.error, result.text.strip()) == (None, GOOD)


@pytest.mark.parametrize(
    ("fields", "events"),
    [
        ({"format": Format(SCHEMA)}, ['{"x']),
        ({"format": Format(SCHEMA)}, [Reasoning("hm")]),
        ({"tools": STRICT}, [ToolCall("a", '{"x'), BREAK]),
        ({"tools": STRICT, "tool_choice": ToolChoice("required")}, ["Well"]),
    ],
)
def test_a_cut_by_the_cap_is_length_and_no_error(fields, events):
    backend = Deaf([*events, Finish("length")])
    result = run(backend, **fields)
    assert (result.error, result.answer.finish.reason, len(backend.asked)) == (None, "length", 1)
    assert [item.status for item in result.answer.items] == ["incomplete"]


def test_a_call_or_a_refusal_stands_in_for_json():
    result = run(Deaf(["Let me look.", ToolCall("a", GOOD), "Wait."]), format=Format(SCHEMA), tools=TOOLS)
    assert (result.error, result.text, result.calls) == (None, "", [("a", GOOD)])
    result = run(Deaf([Refusal("No"), Refusal(".")]), format=Format(SCHEMA))
    assert (result.error, result.text) == (None, "No.")


def test_a_prefill_and_a_resumed_runs_output_count_towards_the_answer():
    start = Message("assistant", [Text('{"x":')])
    assert (
        run(Deaf(["1}"], honours=["prefill"]), format=Format(SCHEMA), input=[start], prefill=True).text
        == "1}"
    )
    resumed = run(Deaf(["1}"], kind="agent"), earlier=[start], format=Format(SCHEMA))
    assert (resumed.error, resumed.text) == (None, "1}")
    resumed = run(Deaf([ToolCall("b")], kind="agent"), earlier=[ToolCall("a")], parallel_tool_calls=False)
    assert resumed.calls == []


def test_logprobs_that_were_promised_and_never_came_are_a_400_before_any_output():
    result = run(Deaf(["a"] * 50, honours=["logprobs"]), logprobs=0, stream=True)
    assert (result.error.status, result.error.param, result.events) == (400, "logprobs", [])
    assert run(Deaf(["a", scored("b"), "c"], honours=["logprobs"]), logprobs=0).text == "abc"


def test_hidden_reasoning_is_sealed_unless_its_vendor_signed_it():
    own = [Reasoning("sec"), Usage(1), Reasoning("ret"), "Hi"]
    signed = [Reasoning("secret"), Reasoning(signature="s1"), BREAK, Reasoning("more")]
    result = run(Deaf(own + signed), hide_reasoning=True)
    thoughts = [(item.text, item.signature) for item in result.answer.items if isinstance(item, Reasoning)]
    assert thoughts == [("", "sealed(secret)"), ("", "s1"), ("", "sealed(more)")]
    assert [type(item) for item in run(Deaf(own), thinking="disabled").answer.items] == [Message]


def test_what_is_held_is_bounded(monkeypatch):
    monkeypatch.setattr("gateway.fields.enforcement.MAX_HELD", 1000)
    assert run(Deaf(repeat("prose")), format=Format()).error.code == "output_too_large"
    assert run(Deaf(repeat(Reasoning("hm"))), hide_reasoning=True).error.code == "output_too_large"
