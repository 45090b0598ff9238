import sys

import pytest

from gateway.cli.config_file import load_config
from gateway.config.settings import SettingsError
from gateway.config.sources import given
from tests.backends.upstream.clients import Client
from tests.backends.upstream.conftest import scripted  # noqa: F401
from tests.backends.upstream.scripted import failing
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "gateway.toml"
MODEL = '[models.m]\nurl = "http://127.0.0.1:1/v1"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "gateway.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "gateway.toml")

    return load


def abilities(app):
    return {name: served.backend.abilities for name, served in app.models.entries.items()}


def test_the_example_also_as_windows_saves_it(load):
    app = load_config(EXAMPLE)
    assert set(abilities(app)) == {"smol", "coder", "fake", "gpt-5.5"}
    assert len(app.models.find("gpt-5.5").backend.health()) == 3
    assert abilities(load(EXAMPLE.read_text().replace("\n", "\r\n"), "utf-8-sig")) == abilities(app)


def test_what_is_declared_is_served(load, serve, scripted, tmp_path):  # noqa: F811
    first, spare = scripted(failing(503)), scripted()
    (tmp_path / "probed.toml").write_text('extra_fields = ["depth"]\nbody = { tag = 1 }')
    app = load(f"""
        store = "memory"
        aliases.other = "m"
        models.m = {{ upstream = "first", model = "big", fallbacks = ["spare"] }}
        upstreams.first = {{ url = "{first.url}", profile = "vllm" }}
        upstreams.spare = {{ url = "{spare.url}", profile = "probed.toml", model = "small" }}
        profiles.vllm = {{ extra_fields = ["depth"], cap_field = "max_completion_tokens" }}
    """)
    assert Client(serve(app), "chat", False).post("other", depth=2, max_tokens=5).status_code == 200
    assert {"model": "big", "depth": 2, "max_completion_tokens": 5}.items() <= first.sent.items()
    assert {"model": "small", "depth": 2, "max_tokens": 5, "tag": 1}.items() <= spare.sent.items()


def test_flags_and_variables_win_over_the_file(load, monkeypatch):
    monkeypatch.setenv("GATEWAY_LEASE", "4")
    with given(flags={"drain": "5"}):
        app = load("port = 9000\nlease = 2\ndrain = 2")
    assert (app.settings.port, app.settings.lease, app.settings.drain) == (9000, 4, 5)
    assert abilities(app)["*"].kind == "simulator"


def test_the_upstream_setting_can_use_a_profile_of_the_file(load):
    app = load('upstream = "http://127.0.0.1:1"\nprofile = "own"\n[profiles.own]\nextra_fields = ["depth"]')
    assert "depth" in abilities(app)["*"].honours


def test_an_mcp_server_is_attached(load, serve, tmp_path):
    pytest.importorskip("mcp")
    (tmp_path / "adder.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('adder')\n"
        "@server.tool()\n"
        "def answer() -> int: return 42\n"
        "server.run()\n"
    )
    app = load(f"""
        store = "memory"
        mcp.adder.command = ['{sys.executable}', "adder.py"]
        models.m = {{ simulator = {{ fast = true }}, tools = ["adder"], max_tool_calls = 1 }}
    """)
    response = serve(app).openai.responses.create(model="m", input="hi", tool_choice="required")
    assert [item.output for item in response.output if item.type == "mcp_call"] == ["42"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("prot = 1", "gateway.toml: .*'prot'; did you mean 'port'"),
        ("port = 'x'", "port: "),
        ("[model.m]", "did you mean 'models'"),
        ("[[models]]\nname = 'm'", r"a \[models.NAME\] table"),
        ("port = ", "not valid TOML.*"),
        ("port = 1\nhost =\u00a0'::'", r"line 2, column 7\), where it has U\+00A0 NO-BREAK SPACE"),
        ("host = \u201c::\u201d", "LEFT DOUBLE QUOTATION MARK"),
        (MODEL + "profil = 'vllm'", r"\[models.m\]: .*did you mean 'profile'"),
        (MODEL + "profile = 'vlm'", "did you mean 'vllm'"),
        (MODEL + "retries = 'many'", "the model 'm': retries: "),
        (MODEL + "port = 1", "'port' is a setting: move it"),
        (MODEL + "simulator = true", "no upstream's keys"),
        (MODEL + "tools = ['file']\n[mcp.files]\ncommand = ['x']", "did you mean 'files'"),
        (MODEL + "[aliases]\nx = 'mm'", "did you mean 'm'"),
        (MODEL + "[aliases]\ngpt-5.5 = 'm'", "in quotes"),
        (MODEL.replace(".m]", ".qwen2.5]"), "in quotes"),
        ("[models.m]\nsimulator = { ttf = 1 }", "did you mean 'ttft'"),
        ("[models.m]\nupstream = 'gpu'\n[upstreams.gpus]", "did you mean 'gpus'"),
        ("[models.m]\nupstream = 'http://127.0.0.1:1'", "an address goes in url"),
        ("[upstreams.u]\nuri = ''", r"\[upstreams.u\]: .*did you mean 'url'"),
        ("[upstreams.u]\nurl = 'http://127.0.0.1:1'", "no model uses an upstream"),
        ("[profiles.p]\nlack = []", r"\[profiles.p\]: .*did you mean 'lacks'"),
        ("[mcp.s]\ncomand = []", "did you mean 'command'"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(SettingsError, match=words):
        load(text)


def test_a_file_that_cannot_be_read(load, tmp_path):
    with pytest.raises(SettingsError, match="not UTF-8"):
        load("port = 1", "utf-16")
    with pytest.raises(SettingsError, match=r"absent\.toml: cannot be read"):
        load_config(tmp_path / "absent.toml")


def test_servers_keys_and_fallbacks_by_name(load, serve, scripted, tmp_path):  # noqa: F811
    first, second = scripted(failing(503)), scripted(failing(503))
    (tmp_path / "second.key").write_text("from-the-file\n")
    app = load(f"""
        store = "memory"
        upstreams.second = {{ url = "{second.url}", api_key_env = "UNSET", model = "theirs" }}
        models.fake = {{ simulator = true, price = {{ input = 1, output = 2 }} }}
        [models.m]
        servers = [
            {{ url = "{first.url}", weight = 2 }},
            {{ upstream = "second", api_key_file = "second.key" }},
        ]
        defaults = {{ temperature = 0.5 }}
        fallbacks = ["fake"]
    """)
    assert Client(serve(app), "chat", False).post("m").headers["x-gateway-upstream"] == "fake"
    assert (first.sent["temperature"], second.sent["model"]) == (0.5, "theirs")
    assert second.requests[0].headers["authorization"] == "Bearer from-the-file"
