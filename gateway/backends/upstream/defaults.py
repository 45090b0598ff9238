"""An operator's values for the request fields that a client leaves out."""

from difflib import get_close_matches
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from gateway.config.settings import SettingsError
from gateway.config.tables import converted
from gateway.core.backend import Abilities
from gateway.core.turn import Turn, Work
from gateway.fields.table import TURN_ROWS


class _Settings(Struct):
    """The fields of `Turn` that can have a default. They are translated for each server."""

    max_output_tokens: Annotated[int, Meta(gt=0)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    reasoning_effort: str | None = None
    stop: str | list[str] | None = None


_SPELLINGS = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "stop_sequences": "stop",
}
_SETTINGS = (*_Settings.__struct_fields__, *_SPELLINGS)
# The gateway must know of these to read and check the answer, so they cannot be added behind its back.
_CLIENTS_OWN = {
    *TURN_ROWS,
    *("model", "messages", "input", "system", "instructions", "stream"),
    *("tools", "tool_choice", "response_format", "top_logprobs"),
}


def read_defaults(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings among them, and the server's own fields, which are sent as they are written."""
    own = {name: value for name, value in table.items() if name not in _SETTINGS}
    for name in own:
        if name in _CLIENTS_OWN:
            raise SettingsError(f"'{name}' cannot have a default; clients must send it")
        if nearest := get_close_matches(name.lower(), _SETTINGS, n=1, cutoff=0.85):
            raise SettingsError(f"there is no field '{name}'; did you mean '{nearest[0]}'?")
    given = {_SPELLINGS.get(name, name): value for name, value in table.items() if name in _SETTINGS}
    settings = converted(given, _Settings, "field")
    if isinstance(settings.stop, str):
        settings.stop = [settings.stop]
    return {name: value for name, value in asdict(settings).items() if value is not None}, own


def usable_defaults(settings: dict[str, Any], abilities: Abilities) -> dict[str, Any]:
    """A default must never make a server refuse a request. The gateway can enforce `stop` for any."""
    return {name: value for name, value in settings.items() if name in abilities.honours or name == "stop"}


def with_defaults(work: Work, settings: dict[str, Any]) -> Work:
    if not isinstance(work, Turn):
        return work
    missing = {name: value for name, value in settings.items() if getattr(work, name) in (None, [])}
    if work.thinking is not None:  # the client has said in other words how much the model is to think
        missing.pop("reasoning_effort", None)
    return replace(work, **missing)
