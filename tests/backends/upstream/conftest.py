from contextlib import ExitStack, closing

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.backends.upstream.clients import PROTOCOLS, Client
from tests.backends.upstream.scripted import Scripted, saying
from tests.support import Server


@pytest.fixture(scope="module")
def _shared():
    """One gateway, with a model for each profile, all on one scripted server."""
    with closing(Scripted()) as upstream:
        app = Gateway(store="memory", drain=0, keep_alive=0.1)
        for profile in ("generic", "vllm", "sglang", "llama.cpp", "ollama", "openai", "anthropic"):
            app.upstream(profile, upstream.url, profile=profile, retries=0)
        app.upstream("responses", upstream.url, profile="openai", protocol="responses", retries=0)
        app.upstream("blind", upstream.url, profile={"lacks": ["images"]})
        app.upstream("small", upstream.url, context_window=4096)
        with running(app) as url:
            server = Server(url)
            with server.http:
                yield upstream, server


@pytest.fixture
def upstream(_shared):
    return _shared[0].will(saying())


@pytest.fixture
def gateway(_shared):
    return _shared[1]


@pytest.fixture(params=[(p, s) for p in PROTOCOLS for s in (True, False)], ids=lambda p: f"{p[0]}-{p[1]}")
def client(request, gateway):
    """Each protocol, streamed and not."""
    return Client(gateway, *request.param)


@pytest.fixture
def scripted():
    """scripted(*replies) starts another model server."""
    with ExitStack() as stack:
        yield lambda *replies, port=0: stack.enter_context(closing(Scripted(port))).will(
            *replies or [saying()]
        )
