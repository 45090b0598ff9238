"""The store goes away while a background agent needs it. The run waits, as it does for its own commits."""

import asyncio

import pytest

from tests.agents import make_app, texts
from tests.background import ended
from tests.store.proxy import Proxy


@pytest.mark.parametrize("need", ["history", "receive"])
def test_background_run_outlasts_an_outage(postgres, serve, need):
    with Proxy(postgres.new_database()) as proxy:
        app = make_app(store=proxy.url)

        def go_away():
            proxy.refuses = True
            asyncio.get_running_loop().call_later(0.5, setattr, proxy, "refuses", False)

        @app.agent("needy", resumable=True)
        async def needy(ctx):
            if need == "history":
                go_away()
                await ctx.history()
            else:
                inbox, expect = app.runtime.store.inbox, app.runtime.store.inbox.expect

                async def expect_during_an_outage(*args):
                    del inbox.expect
                    go_away()
                    await expect(*args)

                inbox.expect = expect_during_an_outage
                with pytest.raises(TimeoutError):
                    await ctx.receive("message", timeout=0.1)
            return "done"

        server = serve(app)
        parent = server.post("/responses", model="echo", input="x").json()["id"]
        body = {"model": "needy", "input": "x", "previous_response_id": parent, "background": True}
        response = ended(server, server.post("/responses", **body).json()["id"])
        assert (response["error"], texts(response)) == (None, ["done"])
