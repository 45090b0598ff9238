"""A cancel that comes while one tool's run is being committed does not lose another's that has finished."""

# ruff: noqa: F811 (the fixture is imported)

import asyncio

import pytest

from gateway import ToolCall
from gateway.runtime.journal import Journal
from tests.backends.adapters.langgraph_support import ask, runs, served, sim  # noqa: F401
from tests.backends.adapters.test_spans import agent_of, each_framework
from tests.support import eventually


@pytest.mark.slow
@each_framework
def test_both_runs_are_kept(framework, sim, served, monkeypatch):
    committing, done = asyncio.Event(), []

    async def stalled_commit(*args):
        committing.set()
        await asyncio.sleep(600)

    async def first() -> str:
        """First."""
        return "One."

    async def second() -> str:
        """Second."""
        await committing.wait()
        asyncio.get_running_loop().call_later(0.3, done.append, True)
        return "Two."

    monkeypatch.setattr(Journal, "checkpoint", stalled_commit)
    sim.say([ToolCall("first"), ToolCall("second")], "Done.")
    server = served(agent_of(framework, sim, [first, second]))
    id = ask(server, background=True)["id"]
    eventually(lambda: done, 30)
    assert runs(server.post(f"/responses/{id}/cancel").json()) == [("first", "One."), ("second", "Two.")]
