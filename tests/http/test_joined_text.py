"""Chat and Completions have one text for all of an answer's messages."""

import pytest

from gateway import Citation, Reasoning, ToolRun

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of Completions

RUN = ToolRun("tides", {}, output="6 pm")


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["Let me look.", RUN, Reasoning("so"), RUN, "High tide"], "Let me look.\n\nHigh tide"),
        (["Let me look.\n", RUN, "High tide"], "Let me look.\nHigh tide"),
        ([RUN, "High tide", RUN], "High tide"),
        (["Hi", Reasoning("more"), "gh tide"], "High tide"),
    ],
)
def test_text_on_both_sides_of_a_tool_run_is_separated(app, serve, parts, text):
    @app.agent("a")
    async def agent(ctx):
        return parts

    client = serve(app).openai
    chat = {"model": "a", "messages": [{"role": "user", "content": "x"}]}
    assert client.chat.completions.create(**chat).choices[0].message.content == text
    chunks = client.chat.completions.create(**chat, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert client.completions.create(model="a", prompt="x").choices[0].text == text
    chunks = client.completions.create(model="a", prompt="x", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_a_citation_after_the_separator_covers_its_own_text(app, serve):
    @app.agent("a")
    async def agent(ctx):
        return ["Look.", RUN, "High tide", Citation("https://example.com")]

    answer = serve(app).openai.chat.completions.create(model="a", messages=[{"role": "user", "content": "x"}])
    message = answer.choices[0].message
    cited = message.annotations[0].url_citation
    assert message.content[cited.start_index : cited.end_index] == "High tide"
