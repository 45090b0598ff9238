import pytest

from tests.mcp_server.support import CURRENT, OLDER, declare


@pytest.fixture
def done():
    return []


@pytest.fixture
def server(app, serve, done):
    declare(app, done)
    return serve(app)


@pytest.fixture(params=[CURRENT, OLDER])
def version(request):
    return request.param
