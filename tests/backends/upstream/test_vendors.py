"""Each profile before a stand-in that refuses what its vendor refuses."""

import json
import random
from contextlib import closing

import pytest

from gateway import Gateway
from gateway.backends.upstream.profiles import PROFILES
from gateway.testing import running
from tests.backends.upstream.clients import PROTOCOLS, Client, result_for, tool_for
from tests.backends.upstream.scripted import Scripted
from tests.backends.upstream.stand_ins import ANSWER, STAND_INS, THOUGHT
from tests.support import Server

HI = {"role": "user", "content": "hi"}
PNG = "data:image/png;base64,aGk="
X = {"x": {"type": "integer"}}
CLOSED = {"type": "object", "properties": X, "required": ["x"], "additionalProperties": False}
LOOSE = [
    {"type": "object"},
    {"type": "object", "properties": {"x": {"type": "integer", "minimum": 0}, "tags": {"type": "array"}}},
    {"anyOf": [{"type": "object", "properties": X}, {"type": "object", "properties": {"y": {}}}]},
]
SIGNERS = ["Gemini", "OpenRouter", "Claude", "BindingClaude", "OpenAIResponses", "AzureResponses"]


@pytest.fixture(scope="module")
def _served():
    with closing(Scripted()) as upstream:
        app = Gateway(store="memory", drain=0)
        for name, kind in STAND_INS.items():
            options = {"profile": kind.profile, "protocol": kind.protocol, "model": kind.model, "retries": 0}
            app.upstream(name, upstream.url, headers={"x-vendor": name}, **options)
        with running(app) as url, (server := Server(url)).http:
            yield upstream, server


@pytest.fixture
def upstream(_served):
    return _served[0]


@pytest.fixture
def gateway(_served):
    return _served[1]


@pytest.fixture
def vendors(upstream):
    vendors = {name: kind() for name, kind in STAND_INS.items()}
    upstream.will(lambda request: vendors[request.headers["x-vendor"]](request))
    yield vendors
    assert {name: vendor.refusals[0] for name, vendor in vendors.items() if vendor.refusals} == {}


def test_every_profile_has_a_stand_in():
    assert {kind.profile for kind in STAND_INS.values()} == set(PROFILES)


def with_image(protocol):
    image = {
        "chat": {"type": "image_url", "image_url": {"url": PNG}},
        "responses": {"type": "input_image", "image_url": PNG},
        "messages": {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": "aGk="},
        },
    }
    return {"role": "user", "content": [image[protocol]]}


def with_format(protocol, schema):
    wanted = {"name": "answer", "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": wanted}},
        "responses": {"text": {"format": {"type": "json_schema", **wanted}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[protocol]


def random_settings(rng, protocol, vendor):
    """All are valid in the client's protocol. A vendor's own client keeps to its rules for schemas."""
    is_native = protocol == vendor.protocol
    options = [
        {"temperature": 0.5, "top_p": rng.choice([1, 0.9])},
        with_format(protocol, CLOSED if is_native else rng.choice([CLOSED, *LOOSE])),
        {"tool_choice": {"type": "any"} if protocol == "messages" else "required"},
    ]
    stops = rng.choice([["\t"], list("ABCDEFGHIJKMNOPQRSTUVW")])
    if protocol == "chat":
        options += [{"stop": stops}, {"seed": 1, "frequency_penalty": 0.5}, {"temperature": 1.8}]
        options += [{"reasoning_effort": "max"}, {"response_format": {"type": "json_object"}}, {"user": "u"}]
    elif protocol == "responses":
        options += [{"reasoning": {"effort": "xhigh"}}, {"instructions": "Be brief."}]
    else:
        options += [{"stop_sequences": stops}, {"top_k": 5}, {"output_config": {"effort": "max"}}]
        options += [{"thinking": {"type": "adaptive", "display": rng.choice(["omitted", "summarized"])}}]
    return {
        name: value for option in rng.sample(options, rng.randint(0, 3)) for name, value in option.items()
    }


def random_reply(rng, protocol, calls, vendor):
    """What the application adds after an answer. Only Anthropic's clients must answer every call."""
    answered = [id for id, _, _ in calls if protocol == "messages" or rng.random() < 0.85]
    reply = [result_for(protocol, id, rng.choice(["7", ""])) for id in answered]
    if not reply or rng.random() < 0.3:
        said = [HI, HI, {"role": "user", "content": " "}, *([with_image(protocol)] * vendor.sees_images)]
        said += [HI | {"name": "ann"}] * (protocol == "chat")
        reply += [{"role": "system", "content": "Be kind."}] * (protocol != "messages" and rng.random() < 0.2)
        reply.append(rng.choice(said))
    return reply


def converse(client, vendors, seed, turns=8):
    rng, protocol = random.Random(seed), client.protocol
    history, calls = [], []
    name = rng.choice(list(vendors))
    for _ in range(turns):
        name = rng.choice(list(vendors)) if rng.random() < 0.7 else name
        vendor = vendors[name]
        vendor.calls = rng.choice([0, 1, 1, 2])
        history += random_reply(rng, protocol, calls, vendor)
        is_strict = protocol != vendor.protocol and rng.random() < 0.3
        tool = tool_for(protocol, "f", rng.choice(LOOSE), strict=is_strict)
        seen = client.ask(name, history, [tool], extra_body=random_settings(rng, protocol, vendor))
        assert seen.calls or seen.text == ANSWER, (seed, name)
        history += seen.replay
        calls = seen.calls


def test_random_conversations_that_switch_vendors_meet_no_refusal(client, vendors):
    for seed in range(6):
        converse(client, vendors, f"{client.protocol} {client.streams} {seed}")
    assert {name: vendor.forgotten for name, vendor in vendors.items() if vendor.forgotten} == {}


@pytest.mark.slow
def test_many_more_of_them(client, vendors):
    for seed in range(6, 20):
        converse(client, vendors, f"{client.protocol} {client.streams} {seed}", turns=10)
    assert {name: vendor.forgotten for name, vendor in vendors.items() if vendor.forgotten} == {}


@pytest.mark.parametrize("name", SIGNERS)
def test_a_signature_goes_back_to_its_vendor_and_to_no_other(client, vendors, upstream, name):
    vendors[name].calls = 2
    seen = client.ask(name, [HI], ["f"])
    history = [HI, *seen.replay, *(result_for(client.protocol, id, "7") for id, _, _ in seen.calls)]
    [signature] = vendors[name].signed
    for other in (name, "OpenAI" if "Claude" in name else "Claude", "Mistral", "VLLM"):
        assert client.post(other, history, ["f"]).status_code == 200
        assert (signature in json.dumps(upstream.sent)) == (other == name)


@pytest.mark.parametrize("name", SIGNERS)
def test_a_signature_comes_back_from_the_store(gateway, vendors, upstream, name):
    client = Client(gateway, "responses", False)
    vendors[name].calls = 1
    seen = client.ask(name, [HI], ["f"])
    client.ask(
        name, [result_for("responses", seen.calls[0][0], "7")], ["f"], previous_response_id=seen.raw.id
    )
    assert next(iter(vendors[name].signed)) in json.dumps(upstream.sent)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", SIGNERS)
def test_a_signature_comes_back_in_the_gateways_own_tool_loop(app, serve, scripted, protocol, name):
    vendor = STAND_INS[name]()

    def calls_twice(request):
        vendor.calls = int(len(upstream.requests) < 3)
        return vendor(request)

    def f(x: int) -> str:
        return "seen"

    upstream = scripted(calls_twice)
    app.upstream("m", upstream.url, profile=vendor.profile, protocol=vendor.protocol, model=vendor.model)
    app.attach_tools("m", [f])
    assert Client(serve(app), protocol, False).ask("m").text.strip() == ANSWER
    assert (len(upstream.requests), vendor.refusals, vendor.forgotten) == (3, [], [])


@pytest.mark.parametrize("name", ["Mistral", "Claude", "OpenAI", "Gemini"])
def test_each_turn_sends_the_earlier_ones_the_same_way(gateway, vendors, upstream, name):
    client, history, earlier = Client(gateway, "chat", False), [HI], []
    for _ in range(3):
        call = {
            "id": "functions.f:0" * 4,
            "type": "function",
            "function": {"name": "f", "arguments": '{"x": '},
        }
        history += [
            {"role": "assistant", "tool_calls": [call, call]},
            result_for("chat", call["id"], "7"),
            HI,
        ]
        client.ask(name, history, ["f"])
        assert upstream.sent["messages"][: len(earlier)] == earlier
        earlier = upstream.sent["messages"]


def test_reasoning_goes_back_in_the_field_that_it_came_in(client, vendors, upstream):
    vendors["Cerebras"].calls = 1
    hidden = {"thinking": {"type": "adaptive", "display": "omitted"}} if client.protocol == "messages" else {}
    seen = client.ask("Cerebras", [HI], ["f"], **hidden)
    client.ask("Cerebras", [HI, *seen.replay, result_for(client.protocol, seen.calls[0][0], "7")], ["f"])
    said = upstream.sent["messages"][1]
    assert (said["reasoning"], "reasoning_content" in said) == ("Cerebras thinks.", False)


def test_a_result_with_no_call_is_named(client, vendors, upstream):
    answer = client.post("Chat", [HI, result_for(client.protocol, "call_lost", "7")])
    assert (answer.status_code, upstream.requests) == (400, []) and "'call_lost'" in answer.text


def test_a_file_that_the_model_cannot_read_is_named(gateway, vendors, upstream):
    client = Client(gateway, "chat", False)
    file = {"type": "file", "file": {"filename": "plan.pdf", "file_data": "data:application/pdf;base64,aGk="}}
    shown = {"role": "user", "content": [file]}
    refused = client.post("Groq", [shown])
    assert refused.status_code == 400 and "cannot read the file 'plan.pdf'" in refused.text

    later = client.post("Groq", [shown, {"role": "assistant", "content": "A plan."}, HI])
    assert later.headers["x-gateway-ignored"] == "messages.files"
    assert "'plan.pdf', which this model cannot read" in upstream.sent["messages"][0]["content"]


@pytest.mark.parametrize(
    ("name", "settings", "sent", "ignored"),
    [
        ("Claude", {"temperature": 0.2, "top_p": 1}, {"temperature": 0.2}, None),
        ("Claude", {"temperature": 1, "top_p": 0.5}, {"top_p": 0.5}, None),
        ("Claude", {"temperature": 0.2, "top_p": 0.5}, {"temperature": 0.2}, "top_p"),
        ("Claude", {"temperature": 1.5}, {"temperature": 1}, "temperature"),
        ("Claude", {"reasoning_effort": "low"}, {}, "reasoning_effort"),
        ("Claude", {"stop": ["END"]}, {"stop_sequences": ["END"]}, None),
        ("BindingClaude", {"temperature": 0.2}, {}, "temperature"),
        ("BindingClaude", {"reasoning_effort": "low"}, {"output_config": {"effort": "low"}}, None),
        ("OpenAI", {"stop": ["END"]}, {"stop": ["END"]}, None),
        ("Mistral", {"seed": 3}, {"random_seed": 3}, None),
    ],
)
def test_a_setting_is_sent_as_its_model_takes_it(gateway, vendors, upstream, name, settings, sent, ignored):
    answer = Client(gateway, "chat", False).post(name, **settings)
    assert {k: v for k, v in upstream.sent.items() if k not in ("model", "messages", "max_tokens")} == sent
    assert answer.headers.get("x-gateway-ignored") == ignored


@pytest.mark.parametrize(
    ("name", "stop"), [("Claude", ["\n", ":"]), ("OpenAI", list("abcd:")), ("Azure", [":"])]
)
def test_stop_sequences_that_a_vendor_refuses_are_enforced(gateway, vendors, name, stop):
    assert Client(gateway, "chat", False).ask(name, stop=stop).text == '{"x"'


def test_only_a_schema_that_claude_takes_is_sent_as_a_format(gateway, vendors, upstream):
    client = Client(gateway, "chat", False)
    recursive = CLOSED | {"properties": X | {"next": {"$ref": "#"}}}
    beside_a_type = CLOSED | {"anyOf": [CLOSED]}
    for schema in (CLOSED, recursive, beside_a_type, *LOOSE):
        assert client.ask("Claude", **with_format("chat", schema)).text == ANSWER
        assert ("output_config" in upstream.sent) == (schema is CLOSED)
        assert schema is CLOSED or json.dumps(schema, separators=(",", ":")) in upstream.sent["system"]


def test_a_cap_below_the_least_is_kept_here(gateway, vendors, upstream):
    answer = Client(gateway, "chat", False).post("OpenAIResponses", max_tokens=1).json()["choices"][0]
    assert (upstream.requests[0].body["max_output_tokens"], answer["finish_reason"]) == (16, "length")
    assert len(answer["message"]["reasoning_content"]) < len(THOUGHT)


def test_a_chat_clients_cache_markers_reach_claude(gateway, vendors, upstream):
    marker = {"cache_control": {"type": "ephemeral"}}
    history = [{"role": "system", "content": [{"type": "text", "text": "A"} | marker]}, HI | marker]
    answer = Client(gateway, "chat", False).post("Claude", history, [tool_for("chat", "f") | marker])
    assert "x-gateway-ignored" not in answer.headers
    assert upstream.sent["system"] == [{"type": "text", "text": "A"} | marker]
    assert upstream.sent["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "hi"} | marker]}
    ]
    assert upstream.sent["tools"][0]["cache_control"] == marker["cache_control"]

    answer = Client(gateway, "chat", False).post("Mistral", [HI | marker])
    assert (answer.status_code, answer.headers["x-gateway-ignored"]) == (200, "messages.cache_control")


def test_thinking_is_not_started_in_the_middle_of_another_vendors_calls(gateway, vendors, upstream):
    client = Client(gateway, "messages", False)
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    for first in ("Claude", "DeepSeek"):
        vendors[first].calls = 1
        seen = client.ask(first, [HI], ["f"], **thinking)
        client.ask(
            "Claude", [HI, *seen.replay, result_for("messages", seen.calls[0][0], "7")], ["f"], **thinking
        )
        assert ("thinking" in upstream.sent) == (first == "Claude")
