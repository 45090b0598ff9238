import asyncio
import csv
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from starlette.responses import JSONResponse

from gateway import Gateway, ToolCall, Usage
from gateway.accounts import open_accounts
from gateway.cli import main
from gateway.core.prices import ListPrice, Units
from gateway.runtime.accounting import ledger
from gateway.runtime.accounting.list_prices import list_cost
from gateway.store import Store
from gateway.store.accounts.usage import Batch, UsageKey
from gateway.testing import running
from tests.accounts.support import HI, BillingServer, abandon, chat, command, new_key, simulated, usage
from tests.store.proxy import Proxy
from tests.support import Server, eventually

PRICE = {"input": 2, "output": 10, "cached": 0.5}


@pytest.fixture
def fronting(store, serve):
    """fronting(upstream) is a gateway, not served yet, whose model `m` is that server."""

    def fronting(upstream, **options):
        app = Gateway(store=store, drain=0)
        app.upstream("m", serve(upstream.app).url, **{"price": PRICE, **options})
        return app

    return fronting


def test_every_protocol_is_counted_as_its_client_was_told(store_url, serve):
    made = new_key(store_url)
    app = simulated(store_url)

    @app.invocation
    async def invoke(request):
        return JSONResponse({})

    server = serve(app, made["key"])
    told = [
        server.post(path, model="m", **body).json()["usage"]
        for path, body in {
            "/responses": {"input": "a secret prompt"},
            "/chat/completions": {"messages": HI},
            "/completions": {"prompt": "x y"},
            "/messages": {"messages": HI, "max_tokens": 5},
            "/embeddings": {"input": "x y z"},
            "/images/generations": {"prompt": "x"},
        }.items()
    ]
    assert server.post("/invocations").status_code == 200
    assert server.post("/messages/count_tokens", model="m", messages=HI).status_code == 200
    assert chat(server, n=0).status_code == 400
    output = sum(each.get("output_tokens") or each.get("completion_tokens", 0) for each in told)
    invocations, model = usage(store_url, 7, "tenant,key,model,upstream")
    now = datetime.now(UTC)
    days = {f"{at:%Y-%m-%d}" for at in (now, now - timedelta(minutes=5))}  # it may have passed midnight
    assert {row["day"] for row in usage(store_url, 7, "day")} <= days
    assert (invocations["model"], invocations["requests"]) == ("invocations", 1)
    assert model == {
        "tenant": "acme",
        "key": made["id"],
        "model": "m",
        "upstream": None,
        "requests": 6,
        "input_tokens": sum(each.get("input_tokens") or each["prompt_tokens"] for each in told),
        "cached_tokens": 0,
        "output_tokens": output,
        "cost": output,
        "estimated_requests": 0,
        "unpriced_requests": 0,
    }


def test_cached_tokens_have_their_price_and_a_fallback_has_its_own(store, serve, fronting):
    first, second = BillingServer(refuses=True), BillingServer()
    fallback = {"url": serve(second.app).url, "price": {"input": 1000, "output": 0}}
    server = serve(fronting(first, fallbacks=[fallback], retries=1))
    assert (
        chat(server, text="cached cached new").status_code == chat(server, text="refuse").status_code == 200
    )
    own, other = usage(store, 2, "upstream")
    assert (own["upstream"], other["upstream"]) == ("m/1", "m/fallback1/1")
    assert first.agrees_with([own]) and second.agrees_with([other])
    assert (own["cost"], other["cost"]) == (pytest.approx((2 + 2 * 0.5 + 5 * 10) / 1e6), 0.001)


def test_abandoned_and_broken_streams_are_estimated_and_marked(store, serve, fronting):
    upstream = BillingServer()
    server = serve(fronting(upstream))
    abandon(server, "/responses", model="m", input="hang")
    assert server.events("/responses", model="m", input="cut")[-1]["type"] == "response.failed"
    [row] = usage(store, 2)
    assert upstream.agrees_with([row]) and row["estimated_requests"] == 2


def test_an_attempt_that_the_enforcer_rejects_is_counted(store, serve, fronting):
    upstream = BillingServer(answers=["no json", "{}"])
    server = serve(fronting(upstream))
    assert chat(server, response_format={"type": "json_object"}).status_code == 200
    assert upstream.bill["requests"] == 2
    assert upstream.agrees_with(usage(store, 2))


@pytest.mark.parametrize("profile", ["generic", "vllm"])
def test_choices_are_counted_alike_whether_or_not_they_share_a_call(store, serve, fronting, profile):
    upstream = BillingServer()
    server = serve(fronting(upstream, profile=profile))
    assert len(chat(server, n=3).json()["choices"]) == 3
    body = {"model": "m", "messages": [{"role": "user", "content": "hang"}], "n": 3, "stream": True}
    with server.http.stream("POST", "/chat/completions", json=body) as response:
        assert len(list(islice((line for line in response.iter_lines() if "ten " in line), 3))) == 3
    assert upstream.agrees_with(usage(store, upstream.bill["requests"]))


def test_each_round_of_tools_is_a_call(store, serve):
    app = Gateway(store=store, drain=0, fast=True)

    def look() -> str:
        return "seen"

    app.simulator("m", tools=[look], script=[ToolCall("look", {}), "done"])
    told = serve(app).post("/responses", model="m", input="x").json()["usage"]
    [row] = usage(store, 2)
    assert (row["requests"], row["input_tokens"]) == (2, told["input_tokens"])


def test_an_agents_row_leaves_out_the_models_that_it_asks(store, serve, fronting):
    upstream = BillingServer()
    app = fronting(upstream)

    @app.agent("asks")
    async def asks(ctx):
        async for part in ctx.generate("m", "hang"):
            if "ten" in part:
                break
        async for part in ctx.generate("m"):
            yield part

    @app.agent("reports")
    async def reports(ctx):
        ctx.add_usage(Usage(100, 10))
        yield Usage(20, 2)
        async for part in ctx.generate("asks"):
            yield part

    @app.agent("silent")
    async def silent(ctx):
        return "two words"

    server = serve(app)
    assert chat(server, "reports").status_code == 200
    told = chat(server, "silent").json()["usage"]
    eventually(lambda: usage(store, 5)[-1]["output_tokens"])
    rows = {row["model"]: row for row in usage(store, 5)}
    assert upstream.agrees_with([rows.pop("m")])
    columns = ("requests", "input_tokens", "output_tokens", "estimated_requests")
    assert {name: tuple(map(row.get, columns)) for name, row in rows.items()} == {
        "asks": (1, 0, 0, 0),
        "reports": (1, 120, 12, 0),
        "silent": (1, told["prompt_tokens"], told["completion_tokens"], 1),
    }


def test_a_run_that_another_replica_resumes_is_put_down_to_its_key(store, serve):
    def replica():
        app = simulated(store)

        @app.agent("long", resumable=True)
        async def long(ctx):
            await ctx.checkpoint()
            if not ctx.resumed:
                await asyncio.sleep(30)
            async for part in ctx.generate("m"):
                yield part

        return app

    made = new_key(store)
    with running(replica()) as url:
        Server(url, made["key"]).post("/responses", model="long", input="x", background=True)
    serve(replica())
    rows = usage(store, 2, "key,model")
    assert [(row["key"], row["model"], row["requests"]) for row in rows] == [
        (made["id"], "long", 1),
        (made["id"], "m", 1),
    ]


@pytest.mark.parametrize("asks_model", [False, True])
def test_a_resumed_agent_has_its_estimate_unless_it_asked_a_model_before(store, serve, asks_model):
    has_checkpoint = threading.Event()

    def replica():
        app = simulated(store)

        @app.agent("long", resumable=True)
        async def long(ctx):
            if not ctx.resumed:
                yield "one two three "
                if asks_model:
                    async for part in ctx.generate("m"):
                        yield part
                await ctx.checkpoint()
                has_checkpoint.set()
                await asyncio.sleep(30)
            yield "four five"

        return app

    with running(replica()) as url:
        id = Server(url).post("/responses", model="long", input="x", background=True).json()["id"]
        assert has_checkpoint.wait(30)
    with running(replica()) as url:
        told = eventually(lambda: Server(url).http.get(f"/responses/{id}").json()["usage"])
    rows = usage(store, 1 + asks_model)
    assert sum(row["output_tokens"] for row in rows) == told["output_tokens"] > 0
    assert rows[0]["estimated_requests"] == (not asks_model)


def test_the_answer_to_an_agents_question_has_its_estimate_too(store, serve):
    app = simulated(store)

    @app.agent("asks", resumable=True)
    async def asks(ctx):
        await ctx.ask("go", "Go on?", schema=bool)
        yield "one two three"

    with running(app) as url:
        client = Server(url).openai
        paused = client.responses.create(model="asks", input="x")
        answer = {"type": "function_call_output", "call_id": paused.output[-1].call_id, "output": "true"}
        ended = client.responses.create(model="asks", input=[answer], previous_response_id=paused.id)
    [row] = usage(store, 2)
    assert row["output_tokens"] == paused.usage.output_tokens + ended.usage.output_tokens


@pytest.mark.slow
def test_a_vendors_model_has_its_list_price_and_an_own_server_has_none(store, serve):
    import genai_prices

    counts = genai_prices.Usage(input_tokens=3, cache_read_tokens=1, output_tokens=5)
    cost = float(genai_prices.calc_price(counts, "gpt-4o", provider_id="openai").total_price)
    assert cost > 0
    app, url = Gateway(store=store, drain=0), serve(BillingServer().app).url
    app.upstream("vendor", url, model="gpt-4o", profile="openai", protocol="chat")
    app.upstream("vendor-new", url, model="not-listed", profile="openai", protocol="chat")
    app.upstream("own", url, model="gpt-4o")
    with running(app) as address:
        for model in ("vendor", "vendor-new", "own"):
            assert chat(Server(address), model, "cached and new").status_code == 200
    rows = [(row["cost"], row["unpriced_requests"]) for row in usage(store, 3)]
    assert rows == [(0, 1), (pytest.approx(cost), 0), (0, 1)]


@pytest.mark.slow
async def test_a_vendor_is_known_by_its_address():
    tokens = Usage(1000, 100, cached_tokens=200, cache_write_tokens=100)
    assert await list_cost(ListPrice("https://api.anthropic.com/v1"), "claude-sonnet-4-5", tokens) > 0
    assert await list_cost(ListPrice("https://models.example/v1"), "claude-sonnet-4-5", tokens) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "units"), [("whisper-1", Units(audio_seconds=60.5)), ("tts-1", Units(characters=1000))]
)
async def test_audio_has_its_list_price(model, units):
    assert await list_cost(ListPrice("https://api.openai.com/v1"), model, Usage(), units) > 0


@pytest.mark.slow
async def test_an_images_tokens_have_their_own_list_price():
    price, usage = ListPrice("https://api.openai.com/v1"), Usage(10, 4000)
    as_text = await list_cost(price, "gpt-image-1.5", usage)
    assert await list_cost(price, "gpt-image-1.5", usage, Units(images=1)) > 2 * as_text


def test_what_a_hook_answers_or_a_pause_replays_costs_nothing(store, serve, fronting):
    upstream = BillingServer()
    app = fronting(upstream)

    @app.hook(models=["m"])
    async def cache(ctx, proceed):
        if await ctx.input_text() == "known":
            yield "from the cache"
        else:
            async for part in proceed():
                yield part

    @app.agent("asks", resumable=True)
    async def asks(ctx):
        async for part in ctx.generate("m", "draft"):
            yield part
        await ctx.ask("go", "Go on?", schema=bool)
        async for part in ctx.generate("m", "final"):
            yield part

    client = serve(app).openai
    assert client.responses.create(model="m", input="known").output_text == "from the cache"
    paused = client.responses.create(model="asks", input="x")
    answer = {"type": "function_call_output", "call_id": paused.output[-1].call_id, "output": "true"}
    assert client.responses.create(model="asks", input=[answer], previous_response_id=paused.id).output_text
    assert set(upstream.bills) == {"draft", "final"} and upstream.bill["requests"] == 2
    eventually(lambda: usage(store, 3)[-1]["requests"] >= 2)
    agent, model = usage(store, 3)
    assert upstream.agrees_with([model]) and (agent["input_tokens"], agent["output_tokens"]) == (0, 0)


@pytest.mark.slow
def test_the_price_library_is_not_imported_with_the_gateway():
    code = "import sys, gateway.cli.serve; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_clients_cannot_grow_the_ledger_by_inventing_names(store, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_NAMES", 2)
    app = Gateway(store=store, drain=0, fast=True)
    app.simulator("*")
    with running(app) as url:
        for name in ("nul\0", "a", "b", "c", "d", "a"):
            assert chat(Server(url), name).status_code == 200
    rows = command(store, "usage", "--by", "model")  # with no wait, since a shutdown writes what is left
    assert {row["model"]: row["requests"] for row in rows} == {"*": 3, "a": 2, "b": 1}


def test_absurd_counts_do_not_stop_the_ledger(store_url, serve):
    app = Gateway(store=store_url, drain=0, fast=True)
    app.simulator("m", script=[["x", Usage(2**63 - 1, -5)], ["x", Usage(2**63 - 1, 1)]])
    server = serve(app)
    chat(server), chat(server)
    [row] = usage(store_url, 2)
    assert (row["input_tokens"], row["output_tokens"]) == (2 * ledger.MAX_TOKENS, 1)


async def test_a_batch_that_is_sent_twice_counts_once_and_times_select_whole_hours(store_url):
    now, database = datetime.now(UTC), Store(store_url).database
    batch = Batch("writer", 1)
    for days in (0, 3):
        hour = int((now - timedelta(days)).timestamp()) // 3600 * 3600
        batch.rows[UsageKey(hour, "acme", "", "m", "")].requests = 1 + days
    await database.write(batch.write)
    await database.write(batch.write)
    await database.close()
    async with open_accounts(store_url) as accounts:
        for times, requests in (({}, 5), ({"since": now}, 1), ({"until": now - timedelta(1)}, 4)):
            assert [row["requests"] for row in await accounts.usage([], **times)] == [requests]


@pytest.mark.slow
def test_usage_waits_in_memory_while_the_store_is_away(postgres, serve):
    url = postgres.new_database()
    with Proxy(url) as proxy:
        server = serve(simulated(proxy.url))
        proxy.refuses = True
        eventually(lambda: "gateway_store_healthy 0.0" in server.http.get("/metrics").text)
        for _ in range(3):
            assert chat(server).status_code == 200
            time.sleep(ledger.WRITE_SECONDS / 2)
        proxy.refuses = False
        assert usage(url, 3)[0]["requests"] == 3
        eventually(lambda: "gateway_store_healthy 1.0" in server.http.get("/metrics").text)


def test_names_stay_text_in_a_table_and_a_spreadsheet(store, capsys):
    formula, reversing = '=HYPERLINK("x","y")', "a\u202eb"
    app = Gateway(store=store, drain=0, fast=True, tenant_of=lambda _: "@all")
    app.simulator("*")
    app.simulator(reversing)
    with running(app) as url:
        chat(Server(url), formula), chat(Server(url), reversing)
    assert [row["model"] for row in command(store, "usage")] == [formula, reversing]
    main(["usage", "--store", store, "--csv"])
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [(row["tenant"], row["model"]) for row in rows] == [
        ("'@all", f"'{formula}"),
        ("'@all", "a\\u202eb"),
    ]
    main(["usage", "--store", store, "--since", "7d"])
    header, *lines = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["tenant", "model", "requests"]
    assert [line.split()[1] for line in lines] == [formula, "a\\u202eb"]
