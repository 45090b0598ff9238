"""The one way in which a request becomes text to count.

No chat template is added: a prompt that a load generator built with N tokens counts as N, and a
conversation counts the same in every protocol.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import json

from gateway.core.items import (
    Audio,
    File,
    Image,
    Item,
    Message,
    Part,
    Picture,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolOffer,
    ToolResult,
    ToolRun,
)
from gateway.core.turn import EmbeddingTask, ImageTask, RouteTask, Turn, Work
from gateway.tokens.tokenizer import Tokenizer


def prompt_text(turn: Turn) -> str:
    """All that a model would read, joined by newlines. Token ids are not text: they give ''."""
    if turn.prompt is not None:
        return turn.prompt if isinstance(turn.prompt, str) else ""
    texts = [turn.instructions, *_of_tools(turn.tools)]
    for item in turn.input:
        if type(item) is Message and len(item.content) == 1 and type(part := item.content[0]) is Text:
            texts.append(part.text)  # nearly all of a long history
        else:
            texts += _of_item(item)
    return "\n".join(filter(None, texts))


def prompts_of(work: Work) -> Sequence[str | list[int]]:
    """What is counted, each as text or as the token ids that the client sent."""
    if isinstance(work, (EmbeddingTask, RouteTask)):
        return work.inputs
    if isinstance(work, ImageTask):
        return [work.prompt]
    assert isinstance(work, Turn)
    return [_sent_ids(work) or prompt_text(work)]


def tokenization_mode(work: Work) -> str:
    """How the prompt is counted, in AIPerf's words."""
    if isinstance(work, EmbeddingTask):
        as_ids = all(isinstance(prompt, list) for prompt in work.inputs)
    else:
        as_ids = isinstance(work, Turn) and bool(_sent_ids(work))
    return "prompt_token_ids" if as_ids else "tokenizer_call"


def prompt_tokens(work: Work, tokenizer: Tokenizer) -> list[int]:
    ids: list[int] = []
    for prompt in prompts_of(work):
        ids += tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
    return ids


def count_prompt(work: Work, tokenizer: Tokenizer) -> int:
    return sum(tokenizer.count(p) if isinstance(p, str) else len(p) for p in prompts_of(work))


def _sent_ids(turn: Turn) -> list[int] | None:
    ids = turn.extra.get("prompt_token_ids")
    if ids and isinstance(ids, list) and all(type(token_id) is int for token_id in ids):
        return ids
    return turn.prompt if isinstance(turn.prompt, list) else None


def _of_item(item: Item) -> Iterable[str | None]:
    if type(item) is Message:
        return map(_of_part, item.content)
    if type(item) is ToolCall:
        return item.name, item.arguments
    if type(item) is ToolResult:
        return *map(_of_part, item.content), *_of_tools(item.tools)
    if isinstance(item, ToolOffer):
        return _of_tools(item.tools)
    if isinstance(item, ToolRun):
        return item.name, item.arguments, item.output
    if isinstance(item, Reasoning):
        return (item.text,)
    return ("<image>",) if isinstance(item, Picture) else ()


def _of_part(part: Part) -> str | None:
    if type(part) is Text:
        return part.text
    if isinstance(part, Image):
        return "<image>"
    if isinstance(part, Audio):
        return "<audio>"
    if isinstance(part, File):
        return "<file>"
    if part.text is None and any("video" in str(each.get("type")) for each in (part.native or {}).values()):
        return "<video>"
    return part.text


def _of_tools(tools: list[Tool]) -> Iterator[str | None]:
    for tool in tools:
        yield from (tool.name, tool.description)
        if definition := tool.parameters or tool.grammar:
            yield json.encode(definition).decode()
