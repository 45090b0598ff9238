"""The LiteLLM configuration in docs/migrating.md, and its translation, served against stand-ins."""

import re
import shlex
import tomllib

import pytest
import yaml
from starlette.responses import JSONResponse

from gateway import Gateway
from gateway.cli import main
from gateway.cli.target import load
from tests.accounts.support import BillingServer, chat, usage
from tests.support import ROOT

PAGE = (ROOT / "docs/migrating.md").read_text().partition("## LiteLLM")[2].partition("\n## ")[0]
BLOCKS = dict(re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
THEIRS, OURS = yaml.safe_load(BLOCKS["yaml"]), tomllib.loads(BLOCKS["toml"])


def test_the_table_explains_every_line():
    cells = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
    explained = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
    assert set(re.findall(r"^[ -]+(\w+): \S", BLOCKS["yaml"], re.MULTILINE)) == explained


def test_every_value_is_carried_over():
    router, general = THEIRS["router_settings"], THEIRS["general_settings"]
    servers = [
        (name, model | server)
        for name, model in OURS["models"].items()
        for server in model.get("servers", [{}])
    ]
    for entry, (name, ours) in zip(THEIRS["model_list"], servers, strict=True):
        theirs = entry["litellm_params"]
        assert name == entry["model_name"]
        assert f"{ours['profile']}/{ours['model']}" == theirs["model"].removeprefix("hosted_")
        assert ours.get("api_key_env", "") == theirs.get("api_key", "").removeprefix("os.environ/")
        for our_key, their_key in {
            "url": "api_base",
            "weight": "weight",
            "first_token_timeout": "timeout",
        }.items():
            assert ours.get(our_key) == theirs.get(their_key)
        assert ours.get("defaults", {}) == {
            k: theirs[k] for k in ("max_tokens", "temperature") if k in theirs
        }
        assert (ours["retries"], ours["cooldown"]) == (router["num_retries"], router["cooldown_time"])
        for key, cost in entry.get("model_info", {}).items():
            assert ours["price"][key.partition("_")[0]] == pytest.approx(cost * 1e6)
    assert OURS["aliases"] == router["model_group_alias"]
    for our_key, their_key in {"api_key": "master_key", "store": "database_url"}.items():
        assert OURS[our_key] == f"${{{general[their_key].removeprefix('os.environ/')}}}"


def guarded(inner, path, header, key, seen):
    """Answers as a vendor does: only at its path, and only for its key."""

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await inner(scope, receive, send)
        if scope["path"] != path or dict(scope["headers"]).get(header.encode(), b"").decode() != key:
            return await JSONResponse({"error": {"message": "no"}}, 401)(scope, receive, send)
        seen.append(path)
        await inner({**scope, "path": path.removeprefix("/openai")}, receive, send)

    return app


@pytest.mark.slow
def test_the_translation_serves_falls_back_and_bills(serve, store, tmp_path, monkeypatch, capsys):
    variables = {"MASTER_KEY": "master", "DATABASE_URL": store}
    for name, value in (variables | {f"{n}_API_KEY": n for n in ("AZURE", "OPENAI", "ANTHROPIC")}).items():
        monkeypatch.setenv(name, value)
    azure, openai, vllm, seen = BillingServer(refuses=True), BillingServer(refuses=True), BillingServer(), []
    anthropic = Gateway(store="memory", drain=0, fast=True, api_key="ANTHROPIC")
    claude = anthropic.simulator("claude-sonnet-4-5", script=["from claude"])
    urls = {
        "azure": serve(guarded(azure.app, "/openai/v1/chat/completions", "api-key", "AZURE", seen)).url,
        "openai": serve(
            guarded(openai.app, "/v1/chat/completions", "authorization", "Bearer OPENAI", seen)
        ).url,
        "anthropic": serve(anthropic).url,
        "vllm": serve(vllm.app).url,
    }
    # Each server gets a stand-in's address, also those that would have gone to their vendor's.
    text = re.sub(r"^url = .*\n", "", BLOCKS["toml"], flags=re.MULTILINE)
    text, count = re.subn(r'profile = "(\w+)"', lambda found: f'{found[0]}\nurl = "{urls[found[1]]}"', text)
    assert count == len(THEIRS["model_list"])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gateway.toml").write_text(text)
    for line in BLOCKS["sh"].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    server = serve(load("gateway.toml", {"drain": 0}).app, capsys.readouterr().out.split()[-1])

    assert chat(server, "claude").status_code == 403
    assert len(server.with_key("master").openai.models.list().data) == 4
    assert chat(server, "default").headers["x-ratelimit-limit-requests"] == "600"
    assert (vllm.asked["model"], vllm.asked["temperature"]) == (OURS["models"]["llama"]["model"], 0.2)
    assert chat(server, "default", "overflow").status_code == 200
    assert len(seen) == 1
    answer = chat(server, "gpt-4o", "refuse").json()
    assert answer["choices"][0]["message"]["content"] == "from claude"
    assert len(set(seen)) == 2 and claude.asked[0].max_output_tokens == 4096
    rows = {row["upstream"]: row for row in usage(store, 3, "upstream")}
    assert rows["llama/1"]["cost"] == pytest.approx((0.2 + 5 * 0.6) / 1e6)
    assert "claude/1" in rows
