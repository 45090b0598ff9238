"""One way to ask through each official SDK, plain or streamed, and one shape for what comes back."""

import json
from dataclasses import dataclass, field

import anthropic
import openai

from tests.fields.support import SCHEMA

HI = [{"role": "user", "content": "hi"}]


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments) of those that a client would run
    end: str = "error"  # stop, tools, length or error
    status: int = 200
    error: str = ""
    ignored: str = ""
    raw: object = None


class Client:
    def __init__(self, sdk, stream):
        self.sdk, self.stream = sdk, stream

    def ask(self, model, **body):
        reply = Reply()
        try:
            self._ask(reply, model, body)
        except (openai.APIError, anthropic.APIError) as error:
            reply.end, reply.error = "error", json.dumps(error.body)
            reply.status = getattr(error, "status_code", 200)
        return reply

    def _create(self, reply, resource, body, **arguments):
        response = resource.with_raw_response.create(stream=self.stream, extra_body=body, **arguments)
        reply.ignored = response.headers.get("x-gateway-ignored", "")
        return response.parse()


class Chat(Client):
    single = staticmethod(lambda: {"parallel_tool_calls": False})
    cap = staticmethod(lambda n: {"max_completion_tokens": n})
    stop = staticmethod(lambda *stop: {"stop": stop})
    logprobs = staticmethod(lambda: {"logprobs": True, "top_logprobs": 2})
    effort = staticmethod(lambda: {"reasoning_effort": "low"})

    def tools(self, strict=False):
        functions = [{"name": name, "parameters": SCHEMA, "strict": strict} for name in "ab"]
        return {"tools": [{"type": "function", "function": function} for function in functions]}

    def choice(self, mode, name=None):
        tool = {"type": "function", "function": {"name": name}}
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [tool]}}
        return {"tool_choice": {"named": tool, "allowed": allowed}.get(mode, mode)}

    def format(self, schema):
        wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
        return {"response_format": wanted if schema else {"type": "json_object"}}

    def _ask(self, reply, model, body):
        answer = self._create(reply, self.sdk.chat.completions, body, model=model, messages=HI)
        if self.stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in answer:
                state.handle_chunk(chunk)
            answer = state.current_completion_snapshot
        reply.raw, choice = answer, answer.choices[0]
        reply.text = choice.message.content or ""
        reply.end = "tools" if choice.finish_reason == "tool_calls" else choice.finish_reason
        if reply.end != "length":
            calls = choice.message.tool_calls or ()
            reply.calls = [(call.function.name, json.loads(call.function.arguments)) for call in calls]


class Completions(Client):
    cap = staticmethod(lambda n: {"max_tokens": n})
    stop = Chat.__dict__["stop"]
    logprobs = staticmethod(lambda: {"logprobs": 2})

    def _ask(self, reply, model, body):
        answer = self._create(reply, self.sdk.completions, body, model=model, prompt="hi")
        reply.raw = [choice for chunk in (answer if self.stream else [answer]) for choice in chunk.choices]
        first = [choice for choice in reply.raw if choice.index == 0]
        reply.text, reply.end = "".join(choice.text for choice in first), first[-1].finish_reason


class Responses(Client):
    single = Chat.__dict__["single"]
    cap = staticmethod(lambda n: {"max_output_tokens": n})
    logprobs = staticmethod(lambda: {"include": ["message.output_text.logprobs"], "top_logprobs": 2})
    effort = staticmethod(lambda: {"reasoning": {"effort": "low"}})
    search = staticmethod(lambda: {"tools": [{"type": "web_search"}]})

    def tools(self, strict=False):
        return {
            "tools": [{"type": "function", "name": n, "parameters": SCHEMA, "strict": strict} for n in "ab"]
        }

    def choice(self, mode, name=None):
        tool = {"type": "function", "name": name}
        allowed = {"type": "allowed_tools", "mode": "auto", "tools": [tool]}
        return {"tool_choice": {"named": tool, "allowed": allowed}.get(mode, mode)}

    def format(self, schema):
        wanted = {"type": "json_schema", "name": "x", "schema": schema}
        return {"text": {"format": wanted if schema else {"type": "json_object"}}}

    def _ask(self, reply, model, body):
        answer = self._create(reply, self.sdk.responses, body, model=model, input="hi")
        if self.stream:
            events = list(answer)
            answer = events[-1].response
            items = [event.item for event in events if event.type == "response.output_item.done"]
        else:
            items = answer.output
        ready = [item for item in items if item.type == "function_call" and item.status == "completed"]
        reply.calls = [(call.name, json.loads(call.arguments)) for call in ready]
        reply.raw, reply.text, reply.error = answer, answer.output_text, str(answer.error or "")
        ends = {"completed": "tools" if ready else "stop", "incomplete": "length", "failed": "error"}
        reply.end = ends[answer.status]


class Messages(Client):
    single = staticmethod(lambda: {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}})
    cap = Completions.__dict__["cap"]
    stop = staticmethod(lambda *stop: {"stop_sequences": stop})
    effort = staticmethod(lambda: {"output_config": {"effort": "low"}})
    search = staticmethod(lambda: {"tools": [{"type": "web_search_20250305", "name": "web_search"}]})

    def tools(self, strict=False):
        return {"tools": [{"name": name, "input_schema": SCHEMA, "strict": strict} for name in "ab"]}

    def choice(self, mode, name=None):
        choices = {"none": {"type": "none"}, "required": {"type": "any"}}
        return {"tool_choice": choices.get(mode, {"type": "tool", "name": name})}

    def format(self, schema):
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def _ask(self, reply, model, body):
        arguments = {"model": model, "messages": HI, "max_tokens": 2048}
        if self.stream:
            with self.sdk.messages.stream(extra_body=body, **arguments) as stream:
                reply.ignored = stream.response.headers.get("x-gateway-ignored", "")
                for event in stream:
                    if event.type == "content_block_stop" and event.content_block.type == "tool_use":
                        reply.calls.append((event.content_block.name, event.content_block.input))
                answer = stream.get_final_message()
        else:
            answer = self._create(reply, self.sdk.messages, body, **arguments)
            reply.calls = [(block.name, block.input) for block in answer.content if block.type == "tool_use"]
        reply.raw, reply.text = answer, "".join(b.text for b in answer.content if b.type == "text")
        reply.end = {"tool_use": "tools", "max_tokens": "length"}.get(answer.stop_reason, "stop")


CLIENTS = {"responses": Responses, "chat": Chat, "completions": Completions, "messages": Messages}
