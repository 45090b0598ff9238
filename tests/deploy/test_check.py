import sqlite3
from contextlib import closing

import pytest

from gateway import Gateway
from gateway.cli import main
from gateway.cli.target import load
from gateway.config.settings import SettingsError
from tests.accounts.support import new_key
from tests.support import free_port

AGENT = """
from gateway import Gateway

app = Gateway()

@app.agent("declared", resumable=True)
async def declared(ctx):
    return "x"

async def plain(ctx):
    return "x"

@app.hook
async def guard(ctx, proceed):
    yield "guarded"

def not_async(ctx): ...
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(text, *flags):
        (tmp_path / "gateway.toml").write_text(text)
        status = main(["check", "gateway.toml", *flags])
        return status, [" ".join(line.split()) for line in "".join(capsys.readouterr()).splitlines()]

    return check


def test_every_server_is_asked_and_nothing_is_stored(check, serve, tmp_path, monkeypatch):
    upstream = Gateway(store="memory", drain=0, api_key="right")
    upstream.simulator("m")
    url = serve(upstream).url
    monkeypatch.setenv("RIGHT", "right")
    good = f'[models.m]\nurl = "{url}"\napi_key_env = "RIGHT"\n'
    assert check(good) == (0, ["ok store: new", "ok upstream m/1"])
    assert not list(tmp_path.glob("*.db*"))

    fallbacks = f'fallbacks = ["{url}", "http://127.0.0.1:{free_port()}"]\n'
    status, lines = check(good + fallbacks + good.replace("models.m", "models.n"))
    assert status == 1
    assert [line.partition(":")[0] for line in lines[1:]] == [
        "ok upstream m/1",
        "FAILED upstream m/fallback1/1",
        "FAILED upstream m/fallback2/1",
        "warning upstream n/1",
    ]


def test_a_mistake_that_would_stop_the_start_is_named(check):
    status, [line] = check('[models.m]\nurl = "http://127.0.0.1:1"\napi_key_env = "NOT_SET"')
    assert status == 2 and "NOT_SET" in line
    assert check("fast = true", "--tls-cert", "absent.pem")[0] == 2


def test_a_store_is_reached(check, store_url):
    assert check("fast = true", "--store", store_url)[1][0] == "ok store: new"
    new_key(store_url)
    assert check("fast = true", "--store", store_url)[1][0].startswith("ok store: format ")
    status, lines = check("fast = true", "--store", f"{store_url}_absent/x")
    assert status == 1 and lines[0].startswith("FAILED store: ")


@pytest.mark.parametrize(("version", "status", "result"), [(2, 0, "warning"), (99, 1, "FAILED")])
def test_a_store_of_another_format_is_left_as_it_is(check, tmp_path, version, status, result):
    with closing(sqlite3.connect(tmp_path / "gateway.db")) as database:
        database.execute(f"CREATE TABLE gw_meta AS SELECT 'version' AS name, '{version}' AS value")
    before = (tmp_path / "gateway.db").read_bytes()
    found, lines = check("fast = true")
    assert (found, lines[0].split()[0]) == (status, result)
    assert (tmp_path / "gateway.db").read_bytes() == before


def load_agents(folder, table):
    (folder / "agents.py").write_text(AGENT)
    (folder / "gateway.toml").write_text(f"[agents]\n{table}")
    return load(str(folder / "gateway.toml"), {}).gateways[0].models.entries


def test_agents_keep_the_options_of_their_file_or_take_the_tables(tmp_path):
    table = 'declared = "agents.py:declared"\na = "agents.py:plain"\n'
    table += 'b = {target = "agents.py:plain", resumable = true}'
    found = {name: entry.backend.resumable for name, entry in load_agents(tmp_path, table).items()}
    assert found == {"declared": True, "a": False, "b": True}


def test_the_hooks_of_an_agents_file_guard_every_model(tmp_path, serve):
    (tmp_path / "agents.py").write_text(AGENT)
    (tmp_path / "gateway.toml").write_text('[agents]\ndeclared = "agents.py"\n[models.m]\nsimulator = true')
    server = serve(load(str(tmp_path / "gateway.toml"), {"store": "memory", "drain": 0}).app)
    for model in ("declared", "m"):
        assert server.openai.responses.create(model=model, input="x").output_text == "guarded"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a = 1", 'write NAME = "agent.py:handler"'),
        ('a = "absent.py:x"', "there is no file"),
        ('a = "agents.py:plian"', "did you mean 'plain'?"),
        ('a = "agents.py"', "declares no agent 'a'"),
        ('a = "agents.py:not_async"', "must be an `async def`"),
        ('a = {target = "agents.py:plain", resumable = "no"}', "write true or false"),
        ('a = {target = "agents.py:plain", resumeable = true}', "did you mean 'resumable'?"),
        ('declared = {target = "agents.py", resumable = false}', "set 'resumable' there"),
    ],
)
def test_a_mistake_in_the_agents_table_is_named(tmp_path, table, cause):
    with pytest.raises(SettingsError, match=r"\[agents\] ") as caught:
        load_agents(tmp_path, table)
    assert cause in str(caught.value)
