"""The AI SDK's three providers, which check every answer against schemas of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(shutil.which, ("npm", "unshare", "ip"))), reason="needs npm, unshare and ip"
    ),
]


def test_each_provider_reads_answers_history_tool_calls_and_errors(tmp_path):
    subprocess.run(["npm", "ci", "--silent", "--ignore-scripts"], cwd=Path(__file__).parent, check=True)
    isolated = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    done = subprocess.run(
        [*isolated, sys.executable, "-m", "tests.clients.run_ai_sdk"],
        cwd=ROOT,
        env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    assert set(results) == {"openai", "anthropic", "compatible"}
    for name, result in results.items():
        assert json.loads(result["plain"]) == json.loads(result["streamed"]) == [["one", "two"], "three"], (
            name
        )
        assert (result["tools"], result["error"]) == ("It was found.", "No such order."), name
        assert "No such order." in result["streamError"], name
