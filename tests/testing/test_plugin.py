import os
import subprocess
import sys

import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import Gateway, GatewayError
from gateway.testing import clients

HI = [{"role": "user", "content": "hi"}]


def echo(**settings):
    app = Gateway(**settings)

    @app.agent("echo")
    async def agent(ctx):
        return ctx.tenant

    return app


def test_a_project_that_does_not_use_it_pays_nothing(tmp_path):
    (tmp_path / "gateway.py").write_text("raise SystemExit('a module of the same name was imported')")
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it(request):\n"
        "    assert request.config.pluginmanager.has_plugin('pytest_gateway')\n"
        "    assert not {'starlette', 'openai', 'msgspec'} & set(sys.modules)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "pytest_gateway"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("prefix", ["", "/team/ai"])
def test_an_app_gets_an_empty_store_each_time_and_leaves_no_file(tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    gateway = echo(record_requests="requests.jsonl")
    app = Starlette(routes=[Mount("/team", routes=[Mount("/ai", gateway)])]) if prefix else gateway
    with clients(app) as first:
        assert first.url.endswith(prefix)
        id = first.openai.responses.create(model="echo", input="hi").id
        assert first.openai.responses.retrieve(id).output_text == "default"
    with clients(app) as second, pytest.raises(openai.NotFoundError):
        second.openai.responses.retrieve(id)
    assert (os.listdir(), gateway.settings.store) == ([], "sqlite:///gateway.db")


def test_the_clients_have_the_apps_key(gateway_clients):
    acme = gateway_clients(echo(), tenant={"acme": "one", "zeta": "two"})
    assert acme.anthropic.messages.create(model="echo", messages=HI, max_tokens=9).content[0].text == "acme"
    assert acme.with_key("two").openai.responses.create(model="echo", input="hi").output_text == "zeta"


async def test_the_simulator_invents_until_it_is_scripted(gateway_simulator):
    sim = gateway_simulator
    assert (await sim.async_openai.responses.create(model="any", input="hi")).output_text
    sim.say(GatewayError("Slow down.", status=429), "Hello.")
    with pytest.raises(openai.RateLimitError):
        await sim.async_openai.responses.create(model="any", input="hi")
    message = await sim.async_anthropic.messages.create(model="other", messages=HI, max_tokens=9)
    assert (message.content[0].text, [turn.model for turn in sim.asked]) == ("Hello.", ["any", "other"])
