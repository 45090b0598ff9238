"""The real Codex and Claude Code, with the recipes of docs/coding-agents.md, on a scripted Chat server.

Both call out by default, so these run only in a network namespace that has nothing but loopback.
"""

import json
import os
import re
import socket
import subprocess

import pytest

from tests.backends.upstream.scripted import DONE, call, chunk, saying, stream, usage
from tests.support import ROOT

RECIPES = (ROOT / "docs" / "coding-agents.md").read_text()
TASK = "What does note.txt say?"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"], reason="needs a loopback-only network"
    ),
]


@pytest.fixture
def run(tmp_path):
    def run(variable, *arguments, **env):
        program = os.environ.get(variable) or pytest.skip(f"{variable} does not name the program")
        env |= {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        done = subprocess.run(
            [program, *arguments], cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "note.txt").write_text("the key is under the mat\n")
    return run


def reader_of_notes(**arguments_by_tool):
    """Calls the first of these tools that is offered, and then repeats what it returned."""

    def answer(request):
        results = [message["content"] for message in request.body["messages"] if message["role"] == "tool"]
        offered = [tool["function"]["name"] for tool in request.body.get("tools", ())]
        name = next((name for name in arguments_by_tool if name in offered), None)
        if results or name is None:
            return saying(f"It says: {results}")
        wanted = call(json.dumps(arguments_by_tool[name]), name, id="call_1", index=0)
        return stream(
            chunk(reasoning="I will look."), chunk("tool_calls", tool_calls=[wanted]), usage(), DONE
        )

    return answer


@pytest.mark.parametrize("websockets", [False, True])
@pytest.mark.parametrize("model", ["coder", "gpt-5.5"])
def test_codex(run, spawn, scripted, tmp_path, model, websockets):
    upstream = scripted(reader_of_notes(exec_command={"cmd": "cat note.txt"}))
    gateway = spawn("--upstream", upstream.url, "--api-key", "k")
    config = re.search(r"```toml\n(model_provider.*?)```", RECIPES, re.S)[1]
    config = config.replace("http://127.0.0.1:8088", gateway.url)
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text(config + "supports_websockets = true" * websockets)
    said = run("CODEX_PROGRAM", "exec", "--skip-git-repo-check", "-m", model, TASK, GATEWAY_KEY="k")
    assert "under the mat" in said and len(upstream.requests) == 2


def test_claude_code(run, spawn, scripted, tmp_path):
    upstream = scripted(reader_of_notes(Read={"file_path": str(tmp_path / "note.txt")}))
    gateway = spawn("--upstream", upstream.url, "--api-key", "k")
    env = dict(re.findall(r"^export (\w+)=(\S+)", RECIPES, re.M))
    env |= {"ANTHROPIC_BASE_URL": gateway.url, "ANTHROPIC_API_KEY": "k"}
    assert "under the mat" in run("CLAUDE_PROGRAM", "-p", TASK, "--model", "coder", **env)
    assert len(upstream.requests) == 2 and " 400 " not in gateway.log
