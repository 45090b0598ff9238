"""Gives each field of a request its verdict."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import json
from msgspec.structs import replace

from gateway.core.backend import Abilities
from gateway.core.items import Message
from gateway.core.turn import MAX_CHOICES, EmbeddingTask, Format, ImageTask, RouteTask, Turn
from gateway.fields import table
from gateway.fields.content import judge_content
from gateway.fields.relayed import guard_untranslated, judge_route
from gateway.fields.resolver import FieldResolver, FormatRules, ResolvedRequest, W, invalid
from gateway.fields.schemas import ANY_OBJECT, refuse_outside_references, validator
from gateway.fields.strict_schemas import is_taken_as_strict
from gateway.fields.table import TURN_ROWS as ROWS
from gateway.fields.table import FieldRow
from gateway.fields.tools import judge_tools
from gateway.fields.unknown import judge_extra, judge_unknown_types, with_fields_in_place
from gateway.fields.unmapped import judge_other

MAX_STOPS = 256
MAX_STOP_LENGTH = 4096

# Settings that a backend honours or lacks, with nothing for the gateway to do.
_PLAIN = (*table.SAMPLING, ROWS["reasoning_effort"], ROWS["thinking_budget"], ROWS["suffix"])


def judge(work: W, abilities: Abilities, ignore: Collection[str] = ()) -> ResolvedRequest[W]:
    """Decide what becomes of each field, or raise the refusal.

    `ignore` names the fields that the operator would rather have ignored than refused.
    """
    resolver: FieldResolver[Any] = FieldResolver(work, abilities, ignore)
    if work.unknown_types:
        judge_unknown_types(resolver)
    if work.other:
        judge_other(resolver)
    if work.extra:
        judge_extra(resolver)
    if isinstance(work, Turn):
        _turn(resolver, work)
    elif isinstance(work, EmbeddingTask):
        _plain(resolver, table.EMBEDDING)
        guard_untranslated(resolver, {"messages": work.messages})
    elif isinstance(work, RouteTask):
        judge_route(resolver, work)
    elif isinstance(work, ImageTask):
        if "n" in resolver.honours:
            resolver.honours |= {"images.n"}
        _plain(resolver, table.IMAGE)
    resolved = resolver.resolved()
    if work.extra and abilities.protocol and resolver.upstream and isinstance(work, Turn):
        return with_fields_in_place(resolved, work, abilities.protocol)  # type: ignore[return-value]
    return resolved


def _plain(resolver: FieldResolver[Any], rows: Iterable[FieldRow]) -> None:
    work = resolver.work
    for row in rows:
        attribute = row.name.removeprefix("images.")
        value = getattr(work, attribute)
        if value is None:
            continue
        if value in row.defaults or attribute in work.implied:
            # Still forwarded where it is honoured: a server's own default may differ from the protocol's.
            if row.name in resolver.honours:
                continue
        elif resolver.rule(row):
            continue
        resolver.withhold(attribute, row.defaults[0] if attribute in ("n", "partial_images") else None)


def _turn(resolver: FieldResolver[Turn], turn: Turn) -> None:
    _plain(resolver, _PLAIN)
    if turn.temperature is not None and "temperature" in resolver.honours:
        _temperature(resolver, turn.temperature, turn.top_p)
    if turn.n != 1:
        _choices(resolver, turn.n)
    if turn.max_output_tokens is not None:
        _cap(resolver, turn.max_output_tokens)
    if turn.stop:
        _stop(resolver, turn.stop)
    if turn.logprobs is not None:
        if not resolver.rule(ROWS["logprobs"]):
            resolver.withhold("logprobs")
        elif resolver.abilities.enforces:
            resolver.constraints.logprobs = resolver.spell(ROWS["logprobs"])
    if turn.prefill and not resolver.rule(ROWS["prefill"]):
        resolver.withhold("prefill", False)
    if turn.prompt is not None:
        _prompt(resolver, turn)
    if turn.thinking is not None:
        _thinking(resolver, turn.thinking)
    if turn.hide_reasoning:
        resolver.constraints.hide_reasoning = True
        if not resolver.rule(ROWS["hide_reasoning"]):
            resolver.withhold("hide_reasoning", False)
    offers = judge_content(resolver)
    if turn.tools or offers or turn.tool_choice or turn.parallel_tool_calls is not None:
        judge_tools(resolver, offers)
    if turn.format is not None:
        _format(resolver, turn, turn.format)
    # A client of the server's own protocol may read the tags itself, as it would without the gateway.
    if (
        resolver.upstream
        and (turn.format or not resolver.native)
        and turn.prompt is None
        and not turn.prefill
    ):
        resolver.constraints.think_tags = True


def _temperature(resolver: FieldResolver[Turn], temperature: float, top_p: float | None) -> None:
    limits = resolver.abilities.limits
    if limits.one_sampler and top_p is not None and "top_p" in resolver.honours:
        if temperature == 1 and top_p != 1:  # of the two, the one that asks for nothing gives way
            return resolver.withhold("temperature")
        resolver.withhold("top_p")
        if top_p != 1:
            resolver.verdicts["top_p"] = "ignored"
    if temperature > limits.max_temperature:
        resolver.withhold("temperature", limits.max_temperature)
        resolver.verdicts["temperature"] = "ignored"


def _choices(resolver: FieldResolver[Turn], n: int) -> None:
    if not 1 <= n <= MAX_CHOICES:
        raise invalid("n", f"it must be from 1 to {MAX_CHOICES}, not {n}.")
    if resolver.agent and "n" not in resolver.honours:
        raise resolver.unsupported("n", "It would run once for each choice. Ask for one choice.")
    resolver.rule(ROWS["n"], honoured=resolver.upstream and "n" in resolver.honours)


def _cap(resolver: FieldResolver[Turn], cap: int) -> None:
    row = ROWS["max_output_tokens"]
    if cap < 0:
        raise invalid(resolver.spell(row), "it cannot be negative.")
    if cap < (least := resolver.abilities.limits.least_cap) and row.name in resolver.honours:
        resolver.rule(row, honoured=False)
        resolver.withhold("max_output_tokens", least)
        resolver.constraints.cap = cap
    elif resolver.rule(row):
        return
    elif resolver.upstream:
        resolver.verdicts[resolver.spell(row)] = "ignored"
    else:
        resolver.constraints.cap = cap


def _stop(resolver: FieldResolver[Turn], stop: list[str]) -> None:
    row = ROWS["stop"]
    if len(stop) > MAX_STOPS or max(map(len, stop)) > MAX_STOP_LENGTH:
        why = f"the most is {MAX_STOPS} sequences of {MAX_STOP_LENGTH} characters."
        raise invalid(resolver.spell(row), why)
    if "" in stop:
        stop = resolver.changes["stop"] = [sequence for sequence in stop if sequence]
    limits = resolver.abilities.limits
    is_taken = len(stop) <= limits.max_stops and (limits.blank_stops or not any(map(str.isspace, stop)))
    honoured = resolver.rule(row, is_taken and "stop" in resolver.honours)
    if not honoured:
        resolver.withhold("stop", [])
        resolver.withhold("prefers_stream", True)  # so that the model can be stopped at a sequence
    # vLLM's and SGLang's flags for an answer that ends with its sequence.
    sent = resolver.changes.get("extra", resolver.work.extra)
    keeps_sequence = sent.get("include_stop_str_in_output") or sent.get("no_stop_trim")
    if not honoured or (resolver.upstream and not (keeps_sequence and resolver.understands)):
        resolver.constraints.stop = stop


def _prompt(resolver: FieldResolver[Turn], turn: Turn) -> None:
    text = turn.prompt if isinstance(turn.prompt, str) else None
    if text is None:
        row = ROWS["prompt_tokens"]
        if not resolver.rule(row):
            raise resolver.unsupported("prompt", row.note)
    elif not resolver.rule(ROWS["prompt"]):
        resolver.withhold("prompt")
    if not turn.echo:
        return
    if resolver.rule(ROWS["echo"]):
        if text is not None:
            resolver.constraints.echoed = len(text)
        elif turn.stop and "stop" not in resolver.honours:
            raise resolver.unsupported("echo", "With 'stop', send the prompt as text.")
        else:
            resolver.constraints.stop = []  # it could match in the echo, whose length is unknown
    elif text is None or turn.logprobs is not None:
        raise resolver.unsupported(
            "echo", "Send the prompt as text and without 'logprobs', or remove 'echo'."
        )
    else:
        resolver.constraints.echo = text
        resolver.withhold("echo", False)


def _thinking(resolver: FieldResolver[Turn], mode: str) -> None:
    row = ROWS.get(f"thinking.{mode}", ROWS["thinking"])
    general = "thinking" in resolver.honours
    if mode == "between_tools" and resolver.upstream:
        general = general and resolver.native
    nearest = resolver.abilities.limits.thinking_modes.get(mode, mode)
    if not resolver.rule(row, bool(nearest) and (general or row.name in resolver.honours)):
        resolver.withhold("thinking")
    elif nearest != mode:
        resolver.withhold("thinking", nearest)
    if mode == "disabled":
        resolver.constraints.drop_reasoning = True


def _format(resolver: FieldResolver[Turn], turn: Turn, wanted: Format) -> None:
    schema = wanted.schema
    row = ROWS["json_object" if schema is None else "json_schema"]
    param = resolver.spell(row)
    last = turn.input[-1] if turn.prefill and turn.input else None
    prefill = last.text if isinstance(last, Message) else ""
    demands = resolver.abilities.limits.strict_schemas
    # Anthropic holds every format to its rules, and OpenAI a strict one. Their own clients know that.
    is_strict = demands == "anthropic" or bool(wanted.strict)
    is_taken = resolver.native or not is_strict or is_taken_as_strict(schema or ANY_OBJECT, demands)
    if schema is None:
        request = "Answer with one JSON object and nothing else."
        nearest = Format(ANY_OBJECT, "answer") if is_taken and "json_schema" in resolver.honours else None
    else:
        purpose = f" ({wanted.description})" if wanted.description else ""
        text = json.encode(schema).decode()
        request = f"Answer with JSON and nothing else. It must fit this JSON Schema{purpose}:\n{text}"
        nearest = Format() if "json_object" in resolver.honours and schema.get("type") == "object" else None
    if schema and not is_taken and demands == "openai" and row.name in resolver.honours:
        nearest = replace(wanted, strict=False)
    promised = wanted.strict is not False or not resolver.upstream
    if promised and resolver.abilities.enforces:
        validate = validator(ANY_OBJECT if schema is None else schema, param)
        resolver.constraints.format = FormatRules(param, validate, request, prefill)
    else:
        refuse_outside_references(schema, param)
        if resolver.abilities.enforces:
            resolver.constraints.format = FormatRules(param, validator({}, param), request, prefill, False)
    if not resolver.rule_checked(row, row.name in resolver.honours and (is_taken or schema is None)):
        resolver.instruct(request)
        # A server that constrains its output to JSON leaves the model no way to call a tool.
        resolver.withhold("format", None if turn.tools else nearest)
