"""The official Python SDK as a client."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.test_docs import blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, ("unshare", "ip"))), reason="needs unshare and ip"),
]


def isolated_output(module, *args, home):
    isolated = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    done = subprocess.run(
        [*isolated, sys.executable, "-m", f"tests.a2a.{module}", *args],
        cwd=ROOT,
        env={"HOME": str(home), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_support_agent_refunds_once_with_a_crash_before_its_approval(binding, tmp_path):
    refunds_before, refunds_after = isolated_output("run_sdk", binding, home=tmp_path).split()[-2:]
    assert (refunds_before, refunds_after) == ("0", "1")


def test_the_example_in_the_docs_prints_what_they_show(tmp_path):
    printed, _, curl = isolated_output("run_docs", home=tmp_path).rpartition("\n")
    assert [printed + "\n"] == blocks(ROOT / "docs/a2a.md", "text")
    assert json.loads(curl)["task"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
