import os

import httpx
import pytest

from tests.support import eventually


@pytest.mark.parametrize("kind", ["hypercorn", "uvicorn"])
def test_a_connection_that_its_client_closes_is_released(spawn, kind):
    server = spawn("--server", kind, "--store", "memory")

    def files():
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    before = files()
    for _ in range(20):
        httpx.get(f"{server.url}/health", verify=False, trust_env=False)
    eventually(lambda: files() < before + 5, 3)
