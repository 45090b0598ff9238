"""Clients that create, follow, reconnect, chain and cancel, and write down all that they were told."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import aiohttp

from tests.chaos.cluster import TENANTS
from tests.chaos.refunds import Refund

BROKEN = (aiohttp.ClientError, TimeoutError)
TERMINAL = ("response.completed", "response.incomplete", "response.failed")
PATIENCE = 300  # tries, a tenth of a second apart


@dataclass
class Entry:
    """One response whose id a client has heard."""

    tenant: str
    id: str
    request: dict
    expected: list  # the text of each message, if it completes
    events: list = field(default_factory=list)
    told: list = field(default_factory=list)  # each final Response that was acknowledged
    told_of_failure: bool = False  # in the foreground, where recovery may store the failure in other words
    cancel_asked: bool = False


@dataclass
class Ledger:
    entries: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    refunds: list = field(default_factory=list)
    jobs: list = field(default_factory=list)  # for the examples
    snoops: int = 0


class Front:
    """The cluster as clients reach it, through a balancer. It notes each attempt that fails."""

    def __init__(self, port):
        self.failures = []
        self._session = aiohttp.ClientSession(f"http://127.0.0.1:{port}", timeout=aiohttp.ClientTimeout(30))

    async def aclose(self):
        await self._session.close()

    async def call(self, tenant, method, path, body=None, headers=None):
        """Tries until some replica gives an answer that is not a 5xx."""
        for _ in range(PATIENCE):
            async with self._attempt(tenant, method, path, body, headers) as send:
                response = await send()
                return response.status, await response.json()
            await asyncio.sleep(0.1)
        raise AssertionError(f"no answer to {method} {path}")

    async def stream(self, tenant, method, path, body=None, headers=None):
        """Whole events, until the stream ends or breaks."""
        async with self._attempt(tenant, method, path, body, headers) as send:
            async for line in (await send()).content:
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    yield json.loads(line[6:])

    @asynccontextmanager
    async def _attempt(self, tenant, method, path, body, headers):
        async def send():
            request = self._session.request(method, path, json=body, headers=key(tenant) | (headers or {}))
            response = await stack.enter_async_context(request)
            assert response.status != 500, await response.text()
            if response.status > 500:
                response.raise_for_status()
            return response

        try:
            async with AsyncExitStack() as stack:
                yield send
        except BROKEN as error:
            self.failures.append(f"{method} {path}: {type(error).__name__} {error}")


def key(tenant):
    return {"x-api-key": f"{tenant}-key"}


class Client:
    def __init__(self, name, front, chance, ledger):
        self.name, self.front, self.chance, self.ledger = name, front, chance, ledger
        self.tenant = chance.choice(TENANTS)
        self.words = 0
        self.chain = None
        self.conversation = None

    def actions(self):
        return [
            self.chained,
            self.chained,
            self.conversing,
            self.streamed,
            self.followed,
            self.followed,
            self.polled,
            self.refunding,
        ]

    async def act(self):
        self.words += 1
        word = f"{self.tenant}.{self.name}.{self.words}"
        await self.chance.choice(self.actions())(word)
        if self.chance.random() < 0.2:
            await self.snoop()

    def note(self, response, request, expected):
        entry = Entry(self.tenant, response["id"], request, expected)
        self.ledger.entries.append(entry)
        if response["status"] not in ("queued", "in_progress"):
            entry.told.append(response)
        return entry

    async def create(self, request, word):
        """Sends it twice now and then: the key must give the same response."""
        args = (self.tenant, "POST", "/responses", request, {"idempotency-key": word})
        status, response = await self.front.call(*args)
        if (
            status == 200
            and self.chance.random() < 0.2
            and (again := (await self.front.call(*args))[1]).get("id") != response["id"]
        ):
            self.ledger.faults.append(f"a retry of {response['id']} gave {again}")
        return status, response

    async def chained(self, word):
        previous, said = self.chain or (None, "")
        request = {"model": "echo", "input": word, "previous_response_id": previous}
        status, response = await self.create(request, word)
        self.chain = None
        if status != 200:
            return self.ledger.faults.append(
                f"acknowledged response lost: no chain from {previous}: {response}"
            )
        self.note(response, request, [f"{said}{word} "])
        if response["status"] == "completed" and self.chance.random() < 0.8:
            self.chain = (response["id"], f"{said}{word} ")

    async def conversing(self, word):
        if not self.conversation or self.chance.random() < 0.2:
            self.conversation = (
                (await self.front.call(self.tenant, "POST", "/conversations", {}))[1]["id"],
                "",
            )
        id, said = self.conversation
        request = {"model": "echo", "input": word, "conversation": id}
        status, response = await self.create(request, word)
        if status != 200:
            return self.ledger.faults.append(f"no turn on {id}: {response}")
        self.note(response, request, [f"{said}{word} "])
        if response["status"] == "completed":
            self.conversation = (id, f"{said}{word} ")

    async def streamed(self, word):
        request, entry = {"model": "fragile", "input": word, "stream": True}, None
        async for event in self.front.stream(self.tenant, "POST", "/responses", request):
            entry = entry or self.note(event["response"], request, steps(word))
            entry.events.append(event)
            if event["type"] in TERMINAL and event["response"]["status"] == "failed":
                entry.told_of_failure = True
            elif event["type"] in TERMINAL:
                entry.told.append(event["response"])
            elif self.chance.random() < 0.01:
                entry.cancel_asked = True
                break

    async def followed(self, word):
        await self.follow(self.chance.choice(["resumable", "fragile"]), word, steps(word))

    async def follow(self, model, word, expected):
        """The response with which its stream ends."""
        request = {"model": model, "input": word, "background": True, "stream": True}
        entry = None
        for _ in range(PATIENCE):
            if entry:
                after = entry.events[-1]["sequence_number"]
                source = ("GET", f"/responses/{entry.id}?stream=true&starting_after={after}")
            else:
                source = ("POST", "/responses", request, {"idempotency-key": word})
            async for event in self.front.stream(self.tenant, *source):
                entry = entry or self.note(event["response"], request, expected)
                entry.events.append(event)
                if event["type"] in TERMINAL:
                    entry.told.append(event["response"])
                    return event["response"]
                if self.chance.random() < 0.005:
                    await self.cancel(entry)
                if self.chance.random() < 0.05:
                    break
            else:
                await asyncio.sleep(0.1)
        self.ledger.faults.append(f"the stream of {word} never ended")

    async def polled(self, word):
        request = {"model": "resumable", "input": word, "background": True}
        entry = self.note((await self.create(request, word))[1], request, steps(word))
        if self.chance.random() < 0.3:
            await self.cancel(entry)
        await self.await_end(entry)

    async def refunding(self, word):
        self.ledger.refunds.append(refund := Refund(word))

        def decide(name):
            return refund.sent.setdefault(name, self.chance.random() < 0.8)

        async def supervise(id):
            # Before the run waits for it, or after it has given up its task and its lease.
            await asyncio.sleep(self.chance.choice([0, 0, 0.3]))
            await self.front.call(self.tenant, "POST", f"/supervise/{id}", {"value": decide("supervisor")})

        response = await self.turn_of(refund, word, [f"reserved {word}"])
        if not response:
            return
        reply = {"type": "function_call_output", "call_id": response["output"][-1]["call_id"]}
        reply["output"] = json.dumps(decide("confirm"))
        goes_on = decide("confirm") and decide("supervisor")
        said = [] if goes_on else [f"closed {word}"]
        response = await self.turn_of(
            refund, [reply], said, response, supervise if decide("confirm") else None
        )
        if response and goes_on:
            reply = {"type": "mcp_approval_response", "approval_request_id": response["output"][-1]["id"]}
            reply["approve"] = decide("pay")
            background = self.chance.random() < 0.5
            response = await self.turn_of(refund, [reply], [f"closed {word}"], response, None, background)
        refund.is_closed = bool(response)

    async def turn_of(self, refund, input, expected, paused=None, meanwhile=None, background=True):
        """The turn's response, if it completes. An answer whose run fails is sent again."""
        request = {"model": "refund", "input": input, "background": background}
        request["previous_response_id"] = paused and paused["id"]
        for attempt in range(10):
            status, response = await self.create(request, f"{refund.word}.{len(refund.sent)}.{attempt}")
            if status != 200:
                return self.ledger.faults.append(f"{refund.word}: its pause was lost: {response}")
            entry = self.note(response, request, expected)
            if meanwhile:
                await meanwhile(entry.id)
            response = await self.await_end(entry)
            if response and response["status"] == "completed":
                return response
            # A first turn leaves no pause, and a turn that has run a tool has used its pause up.
            if not (paused and response) or any(item["type"] == "mcp_call" for item in response["output"]):
                return None

    async def await_end(self, entry):
        for _ in range(PATIENCE):
            _, response = await self.front.call(self.tenant, "GET", f"/responses/{entry.id}")
            if response.get("status") not in ("queued", "in_progress"):
                entry.told.append(response)
                return response if "status" in response else None
            await asyncio.sleep(0.1)
        self.ledger.faults.append(f"{entry.id} never ended")

    async def cancel(self, entry):
        entry.cancel_asked = True
        status, response = await self.front.call(self.tenant, "POST", f"/responses/{entry.id}/cancel")
        if status == 200:
            entry.told.append(response)

    async def snoop(self):
        if others := [entry for entry in self.ledger.entries[-50:] if entry.tenant != self.tenant]:
            id = self.chance.choice(others).id
            method, rest = self.chance.choice(
                [
                    ("GET", ""),
                    ("GET", "?stream=true"),
                    ("GET", "/input_items"),
                    ("POST", "/cancel"),
                    ("DELETE", ""),
                ]
            )
            self.ledger.snoops += 1
            if (await self.front.call(self.tenant, method, f"/responses/{id}{rest}"))[0] != 404:
                self.ledger.faults.append(f"{self.tenant} reached another tenant's {id}")


def steps(word):
    return [f"{word} {step}" for step in range(4)]
