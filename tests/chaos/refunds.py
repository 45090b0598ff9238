"""A durable agent with side effects: steps, a question, a message, a sleep, and a tool to approve.

Replicas append what they do to one file, which no kill can take back. The checker reads it in order.
"""

import asyncio
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from starlette.responses import JSONResponse

from gateway import ToolCall, ToolResult, ToolRun, tool
from gateway.core.backend import Abilities, Backend

EFFECTS = "effects.jsonl"


@dataclass
class Refund:
    """What its client decided. Each decision is noted before it is sent."""

    word: str
    sent: dict = field(default_factory=dict)  # by the name of the question, the message or the tool
    is_closed: bool = False  # the client saw its last turn complete


def note(word, step, event, **details):
    line = {"word": word, "step": step, "event": event, "pid": os.getpid(), "at": time.time(), **details}
    with open(EFFECTS, "ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")


def read_effects(folder):
    path = Path(folder, EFFECTS)
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


async def act(word, step):
    note(word, step, "ran")
    await asyncio.sleep(0.05)
    return word


class Cashier(Backend):
    """A model that calls the tool, and then says nothing. A script would differ between replicas."""

    abilities, count = Abilities("simulator", frozenset({"tools"})), None

    async def generate(self, turn, ctx):
        if not isinstance(turn.input[-1], ToolResult):
            yield ToolCall("pay", {"word": turn.input[-1].text})


def add_refunds(app):
    @tool(approval=True)
    async def pay(word: str) -> str:
        return await act(word, "pay")

    app.add_backend("cashier", Cashier())

    @app.agent("refund", resumable=True)
    async def refund(ctx):
        word = await ctx.input_text()

        async def step(name):
            await ctx.step(name, act, word, name)
            note(word, name, "finished")

        await asyncio.gather(step("load"), step("reserve"))
        yield f"reserved {word}"
        if await ctx.ask("confirm", "Refund it?", schema=bool):
            await step("notify")
            if await ctx.receive("supervisor", schema=bool):
                await ctx.sleep("cool off", 0.1)
                await step("prepare")
                async for part in ctx.generate("cashier", word, tools=[pay]):
                    if isinstance(part, ToolRun) and not part.is_error:  # as one is that a handover stopped
                        note(word, "pay", "finished")
                    yield part
        await step("close")
        yield f"closed {word}"

    @app.route("/supervise/{id}", methods=["POST"])
    async def supervise(request):
        value = (await request.json())["value"]
        await app.send(request.path_params["id"], "supervisor", value, tenant=request.state.tenant)
        return JSONResponse({})


def check_effects(folder, refunds, harms):
    """The faults, and how many steps ran."""
    faults, finished, ran = [], {}, set()
    for line in read_effects(folder):
        key = (line["word"], line["step"])
        if line["event"] == "finished":
            finished.setdefault(key, line["at"])
        if line["event"] != "ran":
            continue
        ran.add(key)
        # A paused replica goes on where it was, and learns only at its next write that it was replaced.
        if key in finished and not any(
            harm.kind == "SIGSTOP" and harm.pid == line["pid"] and harm.overlaps(finished[key], line["at"])
            for harm in harms
        ):
            faults.append(f"{key[0]}: the finished step '{key[1]}' ran again")
    for refund in refunds:
        done, allowed = {step for word, step in ran if word == refund.word}, _allowed_steps(refund.sent)
        if done - allowed:
            faults.append(f"{refund.word}: {sorted(done - allowed)} ran unapproved, after {refund.sent}")
        if refund.is_closed and allowed - done:
            faults.append(f"{refund.word}: {sorted(allowed - done)} never ran, after {refund.sent}")
    return faults, len(ran)


def _allowed_steps(sent):
    steps = {"load", "reserve"}
    for decision, step in {"confirm": "notify", "supervisor": "prepare", "pay": "pay"}.items():
        if decision not in sent:
            return steps
        if not sent[decision]:
            break
        steps.add(step)
    return steps | {"close"}
