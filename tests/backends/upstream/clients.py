"""One question through each official SDK, and what came back, in the same words for all."""

import json
from dataclasses import dataclass, field

import anthropic
import openai

PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
ERRORS = (openai.APIError, anthropic.APIError)
OBJECT = {"type": "object", "properties": {}}


@dataclass
class Seen:
    raw: object
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # of (id, name, arguments)
    ending: str = ""
    tokens: tuple = ()  # all input, and output
    replay: list = field(default_factory=list)  # what an application adds to its history


class Failed(Exception):
    """A Responses stream that ended in `response.failed`."""


def body_for(protocol, model, history="hi", tools=(), **more):
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    body = {"model": model, "input" if protocol == "responses" else "messages": history}
    if protocol == "messages":
        body["max_tokens"] = 100
    if tools:
        body["tools"] = [tool_for(protocol, tool) if isinstance(tool, str) else tool for tool in tools]
    return body | more


def tool_for(protocol, name, schema=OBJECT, **more):
    if protocol == "messages":
        return {"name": name, "input_schema": schema, **more}
    function = {"name": name, "parameters": schema, **more}
    return {"type": "function", **({"function": function} if protocol == "chat" else function)}


def result_for(protocol, id, text):
    if protocol == "chat":
        return {"role": "tool", "tool_call_id": id, "content": text}
    if protocol == "responses":
        return {"type": "function_call_output", "call_id": id, "output": text}
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}


class Client:
    def __init__(self, server, protocol, streams):
        self.server, self.protocol, self.streams = server, protocol, streams
        self._sdk = server.anthropic if protocol == "messages" else server.openai

    def ask(self, model="generic", history="hi", tools=(), **more):
        return getattr(self, f"_{self.protocol}")(body_for(self.protocol, model, history, tools, **more))

    def post(self, model="generic", history="hi", tools=(), headers=None, **more):
        body = body_for(self.protocol, model, history, tools, stream=self.streams, **more)
        return self.server.post(PATHS[self.protocol], headers, **body)

    def _chat(self, body):
        if self.streams:
            with self._sdk.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
                raw = events.until_done().current_completion_snapshot
        else:
            raw = self._sdk.chat.completions.create(**body)
        message = raw.choices[0].message
        return Seen(
            raw,
            message.content or "",
            getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
            [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()],
            raw.choices[0].finish_reason,
            (raw.usage.prompt_tokens, raw.usage.completion_tokens),
            [message.model_dump()],
        )

    def _responses(self, body):
        if self.streams:
            with self._sdk.responses.stream(**body) as events:
                raw = list(events)[-1].response
        else:
            raw = self._sdk.responses.create(**body)
        if raw.status == "failed":
            raise Failed(raw.error.message)
        thoughts = [item.content or item.summary for item in raw.output if item.type == "reasoning"]
        return Seen(
            raw,
            raw.output_text,
            "".join(part.text for parts in thoughts for part in parts),
            [(i.call_id, i.name, json.loads(i.arguments)) for i in raw.output if i.type == "function_call"],
            raw.status,
            (raw.usage.input_tokens, raw.usage.output_tokens),
            [item.model_dump(warnings=False) for item in raw.output],
        )

    def _messages(self, body):
        if self.streams:
            with self._sdk.messages.stream(**body) as events:
                raw = events.get_final_message()
        else:
            raw = self._sdk.messages.create(**body)
        used = raw.usage
        read = (
            used.input_tokens + (used.cache_read_input_tokens or 0) + (used.cache_creation_input_tokens or 0)
        )
        return Seen(
            raw,
            "".join(block.text for block in raw.content if block.type == "text"),
            "".join(block.thinking for block in raw.content if block.type == "thinking"),
            [(block.id, block.name, block.input) for block in raw.content if block.type == "tool_use"],
            raw.stop_reason,
            (read, used.output_tokens),
            [{"role": "assistant", "content": [block.model_dump(warnings=False) for block in raw.content]}],
        )
