"""What works on a server works through the gateway: unknown fields go there, and come back."""

import json
import re
from contextlib import closing

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.backends.upstream.clients import PATHS, Client, tool_for
from tests.backends.upstream.scripted import (
    DONE,
    Scripted,
    anthropic_saying,
    chunk,
    frame,
    plain,
    responses_saying,
    saying,
    stream,
)
from tests.recorded_clients import RECORDS, STATELESS
from tests.support import Server, iter_events

HI = {"role": "user", "content": "hi"}
PNG = "data:image/png;base64,aGk="
NEW = {"zeta": {"a": [1]}}
REPLIES = {"/v1/messages": anthropic_saying, "/v1/responses": responses_saying}


def any_protocol(request):
    if request.path == "/v1/completions":
        return plain({"choices": [{"text": "ok", "finish_reason": "stop"}]})
    return REPLIES.get(request.path, saying)("{}")


@pytest.fixture(scope="module")
def _served():
    with closing(Scripted()) as upstream:
        app = Gateway(store="memory", drain=0)
        for protocol in PATHS:
            app.upstream(protocol, upstream.url, protocol=protocol, retries=0)
            vendor = "anthropic" if protocol == "messages" else "openai"
            options = {"profile": vendor, "protocol": protocol, "enforce": False, "named_resources": True}
            app.upstream(f"own-{protocol}", upstream.url, **options)
        for profile in ("vllm", "groq", "openrouter"):
            app.upstream(profile, upstream.url, profile=profile, retries=0)
        app.upstream("strict", upstream.url, unknown_fields="refuse")
        app.upstream("trusting", upstream.url, named_resources=True)

        @app.agent("agent")
        async def agent(ctx):
            yield "{}"

        with running(app) as url, (server := Server(url)).http:
            yield upstream, server


@pytest.fixture
def upstream(_served):
    return _served[0].will(any_protocol)


@pytest.fixture
def gateway(_served):
    return _served[1]


@pytest.fixture
def chat(gateway, upstream):
    return lambda model="chat", messages=(HI,), **more: gateway.post(
        PATHS["chat"], model=model, messages=list(messages), **more
    )


def named(answer, verdict):
    return set(filter(None, answer.headers.get(f"x-gateway-{verdict}", "").replace(" ", "").split(",")))


# Each has `zeta` in every kind of object that a request has.
CHAT = {
    "messages": [
        {"role": "system", "content": "A", **NEW},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "B", "cache_control": {"type": "ephemeral"}},
                {"type": "video_url", "video_url": {"url": "https://example.com/v.mp4"}},
                {"type": "image_url", "image_url": {"url": PNG, **NEW}, **NEW},
            ],
        },
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [
                {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}", **NEW}}
            ],
            **NEW,
        },
        {"role": "tool", "tool_call_id": "c", "content": "7", **NEW},
    ],
    "tools": [
        {"type": "vendor:search", **NEW},
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": NEW, **NEW}, **NEW},
    ],
    "response_format": {"type": "json_object", "schema": {"type": "object"}},
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "guided_regex": "a+",
    "thinking": {"type": "enabled"},
    "grammar": "root ::= x",
    "top_k": 3,
}
MESSAGES = {
    "max_tokens": 9,
    "system": [{"type": "text", "text": "A", **NEW}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "video", **NEW},
                {"type": "text", "text": "B", "cache_control": {"type": "ephemeral", **NEW}},
                {"type": "image", "source": {"type": "url", "url": "https://example.com/i", **NEW}},
            ],
            **NEW,
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm", "signature": "s", **NEW},
                {"type": "tool_use", "id": "c", "name": "f", "input": {}, **NEW},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "content": [{"type": "text", "text": "7", **NEW}],
                    **NEW,
                }
            ],
        },
    ],
    "tools": [
        {"name": "f", "input_schema": {"type": "object"}, **NEW},
        {"type": "bash_1", "name": "bash", **NEW},
    ],
    "thinking": {"type": "adaptive", **NEW},
    "output_config": {"effort": "low", **NEW},
    **NEW,
}
RESPONSES = {
    "store": False,
    "input": [
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_hologram", **NEW}, {"type": "input_text", "text": "B", **NEW}],
            **NEW,
        },
        {"type": "vendor_note", **NEW},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}", **NEW},
        {"type": "function_call_output", "call_id": "c", "output": "7", **NEW},
    ],
    "tools": [
        {"type": "x_search", **NEW},
        {
            "type": "namespace",
            "name": "n",
            "description": "d",
            "tools": [{"type": "function", "name": "f", **NEW}],
        },
    ],
    "reasoning": NEW,
    **NEW,
}


@pytest.mark.parametrize(
    ("protocol", "body", "some"),
    [
        (
            "chat",
            CHAT,
            {"guided_regex", "messages.content.video_url", "stream_options.continuous_usage_stats"},
        ),
        ("messages", MESSAGES, {"zeta", "messages.content.source.zeta", "system.zeta"}),
        ("responses", RESPONSES, {"input.vendor_note", "tools.x_search", "tools.tools.zeta"}),
    ],
)
def test_unknown_fields_go_as_sent_at_any_depth(gateway, upstream, protocol, body, some):
    answer = gateway.post(PATHS[protocol], model=protocol, **body)
    assert answer.status_code == 200, answer.text
    assert upstream.sent == body | {"model": protocol}
    assert some <= named(answer, "forwarded") and not named(answer, "ignored")


def objects_in(value, key=None):
    if isinstance(value, dict) and key not in ("parameters", "input_schema", "schema", "zeta"):
        yield value
        for name, each in value.items():
            yield from objects_in(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from objects_in(each)


def words(kind="text"):
    return [{"type": kind, "text": "a"}]


# The lists and settings that those three lack.
RARE = {
    "chat": {
        "messages": [
            {"role": "system", "content": words()},
            {"role": "developer", "content": words()},
            {"role": "assistant", "content": words(), "function_call": {"name": "f", "arguments": "{}"}},
            {"role": "function", "name": "f", "content": "7"},
            {"role": "assistant", "content": [*words(), {"type": "refusal", "refusal": "No."}]},
            {"role": "user", "content": words()},
        ],
        "tools": [{"type": "custom", "custom": {"name": "f", "format": {"type": "text"}}}],
        "tool_choice": {"type": "custom", "custom": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}},
    },
    "messages": {
        "max_tokens": 9,
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "search_result", "source": "s", "title": "t", "content": words()},
                    {"type": "document", "source": {"type": "content", "content": words()}},
                ],
            }
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "auto"},
        "metadata": {"user_id": "u"},
        "output_format": {"type": "json_schema", "schema": {}},
    },
    "responses": {
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]},
            {
                "type": "reasoning",
                "summary": words("summary_text"),
                "content": words("reasoning_text"),
                "encrypted_content": "e",
            },
            {"type": "message", "role": "assistant", "content": words("output_text")},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": words("input_text")},
        ],
        "text": {"format": {"type": "text"}},
        "stream_options": {},
    },
}


@pytest.mark.parametrize("change", [{"novel": "sentinel"}, {"type": "sentinel"}], ids=["field", "type"])
@pytest.mark.parametrize(
    ("protocol", "body"), [("chat", CHAT), ("messages", MESSAGES), ("responses", RESPONSES), *RARE.items()]
)
def test_whatever_is_unknown_in_any_object_arrives_or_is_named(gateway, upstream, protocol, body, change):
    for position in range(len(list(objects_in(body)))):
        changed = json.loads(json.dumps(body))
        target = list(objects_in(changed))[position]
        target |= change
        for other in ("agent", "responses" if protocol == "messages" else "messages"):
            assert gateway.post(PATHS[protocol], model=other, **changed).status_code != 500, target
        answer = gateway.post(PATHS[protocol], model=f"own-{protocol}", **changed)
        assert answer.status_code in (200, 400), target
        if answer.is_success and "sentinel" not in json.dumps(upstream.sent):
            assert any(name.endswith(("novel", "type")) for name in named(answer, "ignored")), target


def test_so_do_those_of_completions_and_embeddings(gateway, upstream):
    assert named(gateway.post("/v1/completions", model="chat", prompt="a", **NEW), "forwarded") == {"zeta"}
    assert upstream.sent["zeta"] == NEW["zeta"]
    upstream.will(plain({"data": [{"index": 0, "embedding": [0.5]}]}))
    assert named(gateway.post("/v1/embeddings", model="chat", input="a", **NEW), "forwarded") == {"zeta"}
    assert upstream.sent["zeta"] == NEW["zeta"]


@pytest.mark.parametrize("model", ["strict", "messages", "responses", "agent"])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (NEW, "zeta"),
        ({"messages": [HI | NEW]}, "messages[0].zeta"),
        ({"messages": [HI | {"extra_content": NEW}]}, "messages[0].extra_content"),
        ({"messages": [HI | {"content": [{"type": "video_url"}]}]}, "messages[0].content[0].type"),
    ],
)
def test_no_other_backend_is_sent_them(chat, upstream, model, fields, param):
    answer = chat(model, **fields)
    assert (answer.status_code, answer.json()["error"]["param"], upstream.requests) == (400, param, [])


@pytest.mark.parametrize("model", ["groq", "messages", "strict"])
def test_what_one_server_added_to_its_answer_does_not_end_the_conversation_on_another(chat, upstream, model):
    answer = chat(model, [HI, {"role": "assistant", "content": "A", **NEW}, HI])
    assert (answer.status_code, named(answer, "ignored")) == (200, {"messages.zeta"})
    assert "zeta" not in json.dumps(upstream.sent)


def test_an_earlier_part_that_only_another_server_knows_is_named_to_the_model(chat, upstream):
    answer = chat(
        "messages", [HI | {"content": [{"type": "video_url"}]}, {"role": "assistant", "content": "A"}, HI]
    )
    assert named(answer, "ignored") == {"messages.video_url"}
    assert "'video_url' block, which this model cannot read" in upstream.sent["messages"][0]["content"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [("tempreature", "temperature"), ("maxTokens", "max_tokens"), ("Stop", "stop"), ("tool", "tools")],
)
def test_a_near_miss_is_refused(chat, name, meant):
    assert f"Did you mean '{meant}'?" in chat(**{name: 1}).json()["error"]["message"]


@pytest.mark.parametrize("name", ["top_a", "min_p", "min_tokens", "speed", "reasoning", "user_id", "n_probs"])
def test_a_real_field_is_no_near_miss(chat, name):
    assert named(chat(**{name: 1}), "forwarded") == {name}


PAST_THE_TENANT = [
    {"models": ["dear"]},
    {"Models": ["dear"]},
    {"data_sources": [{}]},
    {"chat_template": "{{ x }}"},
    {"chat_template_kwargs": {"chat_template": "{{ x }}"}},
    {"extra_body": {"google": {"cached_content": "c"}}},
    {"id_slot": 0},
    {"n_predict": 99999},
    {"messages": [HI | {"content": [{"type": "text", "text": "a", "uuid": "u"}]}]},
    {"messages": [HI | {"content": [{"type": "document", "source": {"file_id": "f"}}]}]},
]


@pytest.mark.parametrize("fields", PAST_THE_TENANT)
def test_what_reaches_past_a_tenant_needs_named_resources(chat, upstream, fields):
    for model in ("chat", "vllm", "openrouter"):
        answer = chat(model, **fields)
        assert (answer.status_code, upstream.requests) == (400, []) and "named_resources" in answer.text
    assert chat("trusting", **fields).status_code == 200
    assert fields.items() <= upstream.sent.items()


@pytest.mark.parametrize("key", ["stream_options.include_usage", "messages[0].audio", "a\r\nb", "mod\u212al"])
def test_a_key_cannot_pass_for_a_path_or_a_header(chat, upstream, key):
    assert (chat(**{key: 1}).status_code, upstream.requests) == (400, [])


def test_a_long_key_that_looks_like_many_paths_is_refused(chat):
    assert chat(messages=[HI | {"]." * 1_000_000: 1}]).status_code == 400


def test_a_prefill_asked_for_with_a_vendors_flag_stays_last(chat, upstream):
    start = {"role": "assistant", "content": "Once"}
    for last, flags in ((start | {"prefix": True}, {}), (start, {"add_generation_prompt": False})):
        chat("chat", [HI, last], **flags)
        assert upstream.sent["messages"] == [HI, last]


def test_the_number_of_unknown_names_is_limited(chat):
    assert "over 256" in chat(**{f"field{number}": 1 for number in range(257)}).text


@pytest.mark.parametrize(
    ("options", "protocol", "fields"),
    [
        ({"unknown_fields": "refuse"}, "chat", {"thinking": {"type": "enabled"}}),
        ({"unknown_fields": "refuse"}, "chat", {"grammar": "x"}),
        ({"unknown_fields": "refuse"}, "chat", {"top_k": 3}),
        ({"unknown_fields": "refuse"}, "chat", {"messages": [HI | NEW]}),
        ({"protocol": "messages"}, "chat", {"thinking": {"type": "adaptive"}}),
        ({"protocol": "messages"}, "chat", {"messages": [HI | NEW]}),
        ({}, "messages", {"guided_regex": "a"}),
        ({}, "responses", {"stop": ["a"]}),
        ({}, "chat", {"top_pp": 1}),
    ],
)
def test_a_refusals_advice_works(serve, upstream, options, protocol, fields):
    def ask(profile, **settings):
        app = Gateway(store="memory", drain=0, **settings)
        app.upstream("m", upstream.url, profile=profile, **options)
        return Client(serve(app), protocol, False).post("m", **fields)

    advice = ask({}).json()["error"]["message"]
    name = re.search(r"operator list '([^']+)'", advice)[1]
    assert "'ignore_fields'" in advice or "Did you mean" in advice
    assert named(ask({}, ignore_fields=[name]), "ignored") == {name}
    if "'extra_fields'" in advice:
        assert ask({"extra_fields": [name]}).status_code == 200
        assert f'"{name.rpartition(".")[2]}"' in json.dumps(upstream.sent)


DETAILS = [{"type": "reasoning.text", "text": "Hm.", "signature": "s", "format": "x", "index": 0}]
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}, **NEW}
SIGNED_CALL = CALL | {"extra_content": {"google": {"thought_signature": "g"}}}
IMAGES = [{"type": "image_url", "image_url": {"url": PNG}}]
USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7, "cost": 0.25}


def test_a_plain_chat_answer_keeps_its_unknown_fields(chat, upstream):
    message = {"role": "assistant", "content": "A", "reasoning": "Hm.", "reasoning_details": DETAILS}
    source = {"url": "https://example.com", "title": "T", "start_index": 0, "end_index": 1, **NEW}
    annotations = [{"type": "url_citation", "url_citation": source}, {"type": "file", **NEW}]
    message |= {"images": IMAGES, "tool_calls": [SIGNED_CALL], "annotations": annotations}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls", "content_filter_results": NEW}
    whole = {"choices": [choice], "usage": USAGE, "timings": {"ms": 1.5}, "prompt_logprobs": None}
    upstream.will(plain(whole))
    assert_within(whole, chat(tools=[tool_for("chat", "f")]).json())


def test_a_chunks_unknown_fields_come_with_its_text(chat, upstream):
    def piece(text, count):
        choice = {"index": 0, "delta": {"content": text, "tone": text}, "token_ids": [count]}
        return {"choices": [choice], "provider": "P", "usage": USAGE | {"completion_tokens": count}}

    opening = {"choices": [], "prompt_filter_results": [NEW]}
    finish = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop", "stop_reason": 7}]}
    last = {"choices": [], "usage": USAGE, "timings": {"ms": 1.5}}
    upstream.will(stream(*map(frame, [opening, piece("A", 1), piece("B", 2), finish, last]), DONE))
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = list(iter_events(chat(stream=True, stream_options=options)))
    assert_within([opening | piece("A", 1), piece("B", 2), finish, last], chunks[1:])


def test_a_streams_signed_fields_are_whole_in_the_sdks_message(gateway, upstream):
    pieces = [
        DETAILS[0] | {"text": text, "signature": sign} for text, sign in (("H", ""), ("m.", ""), ("", "s"))
    ]
    thoughts = [chunk(reasoning=each["text"], reasoning_details=[each]) for each in pieces]
    upstream.will(stream(*thoughts, chunk("tool_calls", tool_calls=[SIGNED_CALL | {"index": 0}]), DONE))
    [message] = Client(gateway, "chat", True).ask("chat", tools=["f"]).replay
    assert_within({"reasoning": "Hm.", "reasoning_details": DETAILS, "tool_calls": [SIGNED_CALL]}, message)


def test_a_stream_that_is_read_for_a_plain_answer_keeps_them_too(chat, upstream):
    pieces = [chunk(content=text, choice={"token_ids": [n]}) for n, text in enumerate("AB")]
    upstream.will(stream(*pieces, chunk("stop"), DONE))
    assert chat().json()["choices"][0]["token_ids"] == [0, 1]


@pytest.mark.parametrize("streams", [False, True])
def test_a_message_keeps_its_unknown_fields(gateway, upstream, streams):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s", **NEW},
        {"type": "text", "text": "A", **NEW},
        {"type": "tool_use", "id": "c", "name": "f", "input": {}, **NEW},
    ]
    whole = {
        "content": blocks,
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 5, "output_tokens": 2},
        **NEW,
    }
    upstream.will(plain(whole))
    assert_within(whole, Client(gateway, "messages", streams).ask("messages", tools=["f"]).raw.model_dump())


@pytest.mark.parametrize("streams", [False, True])
def test_a_response_keeps_its_unknown_fields(gateway, upstream, streams):
    output = [
        {"type": "reasoning", "summary": [], "encrypted_content": "e", **NEW},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}], **NEW},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}", **NEW},
    ]
    whole = {"status": "completed", "output": output, "service_tier": "flex", **NEW}
    upstream.will(plain(whole))
    assert_within(whole, Client(gateway, "responses", streams).ask("responses", tools=["f"]).raw.model_dump())


def test_output_that_another_protocol_cannot_carry_is_an_error(gateway, upstream):
    def answer(protocol, **fields):
        message = {"role": "assistant", "content": "A", **fields}
        upstream.will(plain({"choices": [{"message": message, "finish_reason": "stop"}]}))
        return Client(gateway, protocol, False).post("chat")

    assert answer("responses", images=IMAGES).json()["output"][1]["result"] == "aGk="
    assert "cannot carry" in answer("messages", images=IMAGES).text
    assert "cannot carry" in answer("responses", audio={"data": "aGk="}).text
    upstream.will(plain({"content": [{"type": "hologram"}], "stop_reason": "end_turn"}))
    assert "'hologram'" in Client(gateway, "chat", False).post("messages").json()["error"]["message"]


def assert_within(sent, arrived, path="it"):
    """All that was sent has arrived. The gateway may add what the protocol requires."""
    if isinstance(sent, dict) and isinstance(arrived, dict):
        for key, value in sent.items():
            assert key in arrived, f"{path}.{key} is missing"
            assert_within(value, arrived[key], f"{path}.{key}")
    elif isinstance(sent, list) and isinstance(arrived, list) and len(sent) == len(arrived):
        for index, (one, other) in enumerate(zip(sent, arrived, strict=True)):
            assert_within(one, other, f"{path}[{index}]")
    else:
        assert arrived == sent, path


def meaning(value, key=None):
    """A request without the differences that its protocol gives no meaning."""
    if key in ("parameters", "input_schema", "schema", "input_examples"):
        return value
    if isinstance(value, str) and key in ("content", "system", "output"):
        return [{"text": value}] if value else []
    if isinstance(value, list):
        return [meaning(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {name: meaning(each, name) for name, each in value.items() if name not in ECHOED}
    if value.get("type") in ("text", "input_text", "output_text", "message"):
        del fields["type"]
    if "call_id" in value or value.get("type") in ("message", "reasoning", "additional_tools"):
        fields.pop("id", None)  # with `store: false`, it would make the upstream look for a stored item
    return {
        name: each for name, each in fields.items() if each not in (None, "", [], *DEFAULTS.get(name, ()))
    }


ECHOED = ("status", "parsed", "parsed_arguments", "parsed_output", "index")
DEFAULTS = {"caller": [{"type": "direct"}], "is_error": [False], "stream": [False], "detail": ["auto"]}
OWN = {path: protocol for protocol, path in PATHS.items()}


def is_relayed(record):
    """The gateway refuses threads, and runs compaction and background turns itself."""
    own_work = re.search(r'"thread"|"compaction_trigger"|"background": true', json.dumps(record["body"]))
    return record["path"].partition("?")[0] in OWN and not own_work


@pytest.mark.parametrize("name", [name for name in STATELESS if is_relayed(RECORDS[name])])
def test_a_recorded_request_arrives_equal(gateway, upstream, name):
    record = RECORDS[name]
    protocol = OWN[record["path"].partition("?")[0]]
    body = record["body"] | {"model": f"own-{protocol}"}
    answer = gateway.http.post(record["path"], headers=record["headers"], json=body)
    assert answer.status_code == 200, answer.text
    expected = {key: value for key, value in body.items() if key not in named(answer, "ignored")}
    assert meaning(upstream.sent) == meaning(with_the_gateways_own_needs(protocol, expected))


def with_the_gateways_own_needs(protocol, body):
    """It wants the usage, and keeps the state itself."""
    if protocol == "chat" and body.get("stream"):
        return body | {"stream_options": {"include_usage": True}}
    if protocol != "responses":
        return body
    items = [HI | {"content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    include = ["reasoning.encrypted_content"] if (body.get("reasoning") or {}).get("effort") else None
    return body | {"input": items, "store": False, "include": body.get("include") or include}
