"""Agents to call, and clients that check each message of ours against MCP's own schema."""

import asyncio
import json
from contextlib import contextmanager
from functools import cache
from itertools import count

import jsonschema_rs

from gateway import GatewayError, Progress, ToolCall, tool
from tests.vendor import SHARED

CURRENT, OLDER = "2026-07-28", "2025-11-25"
ACCEPT = {"accept": "application/json, text/event-stream"}
CAN_ASK = {"elicitation": {}}
RESULTS = {
    "initialize": "InitializeResult",
    "server/discover": "DiscoverResult",
    "tools/list": "ListToolsResult",
    "tools/call": "CallToolResult",
    "ping": "EmptyResult",
}


def declare(app, done):
    """The agents append what they do to `done`."""

    @app.agent("echo", description="Repeats you.")
    async def echo(ctx):
        state = ctx.conversation.state
        state["turns"] = state.get("turns", 0) + 1
        yield f"{state['turns']}: {await ctx.input_text()}"

    @app.agent("refund", resumable=True)
    async def refund(ctx):
        yield Progress("Looking.")
        await ctx.step("look", done.append, "looked")
        yield "The order is A1."
        amount = await ctx.ask("amount", "How much?", schema=int)
        yield Progress("Paying.")
        await ctx.step("pay", pay, amount)
        yield f"Paid {amount}."

    def pay(amount):
        if "bank is down" in done:
            raise GatewayError("The bank is down.", status=502)
        done.append(f"paid {amount}")

    @app.agent("pair")
    async def pair(ctx):
        yield " ".join(await asyncio.gather(ctx.ask("first", "First name?"), ctx.ask("last", "Last name?")))

    @app.agent("slow", resumable=True)
    async def slow(ctx):
        yield Progress("Begun.")
        try:
            while "go on" not in done:
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            done.append("cancelled")
            raise
        yield Progress("Nearly.")
        yield "Finished."

    @tool(approval=True)
    async def wipe() -> str:
        """Wipe the disk."""
        done.append("wiped")
        return "Wiped."

    app.simulator("model", fast=True, script=[ToolCall("wipe", {}), "That is all."])

    @app.agent("admin")
    async def admin(ctx):
        async for part in ctx.generate("model", tools=[wipe]):
            yield part


def accept(**content):
    return {"action": "accept", "content": content}


def texts(result):
    return [part["text"] for part in result["content"]]


@cache
def _validator(version, name):
    path = SHARED / f"specs/agents/mcp-{version}.json"
    return path.exists() and jsonschema_rs.validator_for(
        json.loads(path.read_text()) | {"$ref": f"#/$defs/{name}"}
    )


def check(version, name, value):
    """MCP's schemas are not part of this project. Without them, the conformance suite is the check."""
    if validator := _validator(version, name):
        validator.validate(value)


class Stream:
    """The messages of one answer, whether that is JSON or SSE."""

    def __init__(self, response, version, method):
        self.response, self.last_event_id = response, None
        self._version, self._method, self._messages = version, method, self._read()

    def __iter__(self):
        return self

    def __next__(self):
        message = next(self._messages)
        check(self._version, "JSONRPCMessage", message)
        if (result := message.get("result")) is not None:
            is_paused = result.get("resultType") == "input_required"
            check(self._version, "InputRequiredResult" if is_paused else RESULTS[self._method], result)
        elif "method" in message:
            check(self._version, "ElicitRequest" if "id" in message else "ProgressNotification", message)
        return message

    def question(self):
        return next(message for message in self if message.get("method") == "elicitation/create")

    def result(self):
        return list(self)[-1]["result"]

    def _read(self):
        if self.response.headers.get("content-type") == "application/json":
            yield json.loads(self.response.read())
            return
        for line in self.response.iter_lines():
            if line.startswith("id: "):
                self.last_event_id = line[4:]
            elif line.startswith("data: "):
                yield json.loads(line[6:])


class Client:
    def __init__(self, server, version, capabilities=CAN_ASK):
        self.server, self.version, self.capabilities = server, version, capabilities
        self.headers, self.last_id, self._ids = ACCEPT | {"mcp-protocol-version": version}, None, count(1)
        if version != CURRENT:
            info = {"name": "test", "version": "1"}
            self.send("initialize", protocolVersion=version, capabilities=capabilities, clientInfo=info)
            self.headers["mcp-session-id"] = self.response.headers["mcp-session-id"]
            assert self.post(method="notifications/initialized").status_code == 202

    def post(self, **message):
        return self.server.http.post("/mcp", json={"jsonrpc": "2.0", **message}, headers=self.headers)

    @contextmanager
    def open(self, method, **params):
        headers, self.last_id = dict(self.headers), next(self._ids)
        if self.version == CURRENT:
            headers |= {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": CURRENT,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
        body = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        with self.server.http.stream("POST", "/mcp", json=body, headers=headers) as self.response:
            yield Stream(self.response, self.version, method)

    def open_call(self, name, input="hi", **arguments):
        arguments["input"] = input
        return self.open("tools/call", name=name, arguments=arguments, _meta={"progressToken": "p"})

    @contextmanager
    def resume(self, event_id):
        with self.server.http.stream(
            "GET", "/mcp", headers=self.headers | {"last-event-id": event_id}
        ) as got:
            yield Stream(got, self.version, "tools/call")

    def send(self, method, **params):
        """The reply."""
        with self.open(method, **params) as stream:
            return list(stream)[-1]

    def call(self, name, answers=(), **arguments):
        """The tool's result. Each question takes the next answer, and is added to `asked`."""
        answers, self.asked, more = iter(answers), [], {}

        def answer(request):
            self.asked.append(request["params"])
            return next(answers)

        while True:
            with self.open("tools/call", name=name, arguments=arguments, **more) as stream:
                for message in stream:
                    if message.get("method") == "elicitation/create":
                        self.post(id=message["id"], result=answer(message))
            if (result := message["result"]).get("resultType") != "input_required":
                return result
            responses = {key: answer(request) for key, request in result["inputRequests"].items()}
            more = {"requestState": result["requestState"], "inputResponses": responses}
