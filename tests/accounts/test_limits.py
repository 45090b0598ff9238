import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import anthropic
import openai
import pytest

from gateway.runtime.accounting import allowance
from gateway.store.accounts import buckets
from gateway.store.accounts import usage as usage_rows
from tests.accounts.support import HI, chat, command, new_key, simulated, usage
from tests.store.proxy import Proxy
from tests.support import eventually


def burst(servers, count, **fields):
    """How many of these parallel requests were served."""
    with ThreadPoolExecutor(8) as pool:
        statuses = list(
            pool.map(lambda n: chat(servers[n % len(servers)], **fields).status_code, range(count))
        )
    assert set(statuses) <= {200, 429, 402}
    return statuses.count(200)


def test_replicas_together_never_pass_a_limit_on_requests(store_url, serve):
    secret = new_key(store_url, "acme", "--rpm", 10)["key"]
    replicas = [serve(simulated(store_url), secret) for _ in range(2)]
    started = time.monotonic()
    served = burst(replicas, 40, max_tokens=1)
    assert 10 <= served <= 10 + (time.monotonic() - started) * 10 / 60


def test_a_large_limit_asks_the_store_for_a_seconds_worth_at_a_time(store, serve, monkeypatch):
    asked, take = [], buckets.take_requests
    monkeypatch.setattr(buckets, "take_requests", lambda tx, **own: asked.append(1) or take(tx, **own))
    server = serve(simulated(store), new_key(store, "acme", "--rpm", 1200)["key"])
    assert {chat(server, max_tokens=1).status_code for _ in range(30)} == {200}
    assert len(asked) == 2


def test_a_refusal_is_in_the_clients_protocol_with_its_vendors_headers(store, serve):
    server = serve(simulated(store), new_key(store, "acme", "--rpm", 2, "--tpm", 100_000)["key"])
    headers = chat(server).headers
    assert (headers["x-ratelimit-limit-requests"], headers["x-ratelimit-remaining-requests"]) == ("2", "1")
    assert headers["x-ratelimit-limit-tokens"] == "100000"
    assert 20 <= int(headers["x-ratelimit-reset-requests"].removesuffix("s")) <= 30
    assert server.post("/embeddings", model="m", input="x").headers["x-ratelimit-remaining-requests"] == "0"

    with pytest.raises(openai.RateLimitError, match="key is over its limit of 2 requests a minute") as caught:
        server.openai.responses.create(model="m", input="x", stream=True)
    assert 10 <= int(caught.value.response.headers["retry-after"]) <= 30
    assert caught.value.response.headers["x-ratelimit-remaining-requests"] == "0"
    with pytest.raises(anthropic.RateLimitError) as caught:
        server.anthropic.messages.create(model="m", messages=HI, max_tokens=5)
    headers = caught.value.response.headers
    assert caught.value.body["error"]["type"] == "rate_limit_error"
    assert headers["anthropic-ratelimit-requests-remaining"] == "0"
    assert datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"]) > datetime.now(UTC)
    assert server.http.get("/models").status_code == 200


@pytest.mark.slow
def test_a_request_is_served_after_the_wait_that_it_was_told(store, serve):
    server = serve(simulated(store), new_key(store, "acme", "--tpm", 600)["key"])
    assert chat(server, max_tokens=615, ignore_eos=True).status_code == 200
    refused = chat(server)
    assert "600 tokens a minute" in refused.text
    time.sleep(int(refused.headers["retry-after"]))
    assert chat(server).status_code == 200


def test_a_tenants_limit_covers_all_its_keys_and_users_and_no_other_tenant(store, serve):
    server = serve(simulated(store, tenant={"acme": "own", "other": "theirs"}, user_header="x-user"))
    command(store, "tenants", "limit", "acme", "--rpm", 2)
    stored = new_key(store, "acme", "--rpm", 1)["key"]

    def ask(key, user):
        return chat(server.with_key(key), headers={"x-user": user})

    assert ask(stored, "a").status_code == 200
    assert "This key is over" in ask(stored, "a").text
    assert ask("own", "b").status_code == 200  # the refused request took nothing from the tenant
    assert "This tenant is over" in ask("own", "c").text
    assert ask("theirs", "c").status_code == 200
    assert command(store, "tenants", "limit", "acme", "--rpm", "none", "--budget", 1e6)["rpm"] is None
    eventually(lambda: ask("own", "c").status_code == 200)


def test_prompts_count_against_the_tokens_while_they_run(store, serve):
    app = simulated(store)
    app.simulator("slow", fast=False, ttft_ms=60_000)
    server = serve(app, new_key(store, "acme", "--tpm", 100)["key"])
    answers = [server.post("/responses", model="slow", input="a " * 60, background=True) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]


@pytest.mark.parametrize("limit", [("--budget", 40), ("--tpm", 40)])
def test_replicas_overshoot_only_by_what_the_others_spent_in_the_last_second(store_url, serve, limit):
    secret = new_key(store_url, "acme", *limit)["key"]
    first, second = (serve(simulated(store_url), secret) for _ in range(2))
    fields = {"max_tokens": 30, "ignore_eos": True}
    assert chat(second, max_tokens=1).status_code == 200
    assert [chat(first, **fields).status_code for _ in range(3)][:2] == [200, 200]
    assert chat(first).status_code in (402, 429)
    usage(store_url, 3)
    time.sleep(allowance.FRESH_SECONDS)
    assert burst([first, second], 8) == 0


def test_a_spent_budget_is_not_retried_and_ends_when_it_is_raised_or_the_month_does(
    store, serve, monkeypatch
):
    made = new_key(store, "acme", "--budget", 2)
    server = serve(simulated(store), made["key"])
    stored = server.post("/responses", model="m", input="x", max_output_tokens=16).json()

    with pytest.raises(openai.APIStatusError, match=r"budget of \$2 for this month") as caught:
        server.openai.with_options(max_retries=2).responses.create(model="m", input="x")
    assert (caught.value.status_code, caught.value.code) == (402, "insufficient_quota")
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"
    with pytest.raises(anthropic.APIStatusError) as caught:
        server.anthropic.with_options(max_retries=2).messages.create(model="m", messages=HI, max_tokens=5)
    assert caught.value.body["error"]["type"] == "billing_error"
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"
    assert server.http.get(f"/responses/{stored['id']}").status_code == 200

    spent = usage(store, 1)[0]["cost"]
    assert command(store, "tenants", "list")[0]["spent"] == spent
    assert command(store, "keys", "limit", made["id"], "--budget", spent + 1)["spent"] == spent
    eventually(lambda: chat(server, max_tokens=1).status_code == 200)
    assert chat(server).status_code == 402
    monkeypatch.setattr(usage_rows, "month_of", lambda _: "9999-01")
    assert chat(server).status_code == 200


def test_a_budget_stops_an_agent_that_goes_on_asking(store, serve):
    app = simulated(store)

    @app.agent("endless")
    async def endless(ctx):
        while True:
            async for part in ctx.generate("m", "x", max_output_tokens=1):
                yield part

    assert chat(serve(app, new_key(store, "acme", "--budget", 3)["key"]), "endless").status_code == 402
    assert usage(store, 4)[1]["cost"] == 3


def test_each_process_holds_the_limits_by_itself_while_the_store_is_away(postgres, serve):
    url = postgres.new_database()
    rate, budget, unread = (
        new_key(url, "acme", *limit)["key"] for limit in (("--rpm", 3), ("--budget", 3), ("--budget", 3))
    )
    with Proxy(url) as proxy:
        server = serve(simulated(proxy.url, api_key="own"), "own")

        def statuses(key, count):
            return [chat(server.with_key(key), max_tokens=1).status_code for _ in range(count)]

        assert statuses(rate, 1) == statuses(budget, 1) == [200]
        proxy.refuses = True
        eventually(lambda: "gateway_store_healthy 0.0" in server.http.get("/metrics").text)
        assert statuses(rate, 3) == [200, 200, 429]
        assert statuses(budget, 3) == [200, 200, 402]
        assert statuses(unread, 1) == [503]
        proxy.refuses = False
        eventually(lambda: statuses(unread, 1) == [200])
