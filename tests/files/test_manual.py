"""The examples of the pages on files and end users print what the pages show."""

import subprocess
import sys

import pytest

from tests.manual import DEFAULT_URL, blocks
from tests.support import ROOT

pytestmark = pytest.mark.slow


def output_of(program, folder, **env):
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=env, text=True, timeout=60
    )


def test_the_files_example(spawn, tmp_path):
    page = ROOT / "docs/files.md"
    agent, client = blocks(page, "python")
    (tmp_path / "agent.py").write_text(agent)
    server = spawn("agent.py")
    assert [output_of(client.replace(DEFAULT_URL, server.url), tmp_path)] == blocks(page, "text")


def test_the_end_users_example(spawn, tmp_path):
    page = ROOT / "docs/end-users.md"
    agent, sign, client, _ = blocks(page, "python")
    (tmp_path / "agent.py").write_text(agent)
    token = output_of(sign, tmp_path).strip()
    server = spawn(*blocks(page, "sh")[0].partition("gateway serve")[2].split())
    assert [output_of(client.replace(DEFAULT_URL, server.url), tmp_path, TOKEN=token)] == blocks(page, "text")
