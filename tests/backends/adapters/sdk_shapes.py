"""Agents of many shapes, in pydantic-ai and the OpenAI Agents SDK, each with a script for its model."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import agents
import pydantic
import pydantic_ai
from agents.mcp import MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from gateway import Reasoning, ToolCall

PNG = b"\x89PNG\r\n\x1a\n"
SHAPES = {}


class Receipt(pydantic.BaseModel):
    amount: int


@dataclass
class Shape:
    agent: Any
    turns: list[list[Any]]  # the model's answers, for each turn
    approve: dict[str, bool] = field(default_factory=dict)  # by the call's arguments. By default, yes


class Kit:
    """Makes agents whose model is the simulator, and tools that note their side effects."""

    def __init__(self, sim):
        self.effects = effects = []
        self.client = sim.async_openai

        async def pay(amount: int) -> str:
            """Pay."""
            effects.append(f"pay {amount}")
            return f"Paid {amount}."

        def receipt(amount: int) -> Receipt:
            """Make a receipt."""
            effects.append(f"receipt {amount}")
            return Receipt(amount=amount)

        self.pay, self.receipt = pay, receipt

    def pydantic(self, **options):
        model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=self.client))
        return pydantic_ai.Agent(model, instructions="Own.", **options)

    def openai(self, name="front", tools=(), **options):
        options.setdefault("model", agents.OpenAIResponsesModel("m", self.client))
        tools = [t if isinstance(t, agents.FunctionTool) else agents.function_tool(t) for t in tools]
        return agents.Agent(name, instructions=f"You are {name}.", tools=tools, **options)

    def paying(self, framework, approval=False):
        if framework == "pydantic":
            return self.pydantic(tools=[pydantic_ai.Tool(self.pay, requires_approval=approval), self.receipt])
        return self.openai(tools=[agents.function_tool(self.pay, needs_approval=approval), self.receipt])


def shape(make):
    SHAPES[make.__name__] = make


def in_both(make):
    for framework in ("pydantic", "openai"):
        SHAPES[f"{framework}_{make.__name__}"] = lambda kit, framework=framework: make(kit, framework)


def pay(amount, id=None):
    return ToolCall("pay", {"amount": amount}, id or f"pay{amount}")


def receipt(amount):
    return ToolCall("receipt", {"amount": amount}, f"receipt{amount}")


@in_both
def tools_and_reasoning(kit, framework):
    first = [Reasoning("Think.", "signed"), "Paying.", pay(1), receipt(1)]
    return Shape(kit.paying(framework), [[first, pay(2), "Paid."], ["Twice."]])


@in_both
def approvals(kit, framework):
    turns = [[["Asking.", pay(1), pay(2), receipt(1)], pay(3), "Paid."], [pay(4), "Again."]]
    return Shape(kit.paying(framework, approval=True), turns, {'{"amount":2}': False})


@in_both
def invalid_arguments(kit, framework):
    return Shape(kit.paying(framework), [[ToolCall("pay", {"amount": "x"}, "c"), pay(1), "Paid."], ["Yes."]])


@shape
def pydantic_reused_call_ids(kit):
    return Shape(kit.paying("pydantic"), [[pay(1, "c"), pay(1, "c"), "Paid."]])


@shape
def pydantic_tool_that_asks_for_approval(kit):
    async def pay_(run: pydantic_ai.RunContext, amount: int) -> str:
        if amount > 50 and not run.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return await kit.pay(amount)

    agent = kit.pydantic(tools=[pydantic_ai.Tool(pay_, name="pay")], output_type=Receipt)
    return Shape(agent, [[[pay(1), pay(80)], ToolCall("final_result", {"amount": 81}, "f")]] * 2)


@shape
def pydantic_retries_and_failures(kit):
    def pay_(amount: int) -> str:
        kit.effects.append(amount)
        raise pydantic_ai.ModelRetry("Less.") if amount > 1 else pydantic_ai.ToolFailed("Closed.")

    agent = kit.pydantic(tools=[pydantic_ai.Tool(pay_, name="pay")])
    return Shape(agent, [[pay(2), pay(1), "No."], ["It was closed."]])


@shape
def pydantic_validator_and_approval(kit):
    agent = kit.paying("pydantic", approval=True)

    @agent.output_validator
    def shout(output: str) -> str:
        if "secret" in output:
            raise pydantic_ai.ModelRetry("Again.")
        return output.upper()

    return Shape(agent, [["A secret.", pay(1), "Paid."], ["Yes."]])


@shape
def pydantic_hooks_that_redact(kit):
    hooks = Hooks()

    @hooks.on.after_model_request
    async def redact(run, *, request_context, response):
        kit.effects.append("checked")
        for part in response.parts:
            if part.part_kind == "text":
                part.content = part.content.replace("secret", "***")
        return response

    @hooks.on.after_tool_execute
    async def audit(run, *, call, tool_def, args, result):
        kit.effects.append("audited")
        return result + " Audited."

    return Shape(kit.pydantic(tools=[kit.pay], capabilities=[hooks]), [[pay(1), "A secret."]])


@shape
def pydantic_own_approval_handler(kit):
    handler = HandleDeferredToolCalls(lambda run, asked: asked.build_results(approvals={"pay1": False}))
    agent = kit.pydantic(tools=[pydantic_ai.Tool(kit.pay, requires_approval=True)], capabilities=[handler])
    return Shape(agent, [[pay(1), "Not paid."]])


@shape
def pydantic_delegation_and_images(kit):
    inner = kit.pydantic(tools=[kit.pay])

    async def delegate(run: pydantic_ai.RunContext) -> pydantic_ai.ToolReturn:
        answer = await inner.run("Pay.", usage=run.usage)
        image = pydantic_ai.BinaryContent(PNG, media_type="image/png")
        return pydantic_ai.ToolReturn(answer.output, content=["Proof:", image], metadata={"kit": kit})

    turns = [[ToolCall("delegate", {}, "d"), pay(1), "A secret.", "Paid."], ["Yes."]]
    return Shape(kit.pydantic(tools=[delegate]), turns)


@shape
def openai_handoffs(kit):
    refunds = kit.openai("refunds", [agents.function_tool(kit.pay, needs_approval=True)])
    noted = agents.handoff(refunds, on_handoff=lambda run: kit.effects.append("handed off"))
    billing = kit.openai("billing", [kit.receipt], handoffs=[noted])
    refunds.handoffs.append(front := kit.openai(handoffs=[billing]))
    to_billing, to_refunds = (ToolCall(f"transfer_to_{name}", {}, name) for name in ("billing", "refunds"))
    return Shape(
        front, [[to_billing, "Billing."], [receipt(1), to_refunds, pay(1), "Paid."], [pay(2), "Yes."]]
    )


@shape
def openai_agent_as_tool(kit):
    tool = kit.openai("inner", [kit.pay]).as_tool("delegate", "Delegate.")
    turns = [[ToolCall("delegate", {"input": "Pay."}, "d"), pay(1), "Inner.", "Paid."]]
    return Shape(kit.openai(tools=[tool]), turns)


@shape
def openai_approval_inside_an_agent_as_tool(kit):
    inner = kit.openai("inner", [agents.function_tool(kit.pay, needs_approval=True), kit.receipt])
    script = [ToolCall("delegate", {"input": "Pay."}, "d"), receipt(1), pay(1), pay(2), "Inner.", "Paid."]
    return Shape(
        kit.openai(tools=[inner.as_tool("delegate", "Delegate.")]), [script], {'{"amount":2}': False}
    )


@shape
def openai_approval_by_arguments(kit):
    async def is_large(run, arguments, call_id):
        return arguments["amount"] == 80

    # The SDK asks about a call whose arguments change when they are validated.
    tool = agents.function_tool(kit.pay, needs_approval=is_large)
    turns = [[pay(1), ToolCall("pay", {"amount": "80"}, "text"), pay(80), "Paid."]]
    return Shape(kit.openai(tools=[tool]), turns, {'{"amount":"80"}': False})


@shape
def openai_tool_result_as_the_answer(kit):
    behaviour = agents.StopAtTools(stop_at_tool_names=["receipt"])
    agent = kit.openai(tools=[kit.pay, kit.receipt], tool_use_behavior=behaviour, output_type=Receipt)
    return Shape(agent, [[pay(1), receipt(1)]])


@shape
def openai_guardrails(kit):
    @agents.input_guardrail
    async def allow(run, agent, input):
        kit.effects.append("checked")
        return agents.GuardrailFunctionOutput(None, False)

    @agents.output_guardrail
    def no_secrets(run, agent, output):
        return agents.GuardrailFunctionOutput(None, "secret" in output)

    @agents.tool_output_guardrail
    def redact(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Redacted.")

    def look() -> str:
        return "A secret."

    tools = [
        agents.function_tool(look, tool_output_guardrails=[redact]),
        agents.function_tool(kit.pay, needs_approval=True),
    ]
    agent = kit.openai(tools=tools, input_guardrails=[allow], output_guardrails=[no_secrets])
    return Shape(agent, [[["A secret.", ToolCall("look", {}, "l")], pay(1), "Paid."], ["Yes."]])


@shape
def openai_failures_timeouts_and_images(kit):
    def fail() -> str:
        kit.effects.append("failed")
        raise KeyError("secret")

    async def slow() -> str:
        kit.effects.append("slow")
        await asyncio.sleep(60)

    def photo() -> agents.ToolOutputImage:
        return agents.ToolOutputImage(image_url="data:image/png;base64,iVBORw0KGgo=")

    agent = kit.openai(tools=[fail, agents.function_tool(slow, timeout=0.05), photo])
    return Shape(agent, [[[ToolCall(name, {}, name) for name in ("fail", "slow", "photo")], "No."], ["Yes."]])


@shape
def openai_chat_completions(kit):
    model = agents.OpenAIChatCompletionsModel("m", kit.client)
    tools = [agents.function_tool(kit.pay, needs_approval=True), kit.receipt]
    agent = kit.openai(tools=tools, model=model, model_settings=agents.ModelSettings(include_usage=True))
    return Shape(agent, [[["Looking.", receipt(1)], pay(1), receipt(2), "Paid."], ["Yes."]])


@shape
def openai_agent_that_is_both_a_tool_and_a_handoff(kit):
    inner = kit.openai("inner", [agents.function_tool(kit.pay, needs_approval=True)])
    front = kit.openai(tools=[inner.as_tool("delegate", "Delegate.")], handoffs=[inner])
    delegated = [ToolCall("delegate", {"input": "Pay."}, "d"), pay(1), pay(2), "Inner."]
    return Shape(front, [[*delegated, ToolCall("transfer_to_inner", {}, "t"), pay(3), pay(4), "Paid."]])


@shape
def openai_mcp_tools(kit):
    class Till(MCPServer):
        name = "till"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
            return [Tool(name=name, inputSchema=schema) for name in ("pay", "receipt")]

        async def call_tool(self, tool_name, arguments, meta=None):
            kit.effects.append(f"{tool_name} {arguments}")
            return CallToolResult(content=[TextContent(type="text", text="Done.")])

    agent = kit.openai(mcp_servers=[Till(require_approval={"pay": "always", "receipt": "never"})])
    return Shape(agent, [[receipt(1), pay(1), receipt(2), "Paid."]])
