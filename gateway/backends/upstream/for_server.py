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
from gateway.protocols.client import Reader, Request, Translation


def abilities_of(profile: Profile, target: Target) -> Abilities:
    return Abilities(
        "upstream", profile.honours | profile.extra_fields, profile.protocol, target.named_resources
    )


def translated(turn: Turn, profile: Profile) -> tuple[Request, Reader[Event]]:
    """The request for a turn that has had its verdicts, and the reader of its answer."""
    sent = _adapted(turn, profile)
    translation: Translation = translation_of(profile.protocol if turn.prompt is None else "completions")
    return translation.request(sent, profile), translation.reader(sent, profile)


@cache
def translation_of(protocol: str) -> Any:
    return import_module(f"gateway.protocols.{protocol}.client")


def _adapted(turn: Turn, profile: Profile) -> Turn:
    """A plain request stays plain, which is cheapest, unless its answer must be read as it comes."""
    if turn.stop and turn.protocol == "messages" and not profile.names_stop:
        # The client must be told which sequence it was. The gateway's own check can say.
        turn = replace(turn, stop=[], prefers_stream=True)
    stream = turn.stream or turn.prefers_stream or turn.prefill  # llama.cpp repeats a prefill in a plain one
    if turn.logprobs is not None and turn.tools and not profile.streams_tool_logprobs:
        stream = False
    return turn if stream == turn.stream else replace(turn, stream=stream)
