from base64 import b64encode
from copy import deepcopy

import pytest
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.items import (
    Audio,
    Compaction,
    File,
    Image,
    Message,
    Opaque,
    OpaquePart,
    Text,
    Tool,
    ToolOffer,
    ToolResult,
)
from gateway.core.turn import EmbeddingTask, Format, ImageTask, ToolChoice
from gateway.fields import judge
from gateway.fields.enforcement import enforce
from tests.fields.support import SCHEMA, TOOLS, abilities, turn

AGENT = abilities(kind="agent")
SIMULATOR = abilities(kind="simulator")


def ignored(resolved):
    return [name for name, verdict in resolved.verdicts.items() if verdict == "ignored"]


def refusal(work, backend, ignore=()):
    with pytest.raises(GatewayError) as caught:
        judge(work, backend, ignore)
    assert caught.value.status == 400
    assert caught.value.param in caught.value.message
    return caught.value


def server_tool(protocol, name, **native):
    return Tool(name, kind="server", native={protocol: {"type": name} | native})


def test_a_common_request_is_not_copied_or_wrapped():
    work, stream = turn(temperature=0.5, max_output_tokens=9), object()
    resolved = judge(work, abilities("temperature", "max_output_tokens"))
    assert resolved.work is work
    assert resolved.verdicts == {"temperature": "honoured", "max_completion_tokens": "honoured"}
    assert enforce(resolved, lambda turn: stream, None, work) is stream


def test_an_ignored_setting_is_named_and_kept_only_from_a_model():
    work = turn("messages", temperature=0.5, reasoning_effort="low", other={"metadata": {"user_id": "u"}})
    before = deepcopy(work)
    model, agent = judge(work, abilities()), judge(work, AGENT)
    assert set(ignored(model)) == set(ignored(agent)) == {"temperature", "output_config.effort", "metadata"}
    assert model.work == turn("messages")
    assert agent.work == work == before


def test_defaults_ask_for_nothing_but_reach_a_backend_that_honours_them():
    work = turn(
        temperature=1, logit_bias={}, other={"modalities": ["text"], "store": False}, extra={"x": None}
    )
    resolved = judge(work, abilities())
    assert (resolved.verdicts, resolved.work) == ({}, turn())
    assert judge(work, abilities("temperature")).work.temperature == 1


@pytest.mark.parametrize(
    ("work", "param"),
    [
        (turn(n=0), "n"),
        (turn(logprobs=0), "logprobs"),
        (turn(logit_bias={"1": 5}), "logit_bias"),
        (turn(stop=["x"] * 300), "stop"),
        (turn(other={"modalities": ["text", "audio"]}), "modalities"),
        (turn(other={"new_in_the_schema": 1}), "new_in_the_schema"),
        (turn(extra={"messages[0].foo": 1}), "messages[0].foo"),
        (turn(tool_choice=ToolChoice("required")), "tool_choice"),
        (turn(tools=TOOLS, tool_choice=ToolChoice("required", ["c"], named=True)), "tool_choice"),
        (turn(input=[Message("user", [Image("data:image/png;base64,AA==")])]), "messages"),
        (turn(input=[Message("user", [Audio("AA==", "wav")])]), "messages"),
        (turn("responses", input=[ToolResult("c", [File("data:application/pdf;base64,AA==")])]), "input"),
        (turn("responses", input=[Compaction("another server's")]), "input"),
        (turn("messages", prefill=True), "messages"),
        (turn("messages", thinking="between_tools"), "thinking"),
        (turn("messages", other={"inference_geo": "us"}), "inference_geo"),
        (turn("completions", prompt=[1, 2]), "prompt"),
        (turn("completions", prompt="a", suffix="b"), "suffix"),
        (turn("completions", prompt="a", other={"best_of": 2}), "best_of"),
        (EmbeddingTask(protocol="embeddings", inputs=["a"], dimensions=8), "dimensions"),
        (ImageTask(protocol="images", prompt="a", size="256x256"), "size"),
    ],
)
def test_refusals_name_the_field(work, param):
    assert refusal(work, abilities()).param == param


def test_refusals_use_the_words_that_clients_react_to():
    thread = refusal(
        turn("messages", other={"thread": {"type": "create"}}), abilities("thread", kind="agent")
    )
    assert thread.details == {"error_code": "thread_unsupported_request"}
    unknown = refusal(turn("messages", extra={"foo": 1}), AGENT)
    assert unknown.message.startswith("foo: Extra inputs are not permitted")


def test_an_unknown_field_passes_only_if_someone_vouches_for_it():
    work = turn(extra={"min_tokens": 3})
    assert judge(work, abilities("min_tokens")).work.extra == {"min_tokens": 3}
    for resolved in judge(work, SIMULATOR), judge(work, abilities(), ["min_tokens"]):
        assert (ignored(resolved), resolved.work.extra) == (["min_tokens"], {})
    nested = turn(extra={"messages[0].foo": 1, "messages[7].foo": 1})
    assert ignored(judge(nested, AGENT, ["foo"])) == ["messages.foo"]


def test_the_operator_can_turn_a_refusal_into_an_open_ignore():
    resolved = judge(turn(logit_bias={"1": 5}), abilities(), ["logit_bias"])
    assert (ignored(resolved), resolved.work.logit_bias) == (["logit_bias"], None)


def test_an_extra_field_cannot_pass_as_a_setting_of_another_protocol():
    assert refusal(turn("messages", extra={"n": 5}), abilities("n")).param == "n"
    given = judge(turn(extra={"top_k": 5}), abilities("top_k")).work
    assert (given.top_k, given.extra) == (5, {})
    assert refusal(turn(extra={"top_k": "five"}), abilities("top_k")).param == "top_k"


def test_a_protocols_own_field_goes_only_where_it_means_the_same():
    backend = abilities("service_tier", "metadata", "store")
    assert ignored(judge(turn("responses", other={"service_tier": "flex"}), backend)) == []
    assert judge(turn("messages", other={"service_tier": "standard_only"}), backend).work.other == {}
    assert ignored(judge(turn("messages", other={"metadata": {"user_id": "u"}}), backend)) == ["metadata"]
    assert judge(turn(other={"store": True}), backend).work.other == {}


@pytest.mark.parametrize(
    "fields",
    [
        {"other": {"prompt": {"id": "pmpt_1"}}},
        {"tools": [server_tool("responses", "file_search", vector_store_ids=["vs_1"])]},
        {"tools": [server_tool("responses", "mcp", server_url="https://example.test")]},
        {"tools": [server_tool("responses", "code_interpreter", container="cntr_1")]},
        {"tools": [server_tool("responses", "code_interpreter", container={"file_ids": ["file_1"]})]},
        {"input": [ToolOffer([server_tool("responses", "mcp", connector_id="c")])]},
        {"input": [Message("user", [Image(file_id="file_1")])]},
        {"input": [Message("user", [OpaquePart(native={"responses": {"source": {"file_id": "f"}}})])]},
    ],
)
def test_clients_name_an_upstreams_resources_only_if_the_operator_allows(fields):
    work, backend = turn("responses", **fields), abilities("prompt", "file_ids", protocol="responses")
    refusal(work, backend)
    assert judge(work, replace(backend, named_resources=True)).work == work


@pytest.mark.parametrize(
    ("protocol", "item", "kept"),
    [
        ("responses", {"type": "code_interpreter_call", "container_id": "cntr_1"}, False),
        ("messages", {"type": "web_fetch_tool_result", "source": {"type": "file", "file_id": "f"}}, False),
        ("messages", {"type": "code_execution_tool_result", "content": [{"file_id": "f"}]}, True),
    ],
)
def test_a_replayed_item_cannot_reopen_a_resource(protocol, item, kept):
    resolved = judge(turn(protocol, input=[Opaque(native={protocol: item})]), abilities(protocol=protocol))
    assert (bool(resolved.work.input), not ignored(resolved)) == (kept, kept)


def test_a_server_tool_is_run_withheld_or_refused():
    search = server_tool("responses", "web_search")
    work = turn("responses", tools=[*TOOLS, search])
    assert judge(work, abilities(protocol="responses")).work.tools == work.tools
    assert judge(work, abilities("web_search", kind="agent")).work.tools == work.tools
    for backend in abilities("web_search"), AGENT, SIMULATOR:
        resolved = judge(work, backend)
        assert (resolved.work.tools, ignored(resolved)) == (TOOLS, ["tools.web_search"])
        refusal(replace(work, tool_choice=ToolChoice("required", ["web_search"], named=True)), backend)
    refusal(replace(work, other={"max_tool_calls": 1}), abilities(protocol="responses"))


@pytest.mark.parametrize(
    ("honours", "choice", "tools", "given"),
    [
        ("", ToolChoice("none"), "", None),
        ("none", ToolChoice("none"), "ab", ToolChoice("none")),
        ("", ToolChoice("required", ["b"], True), "b", None),
        ("required", ToolChoice("required", ["b"], True), "b", ToolChoice("required")),
        ("named", ToolChoice("required", ["b"], True), "ab", ToolChoice("required", ["b"], True)),
        ("required", ToolChoice("auto", ["a"]), "a", None),
        ("allowed", ToolChoice("auto", ["a"]), "ab", ToolChoice("auto", ["a"])),
    ],
)
def test_a_choice_is_downgraded_to_what_the_backend_honours(honours, choice, tools, given):
    work = turn(tools=TOOLS, tool_choice=choice, input=[ToolOffer(TOOLS)])
    work = judge(work, abilities(f"tool_choice.{honours}")).work
    assert "".join(tool.name for tool in work.tools) == tools
    assert work.input[0].tools == work.tools
    assert work.tool_choice == given
    assert bool(work.instructions) == (choice.mode == "required" and given is None)


def test_tools_keep_their_meaning_on_a_backend_that_lacks_their_features():
    patch = Tool("patch", "Edit.", kind="custom", grammar={"syntax": "lark", "definition": "start: /x/"})
    strict = Tool("a", parameters=SCHEMA, strict=True)
    resolved = judge(turn("responses", tools=[patch, strict, Tool("late", deferred=True)]), abilities())
    described, same, late = resolved.work.tools
    assert described.description.endswith("start: /x/")
    assert (described.grammar, same, late.deferred) == (None, strict, False)
    assert ignored(resolved) == ["tools.format", "tools.defer_loading"]


def test_a_format_is_asked_for_in_words_and_by_the_nearest_field():
    given = judge(turn(format=Format(SCHEMA), instructions="Be brief."), abilities("json_object")).work
    assert given.instructions.startswith("Be brief.")
    assert '"required":["x"]' in given.instructions
    assert given.format == Format()
    assert judge(turn(format=Format()), abilities("json_schema")).work.format.schema == {"type": "object"}
    assert judge(turn(format=Format(SCHEMA)), AGENT).work == turn(format=Format(SCHEMA))


def test_a_vendors_content_is_whole_in_its_protocol_and_degraded_openly_elsewhere():
    marked = Text("a", native={"messages": {"cache_control": {"type": "ephemeral"}}})
    result = OpaquePart("found", native={"messages": {"type": "search_result"}})
    call = Opaque(native={"messages": {"type": "server_tool_use"}})
    work = turn("messages", input=[Message("user", [marked, result]), call])
    native = judge(work, abilities(protocol="messages"))
    assert (native.work, ignored(native)) == (work, [])
    assert judge(work, AGENT).work == work
    foreign = judge(work, abilities())
    assert foreign.work.input == [Message("user", [marked, Text("found")])]
    assert ignored(foreign) == ["cache_control", "messages.search_result", "messages.server_tool_use"]


def test_echoed_output_fields_ask_for_nothing():
    said = Message("assistant", [Text("a")], native={"responses": {"phase": "final_answer"}})
    assert judge(turn("responses", input=[said]), abilities()).verdicts == {}


def test_a_text_file_is_inlined_for_a_model_that_takes_no_files():
    def sending(data):
        url = "data:text/plain;base64," + b64encode(data).decode()
        return turn(input=[Message("user", [File(url, name="a.txt")])])

    assert judge(sending("\ufeffhé".encode()), abilities()).work.input[0].content == [Text("a.txt:\nhé")]
    assert "UTF-8" in refusal(sending(b"\xff"), abilities()).message
