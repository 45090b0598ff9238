"""Two replicas on PostgreSQL, compared with the bill of their upstreams."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from gateway.runtime.accounting.ledger import WRITE_SECONDS
from tests.accounts.support import BillingServer, abandon, chat, command, new_key, usage
from tests.support import eventually

pytestmark = pytest.mark.slow

AGENT = """
async def relay(ctx):
    async for part in ctx.generate("m"):
        yield part
"""
CONFIG = """
store = "{store}"
drain_delay = 0.5
[agents]
relay = "agent.py:relay"
[models.m]
url = "{first}"
price = {{ input = 1, output = 2 }}
cooldown = 0
fallbacks = [{{ url = "{second}", price = {{ input = 10, output = 20 }} }}]
"""
TENANTS = ("a", "b", "c")


@pytest.fixture
def cluster(postgres, serve, tmp_path):
    store, upstreams = postgres.new_database(), (BillingServer(refuses=True), BillingServer())
    first, second = (serve(upstream.app).url for upstream in upstreams)
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "gateway.toml").write_text(CONFIG.format(store=store, first=first, second=second))
    return store, upstreams


def one_request(server, tenant, chance):
    """Its prompt starts with the tenant's name. In one that ends early, each word is estimated exactly."""
    text = f"{tenant} {chance.choice(['hi', 'slow', 'hang', 'cut', 'cached', 'refuse'])}"
    messages = [{"role": "user", "content": text}]
    path, body = chance.choice(
        [
            ("/responses", {"input": text}),
            ("/chat/completions", {"messages": messages}),
            ("/messages", {"messages": messages, "max_tokens": 50}),
        ]
    )
    body["model"] = chance.choice(["m", "relay"])
    if "hang" in text:
        abandon(server, path, **body)
    elif "cut" in text or chance.random() < 0.5:
        server.events(path, **body)
    else:
        assert server.post(path, **body).status_code == 200
    return text[2:], path, body["model"]


def test_the_ledger_equals_the_upstreams_bills_through_a_rolling_restart(cluster, spawn):
    store, upstreams = cluster
    keys = {tenant: new_key(store, tenant, "--rpm", 60_000, "--budget", 100)["key"] for tenant in TENANTS}
    replicas, done, kinds = [spawn("gateway.toml") for _ in range(2)], threading.Event(), Counter()

    def client(tenant):
        chance = random.Random(tenant)
        while not done.is_set():
            server = chance.choice(replicas).with_key(keys[tenant])
            with closing(server.http):
                kinds[one_request(server, tenant, chance)] += 1

    with ThreadPoolExecutor(len(TENANTS)) as pool:
        clients = [pool.submit(client, tenant) for tenant in TENANTS]
        try:
            for index in range(2):
                old, replicas[index] = replicas[index], spawn("gateway.toml")
                assert old.terminate() == 0
            eventually(lambda: len(kinds) == 6 * 3 * 2 or any(each.done() for each in clients), 60)
        finally:
            done.set()
        for each in clients:
            each.result()
    assert [replica.terminate() for replica in replicas] == [0, 0]

    rows = command(store, "usage", "--by", "tenant,upstream")
    print(f"{kinds.total()} requests", *rows, sep="\n")
    for upstream, label, price in zip(upstreams, ("m/1", "m/fallback1/1"), (1, 10), strict=True):
        for tenant in TENANTS:
            [row] = [row for row in rows if (row["tenant"], row["upstream"]) == (tenant, label)]
            assert upstream.agrees_with([row], tenant)
            assert row["cost"] == pytest.approx(
                price * (row["input_tokens"] + 2 * row["output_tokens"]) / 1e6
            )
    agents = [row for row in rows if not row["upstream"]]
    assert sum(row["requests"] for row in agents) == sum(n for kind, n in kinds.items() if "relay" in kind)
    assert not any(row["input_tokens"] or row["output_tokens"] for row in agents)
    spent = sum(tenant["spent"] for tenant in command(store, "tenants", "list"))
    assert spent == pytest.approx(sum(row["cost"] for row in rows))


def test_kill_9_loses_only_the_last_moment(cluster, spawn):
    store, (upstream, _) = cluster
    replica, ended = spawn("gateway.toml"), []

    def client():
        with pytest.raises(httpx.TransportError):
            while chat(replica).status_code == 200:
                ended.append(time.monotonic())

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(client)
        eventually(lambda: ended and ended[-1] - ended[0] > 3)
        killed_at = time.monotonic()
        replica.kill()
        asking.result()
    [row] = usage(store, 1)
    print(f"lost {killed_at - ended[min(row['requests'], len(ended) - 1)]:.2f} s")
    # A second is allowed for the commit, on a machine that is busy.
    assert (
        sum(at < killed_at - WRITE_SECONDS - 1 for at in ended)
        <= row["requests"]
        <= upstream.bill["requests"]
    )
