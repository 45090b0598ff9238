import gc
import weakref

import pytest

from tests.support import eventually


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("asks", [False, True])
def test_a_run_that_waits_is_freed_without_the_cycle_collector(app, serve, asks, stream):
    held = []

    @app.agent("waiting", resumable=True)
    async def waiting(ctx):
        held.append(weakref.ref(ctx.conversation))
        await (ctx.ask("go", "Go on?") if asks else ctx.sleep("day", 86400))

    server = serve(app)
    gc.disable()
    try:
        for _ in range(3):  # the store's idle thread may hold its last job, and with that the last run
            body = {"model": "waiting", "input": "x", "background": True, "stream": stream}
            with server.http.stream("POST", "/responses", json=body) as answer:
                assert answer.is_success
            eventually(lambda: not app.runtime.runs)
        eventually(lambda: held[0]() is None, 5)
    finally:
        gc.enable()
