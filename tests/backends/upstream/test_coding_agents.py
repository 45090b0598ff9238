"""The real Codex and Claude Code, with the recipes of docs/coding-agents.md, on a scripted Chat server."""

import json
import os
import re
import subprocess

import pytest

from tests.backends.upstream.scripted import DONE, call, chunk, saying, stream, usage
from tests.isolation import isolated
from tests.support import ROOT

RECIPES = (ROOT / "docs" / "coding-agents.md").read_text()
TASK = "What does note.txt say?"


def program_named_by(variable):
    return lambda: {
        "PROGRAM": os.environ.get(variable) or pytest.skip(f"{variable} does not name the program")
    }


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **env):
        program = os.environ["PROGRAM"]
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


@isolated(prepare=program_named_by("CODEX_PROGRAM"))
@pytest.mark.parametrize("websockets", [False, True])
@pytest.mark.parametrize("model", ["coder", "gpt-5.5"])
def test_codex(run, spawn, scripted, tmp_path, model, websockets):
    upstream = scripted(reader_of_notes(exec_command={"cmd": "cat note.txt"}))
    gateway = spawn("--upstream", upstream.url, "--api-key", "k")
    config = re.search(r"```toml\n(model_provider.*?)```", RECIPES, re.S)[1]
    config = config.replace("http://127.0.0.1:8088", gateway.url)
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text(config + "supports_websockets = true" * websockets)
    said = run("exec", "--skip-git-repo-check", "-m", model, TASK, GATEWAY_KEY="k")
    assert "under the mat" in said and len(upstream.requests) == 2


@isolated(prepare=program_named_by("CLAUDE_PROGRAM"))
def test_claude_code(run, spawn, scripted, tmp_path):
    upstream = scripted(reader_of_notes(Read={"file_path": str(tmp_path / "note.txt")}))
    gateway = spawn("--upstream", upstream.url, "--api-key", "k")
    env = dict(re.findall(r"^export (\w+)=(\S+)", RECIPES, re.M))
    env |= {"ANTHROPIC_BASE_URL": gateway.url, "ANTHROPIC_API_KEY": "k"}
    assert "under the mat" in run("-p", TASK, "--model", "coder", **env)
    assert len(upstream.requests) == 2 and " 400 " not in gateway.log
