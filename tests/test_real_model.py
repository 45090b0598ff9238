"""A real model on llama.cpp, behind a real `gateway serve`."""

import json
import os

import httpx
import pytest

from gateway.backends.upstream.profiles import load_profile
from gateway.cli import main
from tests.backends.upstream.clients import PATHS, PROTOCOLS, Client, body_for, result_for, tool_for
from tests.real_model import CITY, MARKS, llama_server
from tests.support import ROOT, Process, iter_events

CAPITAL = "What is the capital of France?"
WEATHER = "What is the weather in Oslo?"

pytestmark = MARKS


@pytest.fixture(scope="module")
def model_url():
    with llama_server() as server:
        yield f"{server.url}/v1"


@pytest.fixture(scope="module", params=["llama.cpp", "generic"])
def gateway(request, model_url, tmp_path_factory):
    process = Process(
        "--upstream", model_url, "--profile", request.param, cwd=tmp_path_factory.mktemp("real")
    )
    yield process
    process.kill()


@pytest.fixture(params=[(p, s) for p in PROTOCOLS for s in (True, False)], ids=lambda p: f"{p[0]}-{p[1]}")
def client(request, gateway):
    return Client(gateway, *request.param)


def ask(client, history, tools=(), **more):
    return client.ask("smol", history, tools, extra_body={"temperature": 0}, **more)


def test_text(client):
    seen = ask(client, CAPITAL)
    assert "Paris" in seen.text and min(seen.tokens) > 0


def test_a_forced_tool_call_and_its_result(client):
    protocol = client.protocol
    choice = {
        "chat": {"type": "function", "function": {"name": "get_weather"}},
        "responses": {"type": "function", "name": "get_weather"},
        "messages": {"type": "tool", "name": "get_weather"},
    }[protocol]
    tools = [tool_for(protocol, name, CITY) for name in ("get_time", "get_weather")]
    seen = ask(client, WEATHER, tools, tool_choice=choice)
    id, name, arguments = seen.calls[0]
    assert (name, arguments) == ("get_weather", {"city": "Oslo"})
    history = [{"role": "user", "content": WEATHER}, *seen.replay, result_for(protocol, id, "It is snowing.")]
    assert ask(client, history, **{"max_output_tokens" if protocol == "responses" else "max_tokens": 24}).text


def test_a_json_schema(client):
    format = {"type": "json_schema", "schema": CITY}
    setting = {
        "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}}},
        "responses": {"text": {"format": {**format, "name": "c"}}},
        "messages": {"output_config": {"format": format}},
    }[client.protocol]
    assert json.loads(ask(client, CAPITAL, **setting).text) == {"city": "Paris"}


def test_three_choices(gateway):
    raw = Client(gateway, "chat", True).ask("smol", "Tell a story.", n=3, max_tokens=16, seed=1).raw
    assert [choice.index for choice in raw.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in raw.choices}) > 1 and raw.usage.completion_tokens > 16


@pytest.mark.parametrize("streams", [True, False])
def test_logprobs(gateway, streams):
    chat = ask(Client(gateway, "chat", streams), CAPITAL, logprobs=True, top_logprobs=2)
    responses = ask(Client(gateway, "responses", streams), CAPITAL, top_logprobs=2)
    for seen, scores in (
        (chat, chat.raw.choices[0].logprobs.content),
        (responses, responses.raw.output[0].content[0].logprobs),
    ):
        assert "".join(score.token for score in scores) == seen.text
        assert all(score.logprob <= 0 and len(score.top_logprobs) == 2 for score in scores)


def test_a_batch_of_prompts(gateway):
    prompts = ["The capital of France is", "1, 2, 3, 4,"]
    raw = gateway.openai.completions.create(
        model="smol", prompt=prompts, max_tokens=4, temperature=0, logprobs=1
    )
    assert "Paris" in raw.choices[0].text and "5" in raw.choices[1].text
    assert raw.usage.completion_tokens == sum(len(choice.logprobs.tokens) for choice in raw.choices)


def test_a_stop_sequence_is_named(gateway):
    seen = ask(Client(gateway, "messages", False), CAPITAL, stop_sequences=[" of "])
    assert (seen.text, seen.raw.stop_sequence) == ("The capital", " of ")


def test_an_overflow(client):
    response = client.post("smol", "word " * 2000)
    assert response.status_code == 400 and "1024" in response.text


def test_the_models_prefill_and_counting(model_url, spawn):
    gateway = spawn("--upstream", model_url, "--profile", "llama.cpp")
    assert [model.id for model in gateway.openai.models.list()] == ["smol"]
    history = [
        {"role": "user", "content": CAPITAL},
        {"role": "assistant", "content": "The capital of France"},
    ]
    assert ask(Client(gateway, "messages", False), history).text.startswith(" is Paris")
    tools = [tool_for("messages", "get_weather", CITY)]
    counted = gateway.anthropic.messages.count_tokens(model="smol", messages=history[:1], tools=tools)
    assert counted.input_tokens == ask(Client(gateway, "messages", False), CAPITAL, tools).tokens[0]


def test_a_conversation_goes_on_after_kill_9(model_url, spawn):
    arguments = ("--upstream", model_url, "--profile", "llama.cpp")
    usual = {"model": "smol", "temperature": 0, "max_output_tokens": 48}
    first = spawn(*arguments)
    told = first.openai.responses.create(input="My name is Ada. Say hello.", **usual)
    tools = [tool_for("responses", "get_weather", CITY)]
    with first.openai.responses.stream(
        input=WEATHER, tools=tools, previous_response_id=told.id, **usual
    ) as s:
        called = s.get_final_response()
    [call] = [item for item in called.output if item.type == "function_call"]
    first.kill()

    responses = spawn(*arguments).openai.responses
    result = result_for("responses", call.call_id, "It is snowing.")
    answered = responses.create(input=[result], previous_response_id=called.id, **usual)
    last = responses.create(input="What is my name?", previous_response_id=answered.id, **usual)
    assert "Ada" in last.output_text
    assert last.usage.input_tokens > answered.usage.total_tokens > told.usage.total_tokens


async def test_the_agents_sdk_goes_on_after_kill_9(model_url, spawn):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    asked = []

    @agents.function_tool
    def get_weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "It is snowing."

    async def run(gateway, question, previous=None, **more):
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as sdk:
            settings = agents.ModelSettings(temperature=0, max_tokens=48)
            model = agents.OpenAIResponsesModel("smol", sdk)
            agent = agents.Agent("helper", model=model, model_settings=settings, **more)
            return await agents.Runner.run(agent, question, previous_response_id=previous)

    arguments = ("--upstream", model_url, "--profile", "llama.cpp")
    first = spawn(*arguments)
    told = await run(first, "My name is Ada. Say hello.")
    called = await run(first, WEATHER, told.last_response_id, tools=[get_weather])
    assert asked[0] == "Oslo"
    first.kill()
    last = await run(spawn(*arguments), "What is my name?", called.last_response_id)
    assert "Ada" in last.final_output


def test_the_probe_finds_what_llama_cpp_is_known_to_do(model_url, tmp_path):
    assert main(["probe", model_url, "-o", os.fspath(tmp_path / "smol.toml")]) == 0
    profile = load_profile(tmp_path / "smol.toml")
    assert {"stop", "json_schema", "top_k", "prefill", "prompt_tokens"} <= profile.honours
    assert profile.honours.isdisjoint({"tool_choice.named", "json_object", "echo", "images"})
    assert "ignore_eos" in profile.extra_fields and "min_tokens" not in profile.extra_fields
    assert (profile.counts_with, profile.trims) == ("messages", False)


SAME_WITH_AND_WITHOUT = {
    "text": ("/chat/completions", {}),
    "its own grammar": ("/chat/completions", {"grammar": 'root ::= "Rome"'}),
    "its own sampler": ("/chat/completions", {"top_k": 1, "top_n_sigma": 1.0, "temperature": 0.8, "seed": 1}),
    "its own schema": ("/chat/completions", {"response_format": {"type": "json_object", "schema": CITY}}),
    "a stop sequence": ("/chat/completions", {"stop": [" is"]}),
    "a call": ("/chat/completions", {"tools": [tool_for("chat", "get_weather", CITY)]}),
    "a raw prompt": ("/completions", {"prompt": "The capital of France is", "grammar": 'root ::= " Rome"'}),
}


def outcome(response):
    """What a client folds out of an answer, without its ids and times."""
    assert response.status_code == 200, response.text
    is_stream = "event-stream" in response.headers["content-type"]
    chunks = list(iter_events(response)) if is_stream else [response.json()]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    parts = [
        choice.get("message") or choice.get("delta") or {"content": choice.get("text")} for choice in choices
    ]
    functions = [call["function"] for part in parts for call in part.get("tool_calls") or ()]
    [timings] = [chunk["timings"] for chunk in chunks if "timings" in chunk]
    [usage] = [chunk["usage"] for chunk in chunks if chunk.get("usage")]
    return {
        "text": "".join(part.get("content") or "" for part in parts),
        "call": ["".join(function.get(key) or "" for function in functions) for key in ("name", "arguments")],
        "finish": [choice["finish_reason"] for choice in choices if choice.get("finish_reason")],
        "usage": (usage["prompt_tokens"], usage["completion_tokens"]),
        "timings": (sorted(timings), timings["predicted_n"]),
        "fields": {key for chunk in chunks for key in chunk},
    }


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", SAME_WITH_AND_WITHOUT)
def test_the_answer_is_the_same_with_and_without_the_gateway(gateway, model_url, name, streams):
    path, fields = SAME_WITH_AND_WITHOUT[name]
    body = {"model": "smol", "temperature": 0, "max_tokens": 40, "cache_prompt": False} | fields
    if "prompt" not in body:
        body["messages"] = [{"role": "user", "content": WEATHER if "tools" in body else CAPITAL}]
    if "tools" in body:
        body["tools"] = [
            tool | {"function": tool["function"] | {"description": "Weather."}} for tool in body["tools"]
        ]
    if streams:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    direct = httpx.post(model_url + path, json=body, timeout=120, verify=False, trust_env=False)
    assert outcome(gateway.post(f"/v1{path}", **body)) == outcome(direct)


def test_the_support_example_holds_a_conversation_across_kill_9(model_url, spawn):
    def start():
        env = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none", "OPENAI_MODEL": "smol"}
        return spawn(ROOT / "examples/support/native_agent.py", env=env)

    first = start()
    link = {"model": "support", "temperature": 0, "conversation": first.openai.conversations.create().id}
    asked = first.openai.responses.create(input="Refund 80 for order A1.", **link)
    request = asked.output[-1]
    assert (request.type, request.name) == ("mcp_approval_request", "refund")
    first.kill()

    second = start()
    approval = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    answered = second.openai.responses.create(input=[approval], **link)
    assert (answered.output[0].output, answered.usage.output_tokens > 0) == ("Refunded 80.", True)
    assert (first.log.count("Refunding"), second.log.count("Refunding 80")) == (0, 1)


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_so_it_is_in_the_servers_other_protocols(app, serve, model_url, protocol):
    def essence(response):
        assert response.status_code == 200, response.text
        answer = response.json()
        parts = answer["content"] if protocol == "messages" else answer["output"][0]["content"]
        return [part["text"] for part in parts], answer.get("stop_reason"), answer["usage"]["output_tokens"]

    app.upstream("smol", model_url, profile="llama.cpp", protocol=protocol)
    body = body_for(protocol, "smol", CAPITAL, temperature=0, grammar='root ::= "Rome"')
    url = model_url.removesuffix("/v1") + PATHS[protocol]
    direct = httpx.post(url, json=body, timeout=120, verify=False, trust_env=False)
    through = serve(app).post(PATHS[protocol], **body)
    assert essence(through) == essence(direct) and direct.json().keys() <= through.json().keys()
    assert through.headers["x-gateway-forwarded"] == "grammar"
