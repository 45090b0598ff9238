import json
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.fixture
def js():
    """js(code) runs it beside the real clients of browser.js, and returns its awaited value."""
    command = ["node", Path(__file__).with_name("browser.js")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        def js(code):
            print(json.dumps(code), file=node.stdin, flush=True)
            result = json.loads(node.stdout.readline())
            assert "error" not in result, result["error"]
            return result.get("value")

        yield js
        node.kill()


@pytest.fixture
def start_support(spawn, tmp_path, gateway_simulator):
    """Starts a replica of the support example, whose model is `gateway_simulator`."""
    env = {"OPENAI_BASE_URL": f"{gateway_simulator.url}/v1", "OPENAI_API_KEY": "none"}
    return lambda *flags: spawn(ROOT / "examples/support/native_agent.py", *flags, env=env)


@pytest.fixture
def start_replica(spawn):
    """Starts a replica of tests/browser_agents.py."""
    return lambda: spawn(ROOT / "tests/browser_agents.py", "--lease", 1)
