"""The official Python client against the support example."""

import json

import pytest

from tests.mcp_server.isolated import needs_namespace, run_isolated

pytestmark = [pytest.mark.slow, needs_namespace]


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_refund_is_approved_after_its_replica_was_killed(mode, version, tmp_path):
    seen = json.loads(
        run_isolated("tests.mcp_server.run_sdk", mode, tmp_path, home=tmp_path).splitlines()[-1]
    )
    assert "The cart holds ['tea']" in seen.pop("last_prompt")
    assert seen == {
        "version": version,
        "tools": ["support"],
        "asked": ['Run refund with {"order":"A1","amount":80}?'],
        "answers": [[False, "Added."], [False, "Refunded."], [False, "Tea."]],
        "refunds": [0, 1],
    }
