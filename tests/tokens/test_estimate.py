"""The samples were not among the texts that the weights were fitted to. `n` is o200k_base's count."""

import json
from pathlib import Path

import pytest

from gateway.tokens import estimate_text

SAMPLES = {each["name"]: each for each in json.loads(Path(__file__).with_name("samples.json").read_bytes())}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("times", [1, 200])
def test_an_estimate_is_within_30_percent_and_errs_low(name, times):
    text, real = SAMPLES[name]["text"], SAMPLES[name]["n"]
    assert 0.7 <= estimate_text(" ".join([text] * times)) / (real * times) <= 1.07


@pytest.mark.parametrize("name", ["Russian", "Hindi", "Japanese", "Python"])
def test_an_agents_answer_is_cut_only_when_it_is_over_the_cap(app, serve, name):
    text, real = SAMPLES[name]["text"] * 5, SAMPLES[name]["n"] * 5

    @app.agent("a")
    async def agent(ctx):
        for start in range(0, len(text), 40):
            yield text[start : start + 40]

    client = serve(app).openai
    assert client.responses.create(model="a", input="x", max_output_tokens=real).output_text == text
    cut = client.responses.create(model="a", input="x", max_output_tokens=real // 2)
    assert cut.status == "incomplete" and 0.5 <= len(cut.output_text) / len(text) <= 0.5 / 0.7
