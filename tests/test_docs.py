"""The docs' code runs, and their links lead somewhere."""

import doctest
import inspect
import re
import shutil
import sys

import openai
import pytest

from codegen.reference.__main__ import PAGES as GENERATED_PAGES
from gateway import Gateway
from gateway.backends.agent import Agent
from gateway.cli.chat import TerminalChat
from tests.manual import DEFAULT_URL, blocks
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their code runs in the environment that has these modules.
CAPPED_PAGES = {"google-adk.md": "google.adk", "agent-framework.md": "agent_framework"}


def test_readmes_first_screen(spawn, capsys):
    example = ROOT / blocks(PAGES[0], "sh")[0].split()[-1]
    assert example.read_text().endswith(blocks(PAGES[0], "python")[0])
    _, *session = blocks(PAGES[0], "console")[0].splitlines(keepends=True)
    chat = TerminalChat(spawn(example).url, None, None)
    chat.model = "refund"
    for line in session[::2]:
        chat.say(line.removeprefix("> ").strip())
    assert capsys.readouterr().out == "".join(session[1::2])


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python") and p.name not in ("tutorial.md", *CAPPED_PAGES)],
    ids=lambda page: page.name,
)
def test_python_blocks(page, request, gateway_clients, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/notes_server.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sys.executable.rpartition("/")[0], prepend=":")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    names = {"app": Gateway(), "Gateway": Gateway}
    for block in blocks(page, "python"):
        if DEFAULT_URL in block:
            block = block.replace(DEFAULT_URL, request.getfixturevalue("gateway_simulator").url)
            request.getfixturevalue("gateway_simulator").say("Hello.")
        exec(compile(block, page.name, "exec"), names)

    if tests := [value for name, value in names.items() if name.startswith("test_")]:
        for test in tests:
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))
    elif sessions := blocks(page, "pycon"):  # a client's session with the page's app, and what it prints
        text = "\n".join(sessions).replace(DEFAULT_URL, gateway_clients(names["app"], fast=True).url)
        examples = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
        failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
        assert attempted and not failed
    elif isinstance(app := names["app"], Gateway):
        clients = gateway_clients(app, fast=True)
        for name, served in app.models.entries.items():
            if isinstance(served.backend, Agent):
                assert clients.openai.responses.create(model=name, input="hi").status == "completed"
        if app.invocations.invoke:
            assert clients.openai.post("/invocations", cast_to=object, body={"a": 1})["heard"] == {"a": 1}


def deployment_block(word):
    names = {}
    exec(next(block for block in blocks(ROOT / "docs/deploy.md", "python") if word in block), names)
    return names[word]


def test_a_follower_outlives_its_server(spawn):
    arguments = (ROOT / "examples/resumable.py", "--lease", 1)
    server = spawn(*arguments)
    client, heard = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0), []
    for event in deployment_block("follow")(client, model="report", input="tea"):
        heard.append(event)
        if getattr(event, "delta", "").startswith("Summary") and server:
            server.kill()
            server, client.base_url = None, f"{spawn(*arguments).url}/v1"
    assert [event.sequence_number for event in heard] == list(range(len(heard)))
    assert heard[-1].response.output_text == "Summary of tea.\nMarket of tea.\nRisks of tea.\nPlan of tea.\n"


def test_the_embedded_app_serves_only_its_users(gateway_clients):
    clients = gateway_clients(deployment_block("app"), fast=True)
    assert clients.with_key("change-me").openai.responses.create(model="fake", input="hi").output_text
    with pytest.raises(openai.AuthenticationError):
        clients.openai.responses.create(model="fake", input="hi")


def test_the_balancers_configuration_is_the_one_that_the_chaos_run_uses():
    assert blocks(ROOT / "docs/deploy.md", "nginx") == [(ROOT / "examples/nginx.conf").read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", GENERATED_PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text() == GENERATED_PAGES[path](), "run: python -m codegen.reference"
