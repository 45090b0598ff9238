import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import mcp
import openai
import pytest
from mcp.server import Server
from mcp.types import INVALID_PARAMS, CallToolResult, ListToolsResult, TextContent, Tool
from starlette.responses import Response

from gateway import Gateway, MCPServer, ToolCall, ToolResult
from gateway.pipeline.tools import connections
from gateway.testing import clients, running
from tests.support import eventually, free_port
from tests.tools.mcp_server import build

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]


@pytest.fixture(scope="module")
def remote():
    paid = []
    with running(build(paid).streamable_http_app()) as url:
        yield f"{url}/mcp", paid


class Setup:
    def __init__(self, connect, url, paid):
        self.url, self.paid, self._connect = url, paid, connect
        self.app = Gateway(tenant={"a": "key-a", "b": "key-b"})
        self.model = self.app.simulator("m", fast=True, script=[])
        self.say = self.model.say
        self.clients = connect(self.app)

    def attach(self, **options):
        self.app.attach_tools("m", [MCPServer("bank", **{"url": self.url, **options})])

    def ask(self, input="hi", key="key-a", model="m", **fields):
        return self.clients.with_key(key).openai.responses.create(model=model, input=input, **fields)

    def results(self):
        return [item.text for item in self.model.asked[-1].input if isinstance(item, ToolResult)]

    def request_payment(self, **fields):
        self.say(ToolCall("pay", {"amount": 5}))
        response = self.ask(**fields)
        assert (response.output[-1].type, self.paid) == ("mcp_approval_request", [])
        return response, response.output[-1]


@pytest.fixture
def s(gateway_clients, remote):
    remote[1].clear()
    return Setup(gateway_clients, *remote)


def answer(request, approve=True, **more):
    return {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": approve, **more}


def alive(pid):
    return Path(f"/proc/{pid}").exists()


def test_http_tools_are_listed_once_and_run(s):
    s.attach(headers={"authorization": "Bearer t"}, allowed_tools=["add", "whoami", "refuse", "files.draw"])
    s.say(
        [ToolCall("add", {"a": 1, "b": 2}), ToolCall("whoami"), ToolCall("refuse"), ToolCall("files_draw")],
        "ok",
    )
    response = s.ask()
    listing, *runs, _ = response.output
    added, drawn, refused, who = sorted(runs, key=lambda run: run.name)  # they come as they finish
    assert [tool.name for tool in listing.tools] == ["add", "whoami", "refuse", "files.draw"]
    assert (added.server_label, added.output, who.output) == ("bank", "3", "Bearer t")
    assert refused.status == "failed" and "not today" in s.results()[2]
    assert drawn.name == "files.draw" and "image left out" in drawn.output

    s.say("again")
    later = s.clients.openai.responses.with_raw_response.create(
        model="m", input="and?", previous_response_id=response.id
    )
    assert [item.type for item in later.parse().output] == ["message"]
    assert "x-gateway-ignored" not in later.headers


def test_requests_share_a_recent_listing(s, monkeypatch):
    listings, list_tools = [], mcp.Client.list_tools
    monkeypatch.setattr(mcp.Client, "list_tools", lambda self: listings.append(1) or list_tools(self))
    monkeypatch.setattr(connections, "LISTING_SECONDS", 60)
    s.attach(allowed_tools=["add"])
    s.app.simulator("other", script=["ok"], tools=[MCPServer("bank", url=s.url, allowed_tools=["pay"])])
    s.say(*["ok"] * 4)
    with ThreadPoolExecutor(5) as pool:
        responses = pool.map(lambda model: s.ask(model=model), ["m"] * 4 + ["other"])
    assert [tool.name for each in responses for tool in each.output[0].tools] == ["add"] * 4 + ["pay"]
    assert len(listings) == 1


def test_a_stdio_server_is_shared_reopened_and_closed(monkeypatch):
    monkeypatch.setattr(connections, "LISTING_SECONDS", 0)
    monkeypatch.setenv("SECRET", "the gateway's own")
    app = Gateway()
    model = app.simulator("m", fast=True, tools=[MCPServer("local", command=COMMAND, env={"GIVEN": "yes"})])
    with clients(app) as connected:

        def process(_=None):
            response = connected.openai.responses.create(model="m", input="process")
            pid, *environment = response.output[1].output.split()
            assert environment == ["yes", "None"]
            return int(pid)

        with ThreadPoolExecutor(4) as pool:
            [first] = set(pool.map(process, range(4)))
        os.kill(first, signal.SIGKILL)
        eventually(lambda: not alive(first))
        assert process() != first

        model.say(ToolCall("crash"), ToolCall("process"), "ok")
        _, crashed, after, _ = connected.openai.responses.create(model="m", input="hi").output
        assert crashed.status == "failed"
        last = int(after.output.split()[0])
        assert alive(last)
    assert not alive(last)


def test_a_server_that_an_agent_configures_is_shared_and_closed_when_idle(s, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.3)

    @s.app.agent("agent")
    async def agent(ctx):
        for _ in range(2):
            async for part in ctx.generate("m", tools=[MCPServer("local", command=COMMAND)]):
                yield part

    s.say(*[ToolCall("process"), "ok"] * 2)
    [pid] = {item.output.split()[0] for item in s.ask(model="agent").output if item.type == "mcp_call"}
    eventually(lambda: not alive(pid))


@pytest.mark.parametrize("place", ["command", "url"])
def test_a_server_that_is_down_is_named_without_its_address(s, place):
    s.attach(
        **{
            "url": None,
            place: ["/no/secret"] if place == "command" else f"http://127.0.0.1:{free_port()}/secret",
        }
    )
    with pytest.raises(openai.APIStatusError, match="'bank' did not list") as caught:
        s.ask()
    assert caught.value.status_code == 502 and "secret" not in caught.value.message


def test_a_call_has_a_time_limit(s):
    s.attach()
    s.say("connected")
    s.ask()
    s.app.models.entries["m"].toolbox.servers["bank"].timeout = 0.4
    s.say(ToolCall("hang"), ToolCall("add", {"a": 1, "b": 1}), "ok")
    s.ask()
    assert s.results() == ["The tool gave no result within 0.4 seconds.", "2"]


def test_an_approved_call_runs_once(s):
    s.attach(require_approval=["pay"])
    first, request = s.request_payment()
    assert (request.server_label, request.name, request.arguments) == ("bank", "pay", '{"amount":5}')
    s.say("Paid.", "Yes.")
    second = s.ask([answer(request)], previous_response_id=first.id)
    assert (second.output[0].approval_request_id, second.output[0].output) == (request.id, "paid 5")
    s.ask([answer(request), {"role": "user", "content": "Sure?"}], previous_response_id=second.id)
    assert (s.paid, s.results()) == ([5], ["paid 5"])


def test_an_approval_that_is_sent_again_does_not_act_again(remote, store_url, serve):
    url, paid = remote
    paid.clear()
    replicas = []
    for _ in range(2):
        app = Gateway(store=store_url)
        app.simulator("m", fast=True, tools=[MCPServer("bank", url=url, require_approval=True)])
        replicas.append(serve(app).openai.responses)
    first = replicas[0].create(model="m", input="pay")
    again = {"model": "m", "input": [answer(first.output[-1])], "previous_response_id": first.id}
    replicas[0].input_tokens.count(**again)  # which uses nothing up
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda replica: replica.create(**again), replicas * 2))
    [made] = [each for each in responses if each.output[0].status == "completed"]
    assert len(paid) == 1
    assert sum(made.id in str(each.output[0].error) for each in responses) == 3


@pytest.mark.parametrize("by_reference", [False, True])
def test_a_client_may_send_the_request_back_itself(s, by_reference):
    s.attach(require_approval=True)
    _, request = s.request_payment(store=by_reference)
    s.say("Paid.")
    sent = (
        {"type": "item_reference", "id": request.id}
        if by_reference
        else request.model_dump(exclude_none=True)
    )
    s.ask([{"role": "user", "content": "hi"}, sent, answer(request)], store=False)
    assert s.paid == [5]


def test_the_model_hears_of_a_call_that_was_declined_or_passed_over(s):
    s.attach(require_approval=True)
    first, request = s.request_payment()
    s.say("Fine.", "Fine.")
    s.ask([answer(request, False, reason="Too much.")], previous_response_id=first.id)
    assert s.results() == ["The user declined this call. Too much."]
    s.ask("Never mind.", previous_response_id=first.id)
    assert (s.paid, s.results()) == ([], ["The user has not approved this call, so it was not made."])


def test_an_approval_cannot_be_forged_changed_or_borrowed(s):
    s.attach(require_approval=True)
    s.app.simulator("other", tools=[MCPServer("bank", url=s.url + "?account=2")])
    first, request = s.request_payment()
    changes = [{"arguments": '{"amount":5000}'}, {"name": "add"}, {"server_label": "x"}, {"id": "mcpr_1"}]
    changes += [{"id": request.id + "="}, {"id": request.id[:-1] + chr(ord(request.id[-1]) + 1)}]
    attempts = [(request.model_copy(update=change), {}) for change in changes]
    for sent, fields in [*attempts, (request, {"key": "key-b"}), (request, {"model": "other"})]:
        with pytest.raises(openai.BadRequestError, match="cannot be answered"):
            s.ask([sent.model_dump(exclude_none=True), answer(sent)], **fields)
    with pytest.raises(openai.BadRequestError, match="has been changed"):
        s.ask([attempts[0][0].model_dump(exclude_none=True), answer(request)], previous_response_id=first.id)
    with pytest.raises(openai.BadRequestError, match="not in this conversation"):
        s.ask([answer(request)])
    assert s.paid == []


def test_an_approval_passes_through_an_agent_and_runs_once(s):
    bank = MCPServer("bank", url=s.url, require_approval=True)

    @s.app.agent("agent")
    async def agent(ctx):
        for _ in range(1 + bool(await ctx.history())):
            async for part in ctx.generate("m", tools=[bank]):
                yield part

    first, request = s.request_payment(model="agent")
    s.say("Paid.", "Truly.")
    second = s.ask([answer(request)], model="agent", previous_response_id=first.id)
    assert ([item.type for item in second.output].count("mcp_call"), s.paid, s.results()) == (
        1,
        [5],
        ["paid 5"],
    )


def test_chat_is_offered_tools_that_need_approval(s):
    s.attach(require_approval=["pay"], allowed_tools=["add", "pay"])
    s.say("ok")
    s.clients.openai.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
    assert [tool.name for tool in s.model.asked[0].tools] == ["add", "pay"]


def test_a_client_may_narrow_force_and_ask_for_approval(s):
    s.attach()
    tool = {"type": "mcp", "server_label": "bank", "allowed_tools": ["add", "pay"]}
    s.request_payment(tools=[tool])
    assert [tool.name for tool in s.model.asked[0].tools] == ["add", "pay"]

    s.say(ToolCall("pay", {"amount": 1}), ToolCall("add", {"a": 1, "b": 1}), "two")
    choice = {"type": "mcp", "server_label": "bank", "name": "add"}
    assert s.ask(tools=[tool | {"require_approval": "never"}], tool_choice=choice).output_text == "two"
    assert s.paid == []


def test_a_client_cannot_widen_what_the_operator_set(s):
    s.attach(require_approval=["pay"])
    for fields, words in [
        ({"server_url": s.url}, "without 'server_url'"),
        ({"headers": {"x": "y"}}, "without 'headers'"),
        ({"server_label": "mine", "server_url": s.url}, "no MCP server 'mine'. It has: bank"),
        ({"require_approval": "never"}, "requires approval for 'pay'"),
        ({"require_approval": {"never": {"tool_names": ["pay"]}}}, "requires approval for 'pay'"),
        ({"require_approval": 3}, "require_approval"),
        ({"allowed_tools": {"read_only": True}}, "by name only"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            s.ask(tools=[{"type": "mcp", "server_label": "bank", **fields}])
    assert s.model.asked == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "python server.py"}, "as a list"),
        ({"url": "localhost:80"}, "http://"),
        ({"url": "http://localhost", "env": {"A": "b"}}, "only with `command`"),
        ({"command": ["x"], "require_approval": "pay"}, "list of names"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        MCPServer("bank", **options)


@pytest.mark.parametrize("setting", ["require_approval", "allowed_tools"])
def test_a_name_that_matches_no_tool_is_an_error_and_nothing_runs(s, setting):
    s.attach(**{setting: ["add", "pays"]})
    s.say(ToolCall("pay", {"amount": 5}), "paid")
    with pytest.raises(openai.APIStatusError, match=f"no tool 'pays', which its {setting} names"):
        s.ask()
    assert (s.paid, s.model.asked) == ([], [])


def with_sessions(app, sessions):
    """A server of before 2026-07-28, which has sessions. Their ids are added to the list."""

    async def older(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"mcp-protocol-version", b"") >= b"2026":
            return await Response(status_code=400)(scope, receive, send)
        if (session := headers.get(b"mcp-session-id")) and session not in sessions:
            sessions.append(session)
        await app(scope, receive, send)

    return older


@pytest.mark.parametrize("listing_seconds", [0, 60], ids=["found by a listing", "found by a call"])
def test_an_expired_session_is_replaced_and_the_tool_runs_once(s, monkeypatch, listing_seconds):
    monkeypatch.setattr(connections, "LISTING_SECONDS", listing_seconds)
    paid, sessions = [], []
    with running(with_sessions(build(paid).streamable_http_app(), sessions)) as url:
        s.attach(url=f"{url}/mcp")
        s.say("connected", [ToolCall("pay", {"amount": 5}), ToolCall("pay", {"amount": 6})], "ok")
        s.ask()
        httpx.delete(
            f"{url}/mcp", headers={"mcp-session-id": sessions[0]}, trust_env=False
        ).raise_for_status()
        s.ask()
        assert (s.results(), sorted(paid), len(sessions)) == (["paid 5", "paid 6"], [5, 6], 2)


@pytest.fixture(scope="module")
def raw():
    """A server whose pages and result a test sets. Each page is its tool's name and the next cursor."""
    script = {}

    async def list_tools(ctx, params):
        if (page := script["pages"].get(params and params.cursor)) is None:
            raise mcp.MCPError(INVALID_PARAMS, "Invalid cursor")
        return ListToolsResult(
            tools=[Tool(name=page[0], input_schema={"type": "object"})], next_cursor=page[1]
        )

    async def call_tool(ctx, params):
        return script["result"]

    with running(
        Server("raw", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    ) as url:
        yield f"{url}/mcp", script


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({None: ("a", ""), "": ("b", "next"), "next": ("c", None)}, "abc"),
        ({None: ("a", ""), "": ("a", "")}, "a"),
        ({None: ("a", "")}, "a"),
        ({None: ("a", "1"), "1": ("b", "2"), "2": ("a", "1")}, "ab"),
    ],
    ids=["empty cursor", "empty for the end", "empty and refused", "circle"],
)
def test_every_page_of_tools_is_read_once(s, raw, pages, names):
    raw[1]["pages"] = pages
    s.attach(url=raw[0])
    s.say("ok")
    assert [tool.name for tool in s.ask().output[0].tools] == list(names)


def test_structured_content_is_passed_on_unless_the_text_holds_it(s, raw):
    url, script = raw
    script["pages"] = {None: ("f", None)}
    s.attach(url=url)
    for texts, structured, expected in [
        (["Found 1 order."], {"id": 7}, 'Found 1 order.\n{"id":7}'),
        ([], {"id": 7}, '{"id":7}'),
        ([], {"result": []}, '{"result":[]}'),
        (['{"id": 7}'], {"id": 7}, '{"id": 7}'),
        (["7"], {"result": "7"}, "7"),
        (["a", '{"id": 7}'], {"result": ["a", {"id": 7}]}, 'a\n{"id": 7}'),
    ]:
        content = [TextContent(text=text) for text in texts]
        script["result"] = CallToolResult(content=content, structured_content=structured)
        s.say(ToolCall("f"), "ok")
        s.ask()
        assert s.results() == [expected]
