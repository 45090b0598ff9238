"""Serves the examples' own agents on a replica, and notes their side effects."""

import re
from functools import wraps
from importlib import import_module

from gateway import Progress
from tests.chaos.refunds import note
from tests.chaos.with_examples import SUPPORT_AGENTS


def add_examples(app):
    for name in SUPPORT_AGENTS:
        example = import_module(f"examples.support.{name}")
        example.print = _note_refund  # the line that it prints stands for the payment
        for model, entry in example.app.models.entries.items():
            app.add_backend(name if model == "support" else model, entry.backend)
    _add_research(app)


def _note_refund(line, flush):
    word, key = re.fullmatch(r"Refunding \d+ of order (\S+), with the key (\S+)", line).groups()
    note(word, "refund", "ran", key=key)


def _add_research(app):
    example = import_module("examples.research")
    search = example.search

    @wraps(search)
    async def noted_search(source, topic):
        note(topic, source, "ran")  # the line that it prints does not name the topic
        return await search(source, topic)

    example.search = noted_search
    app.alias("writer", "model")

    @app.agent("research", resumable=True)
    async def research(ctx):
        topic = await ctx.input_text()
        async for part in example.research(ctx):
            if isinstance(part, Progress):
                note(topic, re.fullmatch(r"Searched (\w+)\.", part.text)[1], "finished")
            yield part
