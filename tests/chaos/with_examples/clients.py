"""Clients that also use the examples, always in the background."""

from dataclasses import dataclass

from tests.chaos.clients import Client
from tests.chaos.with_examples import SOURCES, SUPPORT_AGENTS


@dataclass
class Job:
    """A refund or a report that a client has asked an example for."""

    agent: str
    word: str
    allowed: list  # the steps that may run. An approval is noted here before it is sent
    is_closed: bool = False  # the client saw its last turn complete


class ExampleClient(Client):
    def actions(self):
        return [*super().actions(), *[self.shopping] * 4, *[self.researching] * 2]

    async def researching(self, word):
        self.ledger.jobs.append(job := Job("research", word, SOURCES))
        report = " ".join(f"What {source} say about {word}." for source in SOURCES)
        response = await self.follow("research", word, [report])
        job.is_closed = bool(response) and response["status"] == "completed"

    async def shopping(self, word):
        """One conversation: a product, a refund, and another product."""
        conversation = (await self.front.call(self.tenant, "POST", "/conversations", {}))[1]["id"]
        agent = self.chance.choice(SUPPORT_AGENTS)
        first, second = self.chance.choices(["tea", "cup", "kettle"], k=2)
        needs_approval = self.chance.random() < 0.75
        self.ledger.jobs.append(job := Job(agent, word, [] if needs_approval else ["refund"]))

        async def turn(name, input, expected):
            """The turn's response, if it completes."""
            request = {"model": agent, "input": input, "conversation": conversation, "background": True}
            status, response = await self.create(request, f"{word}.{name}")
            if status != 200:
                fault = "its pause was lost" if name == "answer" else "a turn was refused"
                return self.ledger.faults.append(f"{word} of {agent}: {fault}: {response}")
            response = await self.await_end(self.note(response, request, expected))
            return response if response and response["status"] == "completed" else None

        async def refund_with_approval():
            if not (paused := await turn("refund", f"refund 80 {word}", [])):
                return None
            if not (asked := [item for item in paused["output"] if item["type"] == "mcp_approval_request"]):
                return self.ledger.faults.append(f"{word} of {agent}: no approval was asked for")
            if approve := self.chance.random() < 0.7:
                job.allowed = ["refund"]
            reply = {
                "type": "mcp_approval_response",
                "approval_request_id": asked[0]["id"],
                "approve": approve,
            }
            return await turn("answer", [reply], [f"{'refunded' if approve else 'declined'} {word}"])

        if not await turn("first", f"add {first}", [first]):
            return
        if needs_approval:
            settled = await refund_with_approval()
        else:
            settled = await turn("refund", f"refund 4 {word}", [f"refunded {word}"])
        if settled:
            job.is_closed = bool(await turn("second", f"add {second}", [f"{first} {second}"]))
