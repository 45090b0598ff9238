"""The compared requests, and what a right answer to each says."""

import json
import secrets
from dataclasses import dataclass

from benchmarks import agent_turn
from benchmarks.load import ask, post

HELLO = "hello there"
TOKENS = "".join(f"t{number} " for number in range(200))
FRESH = "#" * 16  # in a request, it stands for text that is new each time
CHAT = "/v1/chat/completions"


def messages(count, ending=""):
    roles = ("user", "assistant")
    return [
        {"role": roles[(count - 1 - n) % 2], "content": f"{n} " + "lorem ipsum dolor " * 111 + ending}
        for n in range(count)
    ]


@dataclass
class Case:
    name: str
    path: str
    body: dict
    expected: str
    turns: int = 0  # of history, made first

    async def checked(self, server):
        """The request, and the size of its answer, once that is known to be right."""
        body, is_floor = dict(self.body), server.name.startswith("Starlette")
        for turn in range(self.turns):
            earlier = await ask(
                server.port, post(self.path, body | {"model": "echo", "input": f"{HELLO} {turn}"})
            )
            body["previous_response_id"] = json.loads(earlier.body)["id"]
        request = post(self.path, body, server.key)
        answer = await ask(server.port, request)
        assert answer.status == 200, (server.name, self.name, answer.body[:500])
        if not (is_floor and self.path != CHAT):
            assert text_of(answer.body) == self.expected, (server.name, self.name, answer.body[-500:])
        if FRESH.encode() in request:
            parts = request.split(FRESH.encode())
            return lambda _: secrets.token_hex(len(FRESH) // 2).encode().join(parts), len(answer.body)
        return request, len(answer.body)


def text_of(body):
    if not body.startswith(b"{"):
        events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data: {")]
        return "".join(map(_delta, events))
    answer = json.loads(body)
    if "choices" in answer:
        return "".join(choice.get("text") or choice["message"]["content"] for choice in answer["choices"])
    return answer["output"][0]["content"][0]["text"] if "output" in answer else answer["message"]


def _delta(event):
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    if event.get("type") == "content_block_delta":
        return event["delta"]["text"]
    return "".join(choice["delta"].get("content") or "" for choice in event.get("choices", ()))


def _responses(model, input=HELLO, **more):
    return "/responses", {"model": model, "input": input, **more}


def _chat(prompt, count=0, path=CHAT, **more):
    return path, {"model": "m", "messages": messages(count) or [{"role": "user", "content": prompt}], **more}


STREAMED_ECHO = Case("echo, stored and streamed", *_responses("echo", stream=True), HELLO)
INVOCATION = Case("Invocations echo", "/invocations", {"message": HELLO}, HELLO)
HOSTING = [
    Case("echo, store:false", *_responses("echo", store=False), HELLO),
    Case("echo, stored", *_responses("echo"), HELLO),
    STREAMED_ECHO,
    Case("200 deltas at once", *_responses("burst", stream=True), TOKENS),
    Case("200 deltas, 2 ms apart", *_responses("paced", stream=True), TOKENS),
    Case("100 messages, 200 KB, all new", *_responses("items", messages(100, FRESH)), "100 items"),
    Case(
        "100 messages, 200 KB, 99 resent",
        *_responses("items", messages(100)[:99] + messages(1, FRESH)),
        "100 items",
    ),
    Case("a turn on 50 turns", *_responses("history"), "100 earlier", turns=50),
    INVOCATION,
]
PROXY = [
    Case("small JSON", *_chat("small"), HELLO),
    Case("200 chunks at once", *_chat("burst", stream=True), TOKENS),
    Case("200 chunks, 2 ms apart", *_chat("paced", stream=True), TOKENS),
    Case("200 KB", *_chat("small", 100), HELLO),
    Case(
        "200 chunks as Responses", "/v1/responses", {"model": "m", "input": "burst", "stream": True}, TOKENS
    ),
    Case("200 chunks as Messages", *_chat("burst", path="/v1/messages", stream=True, max_tokens=999), TOKENS),
    Case("an agent's turn", *agent_turn.chat("burst"), TOKENS),
    Case("an agent's turn as Responses", *agent_turn.responses("burst"), TOKENS),
    Case("an agent's turn as Messages", *agent_turn.messages("burst"), TOKENS),
    Case("an agent's turn, 2 ms apart", *agent_turn.chat("paced"), TOKENS),
]
