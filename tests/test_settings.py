import pytest

from gateway import Gateway
from gateway.cli.serve import read_arguments
from gateway.config.settings import SettingsError, all_settings
from gateway.config.sources import given


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for setting in all_settings().values():
        for variable in setting.variables:
            monkeypatch.delenv(variable, raising=False)


def test_flag_keyword_variable_file_default_in_that_order(monkeypatch):
    assert Gateway().settings.lease == 10
    with given(file={"lease": 4}):
        assert Gateway().settings.lease == 4
        monkeypatch.setenv("GATEWAY_LEASE", "3")
        assert Gateway().settings.lease == 3
        assert Gateway(lease=2).settings.lease == 2
        with given(flags={"lease": "1"}):
            assert Gateway(lease=2).settings.lease == 1


def test_the_port_comes_from_port_alone(monkeypatch):
    monkeypatch.setenv("GATEWAY_PORT", "tcp://10.0.0.1:80")
    assert Gateway().settings.port == 8088
    monkeypatch.setenv("PORT", "9000")
    assert Gateway().settings.port == 9000


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("api_key", "one, two", ["one", "two"]),
        ("ignore_fields", "a,b", ["a", "b"]),
        ("cors_origin", "", []),
        ("steering", "Yes", True),
        ("steering", "TRUE", True),
        ("steering", "0", False),
        ("log_format", "JSON\r", "json"),
    ],
)
def test_variables_as_people_write_them(monkeypatch, name, text, value):
    monkeypatch.setenv(f"GATEWAY_{name.upper()}", text)
    assert getattr(Gateway().settings, name) == value


@pytest.mark.parametrize(
    ("variable", "text", "cause"),
    [
        ("GATEWAY_API_KEY", "", "a key cannot be empty"),
        ("GATEWAY_WORKERS", "many", "GATEWAY_WORKERS: Expected `int`"),
        ("GATEWAY_SERVER", "nginx", "use one of hypercorn, uvicorn"),
        ("PORT", "70000", "PORT: "),
        ("GATEWAY_PUBLIC_URL", "ai.example.com", "GATEWAY_PUBLIC_URL: .*such as https://"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, text, cause):
    monkeypatch.setenv(variable, text)
    with pytest.raises(SettingsError, match=cause):
        Gateway()


def test_a_misspelt_keyword_gets_a_hint():
    with pytest.raises(SettingsError, match="did you mean 'api_key'"):
        Gateway(apikey="k")


def test_foundrys_variables_count_only_there_and_last(monkeypatch):
    def times(**settings):
        settings = Gateway(**settings).settings
        return settings.drain, settings.ping_seconds

    monkeypatch.setenv("AGENTSERVER_GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS", "7")
    monkeypatch.setenv("WS_KEEPALIVE_INTERVAL", "3")
    assert times() == (25, 15)
    assert times(foundry=True) == (7, 3)
    assert times(foundry=True, drain=1, websocket_ping=2) == (1, 2)
    monkeypatch.setenv("WS_KEEPALIVE_INTERVAL", "0")
    assert times(foundry=True) == (7, None)


def test_keys_come_from_files_as_people_save_them(tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# ours\r\n\r\n first \r\nsecond")
    (tmp_path / "tenants").write_text("acme = a==\n")
    files = {"api_key_file": tmp_path / "keys", "tenant_file": [str(tmp_path / "tenants")]}
    settings = Gateway(api_key="given", **files).settings
    assert settings.keys() == {"given": "default", "first": "default", "second": "default", "a==": "acme"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\n# none\n", "holds no key"), (b"\xff\xfek\0", "not UTF-8")],
)
def test_a_file_without_keys_does_not_open_the_server(tmp_path, content, cause):
    if content:
        (tmp_path / "keys").write_bytes(content)
    with pytest.raises(ValueError, match=f"api_key_file: .*{cause}"):
        Gateway(api_key_file=tmp_path / "keys")


def test_the_inspector_can_be_turned_off(serve):
    server = serve(Gateway(store="memory", no_inspector=True))
    for path in ("/", "/ui", "/ui/", "/ui/main.js", "/ui/api/responses", "/ui/api/responses/x"):
        assert "turned off" in server.http.get(path).json()["error"]["message"]
    assert server.http.get("/health").status_code == 200


def test_the_flags_of_aiperfs_mock_server():
    flags = "-t 7 -v -f -p 9 -w 2 --log-level CRITICAL --access-logs --no-dcgm-auto-load --dcgm-gpu-name H100"
    with given(flags=read_arguments(flags.split(), "serve")[1]):
        found = Gateway(no_access_log=True).settings
    assert (found.ttft, found.verbose, found.fast, found.port, found.workers) == (7, True, True, 9, 2)
    assert (found.log_level, found.no_access_log) == ("critical", False)
    assert (found.dcgm_auto_load, found.dcgm_gpu_name) == (False, "h100")


def test_trusting_remote_code_is_refused_with_the_reason():
    with pytest.raises(SettingsError, match="no code that comes with it is ever run"):
        read_arguments(["--tokenizer-trust-remote-code"], "serve")
