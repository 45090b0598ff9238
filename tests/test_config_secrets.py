"""No text that stands for a secret becomes the secret."""

import pytest

from gateway import Gateway
from gateway.config.settings import SettingsError
from tests.backends.upstream.conftest import scripted  # noqa: F401
from tests.test_config import load  # noqa: F401


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[tenant.a]\nkey = "sk-real"', 'a = "KEY"'),
        ("tenant.a = 5", 'a = "KEY"'),
        ('tenant.a = [["sk-real"]]', 'a = "KEY"'),
        ("tenant.a = []", "each needs a key"),
        ('tenant."a=b" = "sk-real"', "each needs a key"),
        ('[api_key]\nmaster = "sk-real"', "api_key: Expected `array`"),
        ('[cors_origin]\na = "b"', "cors_origin: Expected `array`"),
        ('api_key = "${NOT_SET}"', "api_key: the environment variable NOT_SET is not set"),
        ('api_key = "${NOT_SET:-x}"', "write a variable as ${NAME}"),
        ('api_key = "$MASTER"', "a key is the name of a variable"),
        ('tenant.a = "os.environ/TEAM_KEY"', "write ${TEAM_KEY} instead"),
        ('tenant = ["a=os.environ/TEAM_KEY"]', "write ${TEAM_KEY} instead"),
        ('api_key = "sk-real"\nmetrics_key = "sk-real"', "the same as an API key"),
    ],
)
def test_a_key_that_is_not_one_stops_the_start(load, text, cause):  # noqa: F811
    with pytest.raises(SettingsError) as refused:
        load(text)
    assert cause in str(refused.value) and "sk-real" not in str(refused.value)


@pytest.mark.parametrize("key", ["${MASTER}", "os.environ/MASTER"])
def test_a_variables_name_is_no_key_outside_the_file_either(key):
    with pytest.raises(SettingsError, match="name of a variable"):
        Gateway(api_key=key)


def test_variables_are_expanded_anywhere_in_the_file(load, serve, scripted, monkeypatch):  # noqa: F811
    upstream = scripted()
    for name, value in {"MASTER": "sk-1", "K": "${MASTER}", "URL": upstream.url, "RUNS": "7"}.items():
        monkeypatch.setenv(name, value)
    app = load("""
        store = "memory"  # ${A_COMMENT}
        api_key = "${MASTER}"
        max_runs = "${RUNS}"
        models.m = { url = ["${URL}"], headers = { x-key = "Key ${K}", x-plain = "$${K}" } }
    """)
    assert serve(app, "sk-1").post("/responses", model="m", input="x").status_code == 200
    headers = upstream.requests[0].headers
    assert (headers["x-key"], headers["x-plain"], app.settings.max_runs) == ("Key ${MASTER}", "${K}", 7)
