"""The AzureOpenAI client, which has paths and a key header of its own."""

import openai
import pytest

from gateway import Gateway


@pytest.fixture
def azure(serve):
    app = Gateway(store="memory", api_key="right")
    app.simulator("team/gpt-5.5", fast=True)
    app.simulator("other", fast=True)
    url = serve(app, "right").url

    def azure(key="right", **options):
        http = openai.DefaultHttpxClient(verify=False, trust_env=False)
        options |= {"api_version": "2025-04-01-preview", "max_retries": 0, "http_client": http}
        return openai.AzureOpenAI(azure_endpoint=url, api_key=key, **options)

    return azure


@pytest.mark.parametrize(
    ("deployment", "model", "expected"), [(None, "team/gpt-5.5", "team/gpt-5.5"), ("other", "any", "other")]
)
def test_the_deployment_names_the_model(azure, deployment, model, expected):
    client, messages = azure(azure_deployment=deployment), [{"role": "user", "content": "hi"}]
    answers = [
        client.chat.completions.create(model=model, messages=messages),
        *client.chat.completions.create(model=model, messages=messages, stream=True, max_tokens=2),
        client.completions.create(model=model, prompt="hi"),
        client.embeddings.create(model=model, input="hi"),
    ]
    assert {answer.model for answer in answers} == {expected}
    assert client.images.generate(model=model, prompt="hi", size="256x256").data[0].b64_json


def test_paths_without_a_deployment(azure):
    client = azure()
    response = client.responses.create(model="other", input="hi")
    assert client.responses.retrieve(response.id).output_text == response.output_text
    assert {model.id for model in client.models.list()} == {"team/gpt-5.5", "other"}
    assert client.get("/v1/models/other", cast_to=object)["id"] == "other"


def test_a_wrong_key_or_deployment_is_refused(azure):
    with pytest.raises(openai.AuthenticationError):
        azure("wrong").embeddings.create(model="other", input="hi")
    with pytest.raises(openai.NotFoundError, match="absent"):
        azure(azure_deployment="absent").embeddings.create(model="other", input="hi")
