"""MCP's conformance suite. Whatever is not listed here as beyond a server of tools must pass."""

import json
import os
import re
import shutil
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.isolation import isolated

HERE = Path(__file__).parent
SUITE = HERE / "node_modules/@modelcontextprotocol/conformance/dist/index.js"

NO_PROMPTS = "The server declares no prompts."
NO_RESOURCES = "The server declares no resources."
NO_LOGGING = "The server declares no logging. An agent reports progress."
NO_SAMPLING = "It needs a tool that uses the client's model. An agent calls the gateway's."
NO_ROOTS = "It needs a tool that lists the client's roots. An agent cannot."
FIXED_ARGUMENTS = "It needs a tool with arguments of its own. Each agent has `input` and `conversation`."

# A scenario, or one check of it, and why it does not apply.
IN_BOTH = {
    "completion-complete": "The server declares no completions, which are for prompts and resources.",
    "json-schema-2020-12": FIXED_ARGUMENTS,
    "prompts-list": NO_PROMPTS,
    "prompts-get-*": NO_PROMPTS,
    "resources-*": NO_RESOURCES,
}
NOT_APPLICABLE = {
    "2026-07-28": IN_BOTH
    | {
        "caching:sep-2549-prompts-list-caching-hints": NO_PROMPTS,
        "caching:sep-2549-resources-*": NO_RESOURCES,
        "http-custom-header-server-validation": FIXED_ARGUMENTS,
        "input-required-result-basic-list-roots": NO_ROOTS,
        "input-required-result-basic-sampling": NO_SAMPLING,
        "input-required-result-capability-check": NO_SAMPLING,
        "input-required-result-multiple-input-requests": f"{NO_SAMPLING} {NO_ROOTS}",
        "input-required-result-non-tool-request": NO_PROMPTS,
        "sep-2164-resource-not-found": NO_RESOURCES,
        "server-stateless:sep-2575-server-rejects-undeclared-capability": NO_SAMPLING,
        "tasks-*": "The server does not declare the extension for tasks.",
    },
    "2025-11-25": IN_BOTH
    | {
        "logging-set-level": NO_LOGGING,
        "tools-call-sampling": NO_SAMPLING,
        "tools-call-with-logging": NO_LOGGING,
    },
}
APPLICABLE = {"2026-07-28": 22, "2025-11-25": 17}  # so that a suite that stops early fails the test


@pytest.fixture
def node():
    """The first on the PATH that is new enough for the suite."""
    for path in filter(None, (shutil.which("node", path=folder) for folder in os.get_exec_path())):
        if int(subprocess.check_output([path, "-p", "parseInt(process.versions.node)"])) >= 22:
            return path
    pytest.skip("needs Node 22 or later")


@isolated(HERE)
@pytest.mark.parametrize("revision", NOT_APPLICABLE)
def test_every_scenario_for_a_server_of_tools_passes(revision, node, spawn, tmp_path):
    url = f"{spawn(HERE / 'conformance_agents.py').url}/mcp"
    subprocess.run(
        [node, SUITE, "server", "--url", url, "--requirements", revision, "-o", tmp_path], capture_output=True
    )
    listed, faults, needed, applicable = NOT_APPLICABLE[revision], [], set(), set()
    for path in tmp_path.glob("server-*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]
        if not any(fnmatchcase(scenario, each) for each in listed):
            applicable.add(scenario)
        for check in json.loads(path.read_text()):
            if check["status"] in ("FAILURE", "WARNING"):
                name = f"{scenario}:{check['id']}"
                reasons = {each for each in listed if fnmatchcase(scenario, each) or fnmatchcase(name, each)}
                needed |= reasons
                faults += [] if reasons else [(name, check.get("errorMessage"))]
    assert faults == []
    assert needed == set(listed)
    assert len(applicable) == APPLICABLE[revision]
