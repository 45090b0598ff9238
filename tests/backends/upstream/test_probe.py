"""`gateway probe`, on a server whose ways are known."""

import itertools

from gateway.backends.upstream.profiles import load_profile
from gateway.cli import main
from tests.backends.upstream.scripted import DONE, chunk, failing, plain, stream, usage

WORDS = "once there was a keeper who lived by the sea and kept his lamp burning all night long".split()  # noqa: SIM905


def quirky():
    """Honours temperature, top_k, ignore_eos and only the newer cap. Trims, and skips the developer role."""
    draws = itertools.count()

    def answer(request):
        body = request.body
        if request.path == "/v1/models":
            return plain({"data": [{"id": "quirky"}]})
        if request.path != "/v1/chat/completions":
            return failing(404)
        if "logit_bias" in body:
            return failing(400, "logit_bias is unknown")
        words = WORDS * (9 if body.get("ignore_eos") else 2)
        if body.get("temperature", 1) > 0 and body.get("top_k") != 1:
            words = [str(next(draws)), *words]
        said = words[: body.get("max_completion_tokens")]
        texts = [m.get("content") for m in body["messages"] if m["role"] != "developer"]
        read = " ".join(text if isinstance(text, str) else "?" for text in texts).split()
        finish = "length" if said != words else "stop"
        return stream(chunk(finish, content=" ".join(said)), usage(min(len(read), 2048), len(said)), DONE)

    return answer


def test_it_prints_and_writes_what_the_server_honours(scripted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    upstream = scripted(quirky())
    assert main(["probe", upstream.url]) == 0
    printed = {line[:24].strip(): line[24:].split()[:1] for line in capsys.readouterr().out.splitlines()}
    expected = {"top_k": "honoured", "top_p": "ignored", "logit_bias": "refused", "strict": "unclear"}
    assert {name: printed[name][0] for name in expected} == expected

    profile = load_profile("profile.toml")
    assert profile.honours - {"dimensions", "images.n", "size"} == {
        "max_output_tokens",
        "temperature",
        "top_k",
    }
    assert (profile.extra_fields, profile.cap_field) == ({"ignore_eos"}, "max_completion_tokens")
    assert (profile.trims, profile.developer_role, profile.late_system) == (True, False, True)

    assert main(["probe", upstream.url]) == 2
    assert "profile.toml exists" in capsys.readouterr().err


def test_a_server_that_does_not_answer_gives_no_profile(scripted, tmp_path, capsys):
    assert main(["probe", scripted(failing(401)).url, "--model", "m", "-o", str(tmp_path / "p.toml")]) == 1
    assert "HTTP 401" in capsys.readouterr().err and not (tmp_path / "p.toml").exists()


def test_the_simulator_is_not_said_to_ignore_what_it_obeys(app, serve, tmp_path, capsys):
    app.simulator("m", fast=True)
    assert main(["probe", f"{serve(app).url}/v1", "-o", str(tmp_path / "found.toml")]) == 0
    results = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines() if line)
    assert (results["max_output_tokens"], results["reasoning_effort"]) == ("honoured", "unclear")
