"""Gives each field of a request its verdict."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import json

from gateway.core.backend import Abilities
from gateway.core.items import Message
from gateway.core.turn import MAX_CHOICES, EmbeddingTask, Format, ImageTask, Turn
from gateway.fields import table
from gateway.fields.content import judge_content
from gateway.fields.leftovers import judge_extra, judge_other
from gateway.fields.ruling import FormatRules, Hearing, Ruling, W, invalid
from gateway.fields.schemas import ANY_OBJECT, validator
from gateway.fields.table import TURN_ROWS as ROWS
from gateway.fields.table import Row
from gateway.fields.tools import judge_tools

MAX_STOPS = 256
MAX_STOP_LENGTH = 4096

# Settings that a backend honours or lacks, with nothing for the gateway to do.
_PLAIN = (*table.SAMPLING, ROWS["reasoning_effort"], ROWS["thinking_budget"], ROWS["suffix"])


def judge(work: W, abilities: Abilities, ignore: Collection[str] = ()) -> Ruling[W]:
    """Decide what becomes of each field, or raise the refusal.

    `ignore` names the fields that the operator would rather have ignored than refused.
    """
    hearing: Hearing[Any] = Hearing(work, abilities, ignore)
    if work.other:
        judge_other(hearing)
    if work.extra:
        judge_extra(hearing)
    if isinstance(work, Turn):
        _turn(hearing, work)
    elif isinstance(work, EmbeddingTask):
        _plain(hearing, table.EMBEDDING)
    elif isinstance(work, ImageTask):
        _plain(hearing, table.IMAGE)
    return hearing.ruling()


def _plain(hearing: Hearing[Any], rows: Iterable[Row]) -> None:
    work = hearing.work
    for row in rows:
        value = getattr(work, row.name)
        if value is None:
            continue
        if value in row.defaults:
            # Still forwarded where it is honoured: a server's own default may differ from the protocol's.
            if row.name in hearing.honours:
                continue
        elif hearing.rule(row):
            continue
        hearing.withhold(row.name, row.defaults[0] if row.name in ("n", "partial_images") else None)


def _turn(hearing: Hearing[Turn], turn: Turn) -> None:
    _plain(hearing, _PLAIN)
    if turn.n != 1:
        _choices(hearing, turn.n)
    if turn.max_output_tokens is not None:
        _cap(hearing, turn.max_output_tokens)
    if turn.stop:
        _stop(hearing, turn.stop)
    if turn.logprobs is not None:
        if hearing.rule(ROWS["logprobs"]):
            hearing.duties.logprobs = hearing.spell(ROWS["logprobs"])
        else:
            hearing.withhold("logprobs")
    if turn.prefill and not hearing.rule(ROWS["prefill"]):
        hearing.withhold("prefill", False)
    if turn.prompt is not None:
        _prompt(hearing, turn)
    if turn.thinking is not None:
        _thinking(hearing, turn.thinking)
    if turn.hide_reasoning:
        hearing.duties.hide_reasoning = True
        if not hearing.rule(ROWS["hide_reasoning"]):
            hearing.withhold("hide_reasoning", False)
    offers = judge_content(hearing)
    if turn.tools or offers or turn.tool_choice or turn.parallel_tool_calls is not None:
        judge_tools(hearing, offers)
    if turn.format is not None:
        _format(hearing, turn, turn.format)


def _choices(hearing: Hearing[Turn], n: int) -> None:
    if not 1 <= n <= MAX_CHOICES:
        raise invalid("n", f"it must be from 1 to {MAX_CHOICES}, not {n}.")
    if hearing.agent and "n" not in hearing.honours:
        raise hearing.unsupported("n", "It would run once for each choice. Ask for one choice.")
    hearing.rule(ROWS["n"], honoured=False)


def _cap(hearing: Hearing[Turn], cap: int) -> None:
    row = ROWS["max_output_tokens"]
    if cap < 0:
        raise invalid(hearing.spell(row), "it cannot be negative.")
    if hearing.rule(row):
        return
    if hearing.abilities.kind == "upstream":
        hearing.verdicts[hearing.spell(row)] = "ignored"
    else:
        hearing.duties.cap = cap


def _stop(hearing: Hearing[Turn], stop: list[str]) -> None:
    row = ROWS["stop"]
    if len(stop) > MAX_STOPS or max(map(len, stop)) > MAX_STOP_LENGTH:
        why = f"the most is {MAX_STOPS} sequences of {MAX_STOP_LENGTH} characters."
        raise invalid(hearing.spell(row), why)
    if "" in stop:
        stop = hearing.changes["stop"] = [sequence for sequence in stop if sequence]
    honoured = hearing.rule(row)
    if not honoured:
        hearing.withhold("stop", [])
    if not honoured or hearing.abilities.kind == "upstream":
        hearing.duties.stop = stop


def _prompt(hearing: Hearing[Turn], turn: Turn) -> None:
    text = turn.prompt if isinstance(turn.prompt, str) else None
    if text is None:
        row = ROWS["prompt_tokens"]
        if not hearing.rule(row):
            raise hearing.unsupported("prompt", row.note)
    elif not hearing.rule(ROWS["prompt"]):
        hearing.withhold("prompt")
    if not turn.echo:
        return
    if hearing.rule(ROWS["echo"]):
        if text is not None:
            hearing.duties.echoed = len(text)
        elif turn.stop and "stop" not in hearing.honours:
            raise hearing.unsupported("echo", "With 'stop', send the prompt as text.")
        else:
            hearing.duties.stop = []  # it could match in the echo, whose length is unknown
    elif text is None or turn.logprobs is not None:
        raise hearing.unsupported("echo", "Send the prompt as text and without 'logprobs', or remove 'echo'.")
    else:
        hearing.duties.echo = text
        hearing.withhold("echo", False)


def _thinking(hearing: Hearing[Turn], mode: str) -> None:
    row = ROWS.get(f"thinking.{mode}", ROWS["thinking"])
    general = "thinking" in hearing.honours
    if mode == "between_tools" and hearing.abilities.kind == "upstream":
        general = general and hearing.native
    if not hearing.rule(row, general or row.name in hearing.honours):
        hearing.withhold("thinking")
    if mode == "disabled":
        hearing.duties.drop_reasoning = True


def _format(hearing: Hearing[Turn], turn: Turn, wanted: Format) -> None:
    schema = wanted.schema
    row = ROWS["json_object" if schema is None else "json_schema"]
    param = hearing.spell(row)
    last = turn.input[-1] if turn.prefill and turn.input else None
    prefill = last.text if isinstance(last, Message) else ""
    validate = validator(ANY_OBJECT if schema is None else schema, param)
    if schema is None:
        request = "Answer with one JSON object and nothing else."
        nearest = Format(ANY_OBJECT, "answer") if "json_schema" in hearing.honours else None
    else:
        purpose = f" ({wanted.description})" if wanted.description else ""
        text = json.encode(schema).decode()
        request = f"Answer with JSON and nothing else. It must fit this JSON Schema{purpose}:\n{text}"
        nearest = Format() if "json_object" in hearing.honours and schema.get("type") == "object" else None
    hearing.duties.format = FormatRules(param, validate, request, prefill)
    if not hearing.rule(row):
        hearing.instruct(request)
        # A server that constrains its output to JSON leaves the model no way to call a tool.
        hearing.withhold("format", None if turn.tools else nearest)
