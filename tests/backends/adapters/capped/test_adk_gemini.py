"""ADK's own Gemini client, on a stand-in for the Gemini API."""

import json

import pytest

pytest.importorskip("google.adk")

from google import genai
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.backends.adapters.capped.kits import items
from tests.durable.support import text_of

SIGNATURE = "c2lnbmVk"
USED = {"promptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 1, "totalTokenCount": 8}


def weather(city: str) -> str:
    return "Sunny"


def call(name, **arguments):
    return {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": SIGNATURE}


def error(status, name, message):
    return JSONResponse({"error": {"code": status, "status": name, "message": message}}, status)


def sent_calls(request):
    return [part for content in request["contents"] for part in content["parts"] if "functionCall" in part]


@pytest.fixture
def gemini(serve, served):
    """gemini(*answers) serves an agent. Each answer is a list of parts, streamed one by one, or an error."""

    def gemini(*answers):
        script, asked = list(answers), []

        async def generate(request):
            asked.append(await request.json())
            if not all(part.get("thoughtSignature") for part in sent_calls(asked[-1])):
                return error(400, "INVALID_ARGUMENT", "Function call is missing a thought_signature.")
            if isinstance(parts := script.pop(0), Response):
                return parts
            chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
            chunks[-1]["candidates"][0]["finishReason"] = "STOP"
            body = "".join(f"data: {json.dumps(chunk | {'usageMetadata': USED})}\n\n" for chunk in chunks)
            return Response(body, media_type="text/event-stream")

        url = serve(Starlette(routes=[Route("/{path:path}", generate, methods=["POST"])])).url
        client = genai.Client(vertexai=False, api_key="none", http_options={"base_url": url})
        model = Gemini(model="gemini-3-flash", client=client)
        return served(LlmAgent(name="a", model=model, tools=[weather])), asked

    return gemini


def test_a_stream_is_relayed_once_and_signatures_last_into_the_next_turn(gemini):
    first = [
        {"text": "Hm.", "thought": True},
        {"text": "Look"},
        {"text": "ing."},
        call("weather", city="Oslo"),
    ]
    chain, asked = gemini(first, [{"text": "It is "}, {"text": "sunny."}], [{"text": "Bye."}])
    response = chain.say("hi")
    assert [item["type"] for item in response["output"]] == ["reasoning", "message", "mcp_call", "message"]
    assert (text_of(response), items(response, "mcp_call")[0]["output"]) == ("Looking.It is sunny.", "Sunny")
    assert (response["usage"]["input_tokens"], response["usage"]["output_tokens"]) == (10, 6)
    assert text_of(chain.say("bye")) == "Bye."
    assert [part["thoughtSignature"] for part in sent_calls(asked[2])] == [SIGNATURE]


def test_a_call_that_a_chat_client_sends_back_is_accepted(gemini):
    chain, _ = gemini([call("look_up")], [{"text": "Found."}])
    body = {"model": "a", "tools": [{"type": "function", "function": {"name": "look_up"}}]}
    messages = [{"role": "user", "content": "hi"}]
    reply = chain.server.post("/chat/completions", messages=messages, **body).json()["choices"][0]["message"]
    messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "it"}]
    response = chain.server.post("/chat/completions", messages=messages, **body).json()
    assert response["choices"][0]["message"]["content"] == "Found."


def test_an_exhausted_quota_is_a_rate_limit(gemini):
    chain, _ = gemini(error(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted."))
    assert chain.say("hi")["error"]["code"] == "rate_limit_exceeded"
