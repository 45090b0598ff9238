import pytest

from gateway.core.items import (
    Audio,
    File,
    Image,
    Message,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolOffer,
    ToolResult,
    ToolRun,
    user_message,
)
from gateway.core.turn import EmbeddingTask, ImageTask, Turn
from gateway.tokens import BUILTIN, count_prompt, prompt_text, prompt_tokens, tokenization_mode


def test_one_message_is_its_own_text():
    assert prompt_text(Turn(protocol="chat", input=[user_message("just this")])) == "just this"


def test_all_that_a_model_reads_is_in_the_prompt():
    turn = Turn(
        instructions="rules",
        tools=[Tool("find", "finds", {"type": "object"})],
        input=[
            Message("user", [Text("look"), Text(""), Image("data:,x"), Audio("x", "wav"), File("data:,x")]),
            Reasoning("hm"),
            ToolCall("find", {"q": 1}),
            ToolResult("c", [Text("found")], tools=[Tool("more")]),
            ToolRun("ran", "{}", output="out"),
            ToolOffer([Tool("late")]),
        ],
    )
    assert prompt_text(turn).split("\n") == [
        *["rules", "find", "finds", '{"type":"object"}', "look", "<image>", "<audio>", "<file>", "hm"],
        *["find", '{"q":1}', "found", "more", "ran", "{}", "out", "late"],
    ]


@pytest.mark.parametrize(
    ("work", "ids", "mode"),
    [
        (Turn(prompt="a b", input=[user_message("a b")]), BUILTIN.encode("a b"), "tokenizer_call"),
        (Turn(prompt=[5, 6]), [5, 6], "prompt_token_ids"),
        (Turn(input=[user_message("x")], extra={"prompt_token_ids": [7, 8]}), [7, 8], "prompt_token_ids"),
        (
            Turn(input=[user_message("x")], extra={"prompt_token_ids": ["?"]}),
            BUILTIN.encode("x"),
            "tokenizer_call",
        ),
        (EmbeddingTask(inputs=["a", "b"]), BUILTIN.encode("a") + BUILTIN.encode("b"), "tokenizer_call"),
        (EmbeddingTask(inputs=[[1], [2, 3]]), [1, 2, 3], "prompt_token_ids"),
        (ImageTask(prompt="a cat"), BUILTIN.encode("a cat"), "tokenizer_call"),
    ],
)
def test_tokens_count_and_mode(work, ids, mode):
    assert prompt_tokens(work, BUILTIN) == ids
    assert count_prompt(work, BUILTIN) == len(ids)
    assert tokenization_mode(work) == mode
