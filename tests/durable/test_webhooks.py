import asyncio

import openai
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from gateway import Gateway
from tests.background import ended
from tests.durable.support import Replicas, rows
from tests.support import eventually

SECRET = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0"


@pytest.fixture
def receiver(serve):
    async def receive(request):
        event = openai.OpenAI(api_key="none").webhooks.unwrap(
            await request.body(), request.headers, secret=SECRET
        )
        server.heard.append((event.id, event.type, event.data.id, server.status))
        return Response(status_code=server.status)

    server = serve(Starlette(routes=[Route("/", receive, methods=["POST"])]))
    server.heard, server.status = [], 200
    return server


def declare(app):
    @app.agent("job")
    async def job(ctx):
        await asyncio.sleep(float(await ctx.input_text()))
        return "done"


def start(server, input, background=True):
    return server.post("/responses", model="job", input=input, background=background).json()["id"]


def test_each_end_of_a_background_response_is_announced(receiver, store_url):
    with Replicas(store_url, declare, webhook=receiver.url, webhook_secret=SECRET).one() as server:
        start(server, "0", background=False)
        ids = {
            "completed": start(server, "0"),
            "failed": start(server, "x"),
            "cancelled": start(server, "99"),
        }
        server.post(f"/responses/{ids['cancelled']}/cancel")
        eventually(lambda: len(receiver.heard) >= 3 and not rows(server, "SELECT 1 FROM gw_webhooks"))
    assert sorted(each[1:3] for each in receiver.heard) == sorted(
        (f"response.{s}", id) for s, id in ids.items()
    )


@pytest.mark.slow
def test_another_replica_sends_a_refused_one_again(receiver, store_url):
    replicas = Replicas(store_url, declare, webhook=receiver.url, webhook_secret=SECRET)
    receiver.status = 503
    with replicas.one() as first:
        ended(first, start(first, "0"))
        eventually(lambda: receiver.heard and rows(first, "SELECT 1 FROM gw_webhooks"))
        eventually(lambda: len(receiver.heard) > 1)
    receiver.status = 200
    with replicas.one():
        eventually(lambda: receiver.heard[-1][-1] == 200, 40)
    assert len({each[:3] for each in receiver.heard}) == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"webhook": "http://127.0.0.1:1"}, "needs webhook_secret"),
        ({"webhook": "127.0.0.1:1", "webhook_secret": SECRET}, "http:// or https://"),
        ({"webhook": "http://127.0.0.1:1", "webhook_secret": "whsec_?"}, "base64"),
    ],
)
def test_a_wrong_setting_stops_the_start(settings, words):
    with pytest.raises(ValueError, match=words):
        asyncio.run(Gateway(store="memory", **settings).start())
