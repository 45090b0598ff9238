"""All that follows from one server's profile: what it can do, and a turn as the request that it takes."""

from functools import cache
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from gateway.backends.upstream.options import Target
from gateway.backends.upstream.profiles import Profile
from gateway.core.backend import Abilities
from gateway.core.events import Event
from gateway.core.turn import Turn
from gateway.fields.table import NAME_THE_STOP, known_names
from gateway.protocols.client import Counting, Reader, Request, Translation


def abilities_of(profile: Profile, target: Target, model: str | None = None) -> Abilities:
    """`model` is the server's name for the model, where the target does not give it."""
    profile = profile.for_model(target.model or model or "")
    return Abilities(
        "upstream",
        profile.honours | (profile.extra_fields - known_names()),
        profile.protocol,
        target.named_resources,
        profile.extra_fields,
        target.unknown_fields == "forward",
        profile.guarded,
        target.enforce,
        profile.limits,
    )


def translated(turn: Turn, profile: Profile) -> tuple[Request, Reader[Event]]:
    """The request for one choice of a turn that has had its verdicts, and the reader of its answer."""
    sent, profile, translation = _prepared(turn, profile)
    return translation.request(sent, profile), translation.reader(sent, profile)


def translated_choices(turn: Turn, profile: Profile) -> tuple[Request, Reader[tuple[int, Event]]]:
    """The same for all `turn.n` choices at once, on a server that honours `n`."""
    from gateway.protocols.several_choices import SeveralChoicesReader

    sent, profile, translation = _prepared(turn, profile)
    readers = [translation.reader(sent, profile) for _ in range(turn.n)]
    return translation.request(sent, profile), SeveralChoicesReader(readers)


def count_request(turn: Turn, profile: Profile) -> Request:
    """For a profile that has a counting endpoint."""
    translation: Counting = translation_of(profile.counts_with)
    return translation.count_request(turn, profile.for_model(turn.model))


def _prepared(turn: Turn, profile: Profile) -> tuple[Turn, Profile, Translation]:
    profile = profile.for_model(turn.model)
    protocol = profile.protocol if turn.prompt is None else "completions"
    return _adapted(turn, profile), profile, translation_of(protocol)


@cache
def translation_of(protocol: str) -> Any:
    return import_module(f"gateway.protocols.{protocol}.client")


def _adapted(turn: Turn, profile: Profile) -> Turn:
    """A plain request stays plain, which is cheapest, unless its answer must be read as it comes."""
    if turn.stop and turn.protocol in NAME_THE_STOP and not profile.names_stop:
        # The client must be told which sequence it was. The gateway's own check can say.
        turn = replace(turn, stop=[], prefers_stream=True)
    stream = turn.stream or turn.prefers_stream or turn.prefill  # llama.cpp repeats a prefill in a plain one
    if turn.logprobs is not None and turn.tools and not profile.streams_tool_logprobs:
        stream = False
    return turn if stream == turn.stream else replace(turn, stream=stream)
