"""Google ADK and Agent Framework behind one interface. Each calls the simulator with its own client."""

import asyncio
from importlib.util import find_spec

import openai
import pytest

from gateway import Message, ToolCall, ToolResult
from tests.support import eventually


def client_for(url):
    http = openai.DefaultAsyncHttpxClient(verify=False, trust_env=False)
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http)


class AdkKit:
    def __init__(self, url):
        self.url = url

    def model(self):
        from google.adk.integrations.openai import OpenAILlm

        return OpenAILlm(model="m", client=client_for(self.url))

    def agent(self, tools=(), approved=(), name="shop", **options):
        from google.adk.agents import LlmAgent
        from google.adk.tools import FunctionTool

        tools = [*tools, *(FunctionTool(tool, require_confirmation=True) for tool in approved)]
        return LlmAgent(name=name, model=self.model(), instruction=f"You are {name}.", tools=tools, **options)

    def cart_tool(self, make=lambda item: item):
        def add(item: str, tool_context) -> str:
            """Adds to the cart."""
            cart = tool_context.state["cart"] = [*tool_context.state.get("cart", []), make(item)]
            return ",".join(map(str, cart))

        return add

    def redacting_agent(self, tools=()):
        def redact_text(callback_context, llm_response):
            for part in llm_response.content.parts:
                part.text = part.text and part.text.replace("secret", "***")

        def redact_result(tool, args, tool_context, tool_response):
            return {"result": tool_response.replace("secret", "***")}

        return self.agent(tools, after_model_callback=redact_text, after_tool_callback=redact_result)

    def run_directly(self, agent, prompts, approve=True):
        """The events of each turn."""
        from google.adk.apps import App
        from google.adk.runners import InMemoryRunner
        from google.genai import types

        async def run():
            runner = InMemoryRunner(app=agent if isinstance(agent, App) else App(name="a", root_agent=agent))
            await runner.session_service.create_session(app_name=runner.app_name, user_id="u", session_id="s")
            turns = []
            for prompt in prompts:
                turns.append([])
                parts = [types.Part(text=prompt)]
                while parts:
                    message = types.Content(role="user", parts=parts)
                    events = [
                        e async for e in runner.run_async(user_id="u", session_id="s", new_message=message)
                    ]
                    turns[-1] += events
                    parts = [
                        types.Part(
                            function_response={"id": c.id, "name": c.name, "response": {"confirmed": approve}}
                        )
                        for event in events
                        for c in event.get_function_calls()
                        if c.name == "adk_request_confirmation"
                    ]
            return turns

        return asyncio.run(run())

    def direct_answers(self, agent, prompts, approve=True):
        return [
            "".join(p.text or "" for e in events if e.content for p in e.content.parts if not p.thought)
            for events in self.run_directly(agent, prompts, approve)
        ]


class AgentFrameworkKit:
    def __init__(self, url):
        self.url = url

    def model(self):
        from agent_framework.openai import OpenAIChatCompletionClient

        return OpenAIChatCompletionClient(model="m", async_client=client_for(self.url))

    def agent(self, tools=(), approved=(), name="shop", model=None, **options):
        import agent_framework as af

        tools = [*tools, *(af.tool(tool, approval_mode="always_require") for tool in approved)]
        return af.Agent(model or self.model(), f"You are {name}.", name=name, tools=tools, **options)

    def cart_tool(self, make=lambda item: item):
        from agent_framework import FunctionInvocationContext

        def add(item: str, context: FunctionInvocationContext) -> str:
            """Adds to the cart."""
            (cart := context.session.state.setdefault("cart", [])).append(make(item))
            return ",".join(map(str, cart))

        return add

    def redacting_agent(self, tools=()):
        import agent_framework as af

        @af.agent_middleware
        async def redact_text(context, call_next):
            await call_next()
            for content in (c for message in context.result.messages for c in message.contents):
                content.text = content.text and content.text.replace("secret", "***")

        @af.function_middleware
        async def redact_result(context, call_next):
            await call_next()
            context.result = context.result[0].text.replace("secret", "***")

        return self.agent(tools, middleware=[redact_text, redact_result])

    def direct_answers(self, agent, prompts, approve=True):
        import agent_framework as af

        async def run():
            session, answers = agent.create_session(), []
            for messages in prompts:
                answers.append("")
                while messages:
                    response = await agent.run(messages, session=session)
                    answers[-1] += "".join(m.text for m in response.messages if m.role == "assistant")
                    messages = [
                        af.Message("user", [request.to_function_approval_response(approve)])
                        for request in response.user_input_requests
                    ]
            return answers

        return asyncio.run(run())


def needs(module):
    is_installed = find_spec(module.partition(".")[0]) and find_spec(module)
    return pytest.mark.skipif(not is_installed, reason="needs the dependency group `capped`")


KITS = [
    pytest.param(AdkKit, marks=needs("google.adk"), id="adk"),
    pytest.param(AgentFrameworkKit, marks=needs("agent_framework"), id="agent-framework"),
]


def transcript(turn):
    """What a model was shown, less its system prompt and the ids."""
    return [
        f"{item.name}()" if isinstance(item, ToolCall) else item.text
        for item in turn.input
        if isinstance(item, (ToolCall, ToolResult)) or (isinstance(item, Message) and item.role != "system")
    ]


def prompt_of(turn):
    system = [item.text for item in turn.input if isinstance(item, Message) and item.role == "system"]
    return "\n".join([turn.instructions or "", *system]), transcript(turn), [tool.name for tool in turn.tools]


def items(response, type):
    return [item for item in response["output"] if item["type"] == type]


def approvals(response, approve=True):
    return [
        {"type": "mcp_approval_response", "approval_request_id": item["id"], "approve": approve}
        for item in items(response, "mcp_approval_request")
    ]


def finished(server, id):
    eventually(
        lambda: server.http.get(f"/responses/{id}").json()["status"] not in ("queued", "in_progress"), 60
    )
    return server.http.get(f"/responses/{id}").json()


class Chain:
    """Turns of one chain of responses with the agent `a`."""

    def __init__(self, server, last=None):
        self.server, self.last = server, last

    def post(self, input, **body):
        link = {"previous_response_id": self.last["id"]} if self.last else {}
        return self.server.post("/responses", **{"model": "a", "input": input} | link | body)

    def say(self, input, **body):
        response = self.post(input, **body)
        assert response.status_code == 200, response.text
        self.last = response.json()
        return self.last
