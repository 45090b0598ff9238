"""Stand-ins for the vendors. Each refuses what its vendor refuses, and answers in its vendor's manner.

The rules are written out here from the vendors' SDKs, validators and error messages, not read from the
profiles. A stand-in thinks, signs and calls tools, and notes each of its signatures that fails to come back.
"""

import json
import re
from hashlib import sha256
from itertools import count

from tests.backends.upstream.scripted import DONE, anthropic_stream, failing, frame, plain, stream

ANSWER = '{"x":1}'
THOUGHT = "Let me see."
SKIP_SIGNATURE = "skip_thought_signature_validator"

COMMON = "model messages stream temperature top_p stop tools tool_choice response_format"
OPENAI_FIELDS = f"""{COMMON} stream_options max_completion_tokens n seed presence_penalty frequency_penalty
    logprobs top_logprobs logit_bias parallel_tool_calls reasoning_effort user"""


class Refused(Exception):
    pass


def demand(condition, words):
    if not condition:
        raise Refused(words)


def only(fields, allowed, where):
    extra = set(fields) - set(allowed.split())
    demand(not extra, f"{where}: unknown fields {sorted(extra)}")


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        for key in ("items", "anyOf", "oneOf", "allOf"):
            yield from nodes(schema.get(key))
        yield from nodes(list(schema.get("properties", {}).values()))
    elif isinstance(schema, list):
        for each in schema:
            yield from nodes(each)


def check_openai_schema(schema, strict):
    demand(schema.get("type") == "object" and "properties" in schema, "object schema missing properties")
    demand(not {"anyOf", "oneOf", "allOf", "enum", "not"} & set(schema), "a combination at the top level")
    for node in nodes(schema):
        demand(node.get("type") != "array" or "items" in node, "array schema missing items")
        if strict and node.get("type") == "object":
            demand(
                node.get("additionalProperties") is False, "'additionalProperties' is required to be false"
            )
            demand(set(node.get("required", ())) == set(node["properties"]), "'required' must list every key")


class StandIn:
    """Call it with a request, as `Scripted` does. `calls` is how many calls its next answer makes."""

    profile = model = ""
    protocol = "chat"
    sees_images = True

    def __init__(self):
        self.calls = 0
        self.refusals = []
        self.signed = {}  # each signature, with the marker of the answer that it came with
        self.forgotten = []
        self._numbers = count(1)

    def __call__(self, request):
        body = request.body
        try:
            self.check(body, request.headers)
        except Refused as refusal:
            self.refusals.append((str(refusal), body))
            return failing(400, str(refusal))
        text = json.dumps(body)
        self.forgotten += [
            sign for sign, marker in self.signed.items() if marker in text and sign not in text
        ]
        number = next(self._numbers)
        marker = f"<{id(self)}.{number}>"
        is_forced = "must answer with a call" in text or re.search(
            r'"tool_choice": [^}]*(required|any|name)', text
        )
        calls = max(self.calls, bool(is_forced)) if body.get("tools") else 0
        return self.answer(body, number, [json.dumps({"x": n, "from": marker}) for n in range(calls)], marker)

    def sign(self, number, marker, prefix="sig"):
        signature = f"{prefix}-{self.profile}-{id(self)}-{number}."
        self.signed[signature] = marker
        return signature


class Chat(StandIn):
    """A server with a chat template, which ignores fields that it does not know."""

    profile, model = "generic", "local"
    fields = None
    message_fields = None
    reasoning_field = "reasoning_content"
    max_stops = 256
    needs_results = False
    late_system = False

    def call_id(self, number, index):
        return f"functions.f:{index}"  # the same in each turn

    def check(self, body, headers):
        if self.fields:
            only(body, self.fields, "request")
        demand(len(body.get("stop", ())) <= self.max_stops, "too many stop sequences")
        waiting = []
        for position, message in enumerate(body["messages"]):
            role = message["role"]
            if self.message_fields:
                only(message, f"role content {self.message_fields}", "message")
            demand(
                self.late_system or role in ("user", "assistant", "tool") or not position,
                "late system message",
            )
            demand(self.sees_images or "image_url" not in json.dumps(message), "unknown variant `image_url`")
            if role == "tool":
                demand(message["tool_call_id"] in waiting, "a tool message must follow its call")
                waiting.remove(message["tool_call_id"])
                continue
            demand(not (waiting and self.needs_results), "each call must be followed by its tool message")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            for call in message.get("tool_calls", ()):
                self.check_call(call)
        demand(not (waiting and self.needs_results), "each call must be followed by its tool message")
        self.check_signatures(re.findall(r'"(?:sig|gAAAA|gws)[-:][^"]*"', json.dumps(body)))
        self.check_more(body)

    def check_call(self, call):
        try:
            demand(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are not an object")
        except ValueError:
            raise Refused("arguments are not JSON") from None

    def check_signatures(self, quoted):
        # A Chat client's signed fields do not say who made them, and a generic server may be their maker.
        is_own = all(json.loads(each) in self.signed for each in quoted)
        demand(is_own or self.profile == "generic", "another vendor's signature")

    def check_more(self, body):
        pass

    def message(self, number, arguments, marker):
        message = {"role": "assistant", "content": "\n\n" if arguments else ANSWER}
        if self.reasoning_field:
            message[self.reasoning_field] = THOUGHT
        for index, text in enumerate(arguments):
            function = {"name": "f", "arguments": text}
            call = {"id": self.call_id(number, index), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return message

    def answer(self, body, number, arguments, marker):
        message, finish = self.message(number, arguments, marker), "tool_calls" if arguments else "stop"
        usage = {"prompt_tokens": 5000, "completion_tokens": 2}
        if not body.get("stream"):
            return plain(
                {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
            )
        content, calls = message.pop("content"), message.pop("tool_calls", ())
        deltas = [message, {"content": content}]
        deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
        return stream(b"".join(map(frame, chunks)) + DONE)


class Cerebras(Chat):
    """It has no profile of its own."""

    reasoning_field = "reasoning"

    def check_more(self, body):
        for message in body["messages"]:
            is_own = message.get("reasoning") == "Cerebras thinks."
            demand(not (is_own and "reasoning_content" in message), "'reasoning_content' is unsupported")

    def message(self, number, arguments, marker):
        return super().message(number, arguments, marker) | {"reasoning": "Cerebras thinks."}


class VLLM(Chat):
    profile, reasoning_field = "vllm", "reasoning"


class SGLang(Chat):
    profile = "sglang"


class LlamaCpp(Chat):
    profile = "llama.cpp"

    def call_id(self, number, index):
        return "call_0"  # the same for each call

    def check_more(self, body):
        demand(body["messages"][-1]["role"] != "assistant", "this would be taken for a prefill")
        demand(body.get("n", 1) == 1, "more choices than slots")


class Ollama(Chat):
    profile, reasoning_field = "ollama", "reasoning"

    def check_more(self, body):
        demand("reasoning_effort" not in body, "this model does not support thinking")


class OpenAI(Chat):
    profile, model = "openai", "gpt-4o"
    fields, max_stops, needs_results, late_system = OPENAI_FIELDS, 4, True, True
    reasoning_field = None

    def call_id(self, number, index):
        return f"call_{number:020}{index:04}"

    def check_call(self, call):
        demand(len(call["id"]) <= 40, "the id is too long")

    def check_more(self, body):
        if self.model == "gpt-4o":
            demand("reasoning_effort" not in body, "unsupported parameter: reasoning_effort")
        else:
            demand(
                not {"stop", "top_p"} & set(body) and body.get("temperature", 1) == 1, "unsupported parameter"
            )
        for tool in body.get("tools", ()):
            check_openai_schema(tool["function"]["parameters"], tool["function"].get("strict"))
        if (wanted := body.get("response_format", {}).get("json_schema", {})).get("strict"):
            check_openai_schema(wanted["schema"], strict=True)


class Azure(OpenAI):
    profile, model = "azure", "o3"


class Gemini(Chat):
    profile, model = "gemini", "gemini-3-pro"
    fields = f"{COMMON} stream_options max_tokens reasoning_effort"
    message_fields = "name tool_calls tool_call_id extra_content"
    max_stops, needs_results, reasoning_field = 5, True, None

    def call_id(self, number, index):
        return f"function-call-{number:030}{index}"

    def check_more(self, body):
        demand(body.get("reasoning_effort") not in ("xhigh", "max"), "invalid reasoning_effort")
        for message in body["messages"]:
            if calls := message.get("tool_calls"):
                signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
                demand(signature in (SKIP_SIGNATURE, *self.signed), "the call is missing a thought_signature")
            elif message["role"] != "tool":
                demand(message["content"], "contents.parts must not be empty")

    def message(self, number, arguments, marker):
        message = super().message(number, arguments, marker)
        for call in message.get("tool_calls", ())[:1]:
            call["extra_content"] = {"google": {"thought_signature": self.sign(number, marker)}}
        return message


class OpenRouter(Chat):
    profile, model = "openrouter", "anthropic/claude-sonnet-4.5"
    max_stops, needs_results, reasoning_field = 4, True, "reasoning"

    def call_id(self, number, index):
        return f"toolu_{number}_{index}"

    def check_more(self, body):
        ids = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
        demand(
            len(ids) == len(set(ids)) and all(re.fullmatch(r"[\w-]+", id) for id in ids), "bad tool_use id"
        )

    def message(self, number, arguments, marker):
        detail = {
            "type": "reasoning.text",
            "text": THOUGHT,
            "signature": self.sign(number, marker),
            "index": 0,
        }
        return super().message(number, arguments, marker) | {"reasoning_details": [detail]}


class Mistral(Chat):
    profile, model = "mistral", "mistral-large-latest"
    fields = f"{COMMON} max_tokens random_seed n presence_penalty frequency_penalty parallel_tool_calls"
    message_fields = "tool_calls tool_call_id prefix"
    needs_results, reasoning_field = True, None

    def call_id(self, number, index):
        return f"m{number:07}{index}"

    def check_call(self, call):
        demand(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "the id must be a-z, A-Z, 0-9, with a length of 9")

    def check_more(self, body):
        roles = [message["role"] for message in body["messages"]]
        demand("tool user" not in " ".join(roles), "Unexpected role 'user' after role 'tool'")
        demand(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
        demand(body.get("temperature", 0) <= 1.5, "temperature is out of range")
        for message in body["messages"]:
            is_empty = message["role"] == "assistant" and not (
                message["content"] or message.get("tool_calls")
            )
            demand(not is_empty, "Assistant message must have either content or tool_calls")
            ids = [call["id"] for call in message.get("tool_calls", ())]
            demand(len(ids) == len(set(ids)), "Duplicate tool call id in assistant message")


class Groq(Chat):
    profile, model = "groq", "llama-3.3-70b-versatile"
    fields = f"{COMMON} stream_options max_completion_tokens seed parallel_tool_calls user"
    message_fields = "tool_calls tool_call_id reasoning"
    max_stops, needs_results, reasoning_field = 4, True, "reasoning"

    def check_more(self, body):
        demand(
            "json_schema" not in body.get("response_format", {}), "this model does not support json_schema"
        )


class DeepSeek(Chat):
    profile, model = "deepseek", "deepseek-v4-pro"
    max_stops, needs_results, sees_images = 16, True, False

    def check_more(self, body):
        demand(
            "json_schema" not in body.get("response_format", {}), "This response_format type is unavailable"
        )
        demand(
            body.get("tool_choice") in (None, "auto", "none"),
            "Thinking mode does not support this tool_choice",
        )
        for message in body["messages"]:
            demand(
                "tool_calls" not in message or "reasoning_content" in message, "reasoning_content is missing"
            )


class Claude(StandIn):
    profile, model, protocol = "anthropic", "claude-sonnet-4-5", "messages"

    def check(self, body, headers):
        allowed = """model messages system max_tokens stream stop_sequences temperature top_p top_k tools
            tool_choice thinking output_config"""
        only(body, allowed, "request")
        demand(all(stop.strip() for stop in body.get("stop_sequences", ())), "a stop sequence is white space")
        demand(body.get("temperature", 0) <= 1, "temperature is out of range")
        if format := body.get("output_config", {}).get("format"):
            self.check_strict(format["schema"])
        for tool in body.get("tools", ()):
            schema = tool["input_schema"]
            demand(
                schema["type"] == "object" and not {"anyOf", "oneOf", "allOf"} & set(schema), "input_schema"
            )
            if tool.get("strict"):
                self.check_strict(schema)
        self.check_messages(body["messages"])
        self.check_model(body, headers)

    def check_strict(self, schema):
        for node in nodes(schema):
            demand(
                node.get("type") != "object" or node.get("additionalProperties") is False, "an open object"
            )
            demand(not {"minimum", "maxLength", "oneOf"} & set(node), "a keyword is not supported")

    def check_messages(self, messages):
        demand(messages and messages[-1]["role"] == "user", "the conversation must end with a user message")
        ids, waiting = [], []
        for message in messages:
            blocks = blocks_of(message)
            demand(blocks and blocks[-1]["type"] != "thinking", "a message is empty, or ends in thinking")
            results = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            demand(
                sorted(map(str, results)) == sorted(waiting), "tool_use ids without tool_result blocks after"
            )
            demand(
                sum(block["type"] == "tool_result" for block in blocks) == len(waiting), "unexpected result"
            )
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            ids += waiting
            for block in blocks:
                demand(
                    block["type"] != "text" or block["text"].strip(), "text must contain non-whitespace text"
                )
                if block["type"] == "thinking":
                    is_own = block["signature"].startswith("sig-anthropic-") and block["thinking"] in (
                        THOUGHT,
                        "",
                    )
                    demand(is_own, "Invalid `signature` in `thinking` block")
        demand(len(ids) == len(set(ids)), "`tool_use` ids must be unique")
        demand(all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in ids), "an id does not match the pattern")

    def check_model(self, body, headers):
        demand(
            not ("temperature" in body and "top_p" in body), "`temperature` and `top_p` cannot both be given"
        )
        demand(
            "effort" not in body.get("output_config", {}), "This model does not support the effort parameter"
        )
        demand(body.get("thinking", {}).get("type") != "adaptive", "adaptive thinking is not supported")

    def answer(self, body, number, arguments, marker):
        signature = self.sign(number, marker)
        self.note_prefix(signature, body)
        blocks = [
            [
                {"type": "thinking", "thinking": ""},
                {"type": "thinking_delta", "thinking": THOUGHT},
                {"type": "signature_delta", "signature": signature},
            ]
        ]
        for index, text in enumerate(arguments):
            use = {"type": "tool_use", "id": f"toolu_{id(self)}_{number}_{index}", "name": "f", "input": {}}
            blocks.append([use, {"type": "input_json_delta", "partial_json": text}])
        if not arguments:
            blocks.append([{"type": "text", "text": ""}, {"type": "text_delta", "text": ANSWER}])
        return stream(b"".join(anthropic_stream(*blocks, stop="tool_use" if arguments else "end_turn").steps))

    def note_prefix(self, signature, body):
        pass


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class BindingClaude(Claude):
    """It takes no sampling and no forced call, and binds each thinking block to what stood before it."""

    model = "claude-opus-5-5"

    def __init__(self):
        super().__init__()
        self._prefixes = {}

    def note_prefix(self, signature, body):
        self._prefixes[signature] = self._prefix(body, len(body["messages"]))

    def _prefix(self, body, length):
        before = [body.get("system"), body.get("tools"), body["messages"][:length]]
        return sha256(json.dumps(before).encode()).digest()

    def check_model(self, body, headers):
        demand(not {"temperature", "top_p", "top_k"} & set(body), "sampling is deprecated for this model")
        demand(
            body.get("tool_choice", {}).get("type") not in ("any", "tool"), "a forced call is not supported"
        )
        thinking = body.get("thinking", {"type": "adaptive"})
        demand(thinking["type"] == "adaptive", "only adaptive thinking is supported")
        if "block_binding" in thinking:
            demand("thinking-binding-controls" in headers.get("anthropic-beta", ""), "it needs a beta header")
            return
        for position, message in enumerate(body["messages"]):
            for block in blocks_of(message):
                if block["type"] == "thinking":
                    is_bound = self._prefixes[block["signature"]] == self._prefix(body, position)
                    demand(is_bound, "The block is bound to a different conversation")


class OpenAIResponses(StandIn):
    profile, model, protocol = "openai", "gpt-5", "responses"

    def check(self, body, headers):
        allowed = """model input instructions store stream include max_output_tokens tools tool_choice
            parallel_tool_calls text reasoning user"""
        only(body, allowed, "request")
        demand(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum, 16")
        for tool in body.get("tools", ()):
            check_openai_schema(tool["parameters"], tool.get("strict"))
        if (format := body.get("text", {}).get("format", {})).get("strict"):
            check_openai_schema(format["schema"], strict=True)
        calls, results = (
            [item["call_id"] for item in body["input"] if item["type"] == kind]
            for kind in ("function_call", "function_call_output")
        )
        demand(sorted(calls) == sorted(set(results)), "a call lacks its output, or an output its call")
        demand(all(len(id) <= 64 for id in calls), "call_id is too long")
        for item in body["input"]:
            if item["type"] == "reasoning":
                demand(
                    item.get("encrypted_content") in self.signed,
                    "the encrypted content could not be verified",
                )

    def answer(self, body, number, arguments, marker):
        summary = [{"type": "summary_text", "text": THOUGHT}]
        sealed = self.sign(number, marker, "gAAAA")
        output = [{"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": sealed}]
        for index, text in enumerate(arguments):
            call_id = f"call_{id(self)}_{number}_{index}"
            output.append({"type": "function_call", "call_id": call_id, "name": "f", "arguments": text})
        if not arguments:
            content = [{"type": "output_text", "text": ANSWER, "annotations": []}]
            output.append({"type": "message", "role": "assistant", "content": content})
        whole = {"status": "completed", "output": output, "usage": {"input_tokens": 5, "output_tokens": 2}}
        return (
            stream(frame({"type": "response.completed", "response": whole}))
            if body.get("stream")
            else plain(whole)
        )


class AzureResponses(OpenAIResponses):
    profile = "azure"


STAND_INS = {
    kind.__name__: kind
    for kind in (
        *(Chat, Cerebras, VLLM, SGLang, LlamaCpp, Ollama, OpenAI, Azure, Gemini, OpenRouter, Mistral, Groq),
        *(DeepSeek, Claude, BindingClaude, OpenAIResponses, AzureResponses),
    )
}
