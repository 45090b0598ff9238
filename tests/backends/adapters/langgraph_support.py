"""Graphs whose model is `ChatOpenAI` on the scripted simulator."""

import json
import os

import openai
import pytest
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from gateway import Message, ToolCall


@pytest.fixture
def sim(gateway_simulator, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    gateway_simulator.say()
    return gateway_simulator


@pytest.fixture
def served(app, serve):
    def served(graph, **options):
        app.agent("a", **options)(graph)
        server = serve(app)
        server.app = app
        return server

    return served


def chat_model(sim, **options):
    """With a client of its own that keeps no connection, since event loops come and go."""
    client = openai.DefaultAsyncHttpxClient(verify=False, headers={"connection": "close"})
    clients = {"http_client": sim.openai._client, "http_async_client": client}
    options = {"max_retries": 0, "stream_usage": True} | clients | options
    return ChatOpenAI(model="m", base_url=f"{sim.url}/v1", api_key="none", **options)


def chain(*nodes, state=MessagesState, context=None, **options):
    graph = StateGraph(state, context_schema=context).add_sequence(nodes)
    return graph.add_edge(START, next(iter(graph.nodes))).compile(**options)


def ask(server, input="hi", after=None, **fields):
    link = {"previous_response_id": after["id"]} if after else {}
    return server.post("/responses", input=input, **{"model": "a"} | link | fields).json()


def approve(server, response, *decisions, **fields):
    requests = [item for item in response["output"] if item["type"] == "mcp_approval_request"]
    answers = [
        {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": decision}
        for request, decision in zip(requests, decisions, strict=False)
    ]
    return ask(server, answers, response, model=response["model"], **fields)


def streamed(server, **fields):
    lines = server.post("/responses", model="a", input="hi", stream=True, **fields).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def texts(response):
    assert not response.get("error"), response["error"]
    return [item["content"][0]["text"] for item in response["output"] if item["type"] == "message"]


def runs(response):
    return [(item["name"], item.get("output")) for item in response["output"] if item["type"] == "mcp_call"]


def prompt(turn):
    """What the model was asked, in short."""
    said = [f"{item.name}()" if isinstance(item, ToolCall) else item.text for item in turn.input]
    said = [
        text for text, item in zip(said, turn.input, strict=True) if text or not isinstance(item, Message)
    ]
    return [turn.instructions, *said] if turn.instructions else said
