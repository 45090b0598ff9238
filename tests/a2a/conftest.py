from functools import partial

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.a2a.agents import declare
from tests.a2a.support import BINDINGS, Agent
from tests.support import Server


@pytest.fixture(scope="package")
def server():
    """One for all the tests that need no empty store."""
    app = declare(Gateway(store="memory", drain=0))
    with running(app) as url, (server := Server(url)).http:
        server.app = app
        yield server


@pytest.fixture(params=BINDINGS)
def agent(request, server):
    """agent(name) is a client of that agent, in each binding."""
    return partial(Agent, server, binding=request.param)
