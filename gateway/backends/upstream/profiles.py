"""What a kind of model server honours, and how it spells things. Users can change the built-in profiles."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from gateway.backends.upstream.vendors import HOMES, TABLES
from gateway.config.settings import SettingsError, refuse_unknown
from gateway.config.tables import converted, read_toml, within
from gateway.core.backend import Limits
from gateway.fields.guards import GUARDED
from gateway.fields.table import known_names, name_set, wire_names
from gateway.protocols.client import Dialect

__all__ = ["HOMES", "PROFILES", "Profile", "ProfileSource", "UpstreamProtocol", "is_file", "load_profile"]

UpstreamProtocol = Literal["chat", "responses", "messages"]


class Profile(Dialect, frozen=True, kw_only=True, dict=True):
    protocol: UpstreamProtocol = "chat"
    honours: frozenset[str] = frozenset()  # names from the verdict table
    extra_fields: frozenset[str] = frozenset()  # sent from any client whose protocol lacks them
    guarded: frozenset[str] = GUARDED  # unknown fields that need `named_resources`
    # The protocol whose counting endpoint a Chat server also has.
    counts_with: Literal["messages", "responses", "estimate"] = "estimate"
    names_stop: bool = False  # it says which stop sequence ended the answer
    streams_tool_logprobs: bool = True
    trims: bool = False  # it may shorten a prompt that is too long, and answer 200
    key_header: str | None = None  # by default `authorization`, or `x-api-key` for Messages
    base_path: str = "/v1"  # for a URL that has no path
    # Changes for the models whose name has a match of the pattern. All that match apply, in order.
    models: dict[str, dict[str, Any]] = {}

    @cached_property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.__struct_fields__})

    @cached_property
    def for_model(self) -> Callable[[str], "Profile"]:
        """This profile as it applies to the server's model of that name."""
        remembered = lru_cache(maxsize=256)(self._for_model)
        return lambda name: remembered(name[:256]) if self.models else self

    def _for_model(self, name: str) -> "Profile":
        profile = self
        for pattern, table in self.models.items():
            if re.search(pattern, name):
                profile = _with_model_changes(profile, table)
        return profile


class Changes(msgspec.Struct):
    """The keys of a user's profile that do not simply replace the base's."""

    base: str = "generic"
    honours: frozenset[str] = frozenset()
    lacks: frozenset[str] = frozenset()
    extra_fields: frozenset[str] = frozenset()
    guarded: frozenset[str] = frozenset()
    models: dict[str, dict[str, Any]] = {}


PROFILES = {name: replace(Profile(vendor=name), **table) for name, table in TABLES.items()}


# What comes with speaking a protocol, and what that protocol has no field for.
_IMPLIED = {
    "chat": name_set(""),
    "responses": name_set("reasoning_effort reasoning.summary include prompt_cache_key"),
    "messages": name_set("""top_k prefill thinking thinking_budget hide_reasoning reasoning_effort
        cache_control metadata anthropic-beta"""),
}
_UNSPOKEN = {
    "chat": name_set("thinking_budget hide_reasoning"),
    "responses": name_set("""n stop seed top_k logit_bias presence_penalty frequency_penalty prefill audio
        thinking thinking_budget hide_reasoning"""),
    "messages": name_set("""n seed logit_bias presence_penalty frequency_penalty logprobs audio json_object
        grammar tool_choice.allowed prompt prompt_tokens echo suffix"""),
}

ProfileSource = str | os.PathLike[str] | Mapping[str, Any]


def is_file(source: object) -> bool:
    """Whether a profile is given as a file's path."""
    if isinstance(source, str):
        return source.lower().endswith(".toml") or os.sep in source
    return isinstance(source, os.PathLike)


def load_profile(source: ProfileSource, protocol: UpstreamProtocol | None = None) -> Profile:
    """A profile by name, from a file or from a table of changes, as it applies to the protocol spoken."""
    if isinstance(source, Mapping):
        return _changed(source, protocol)
    if is_file(source):
        with within(source):
            return _changed(read_toml(Path(source)), protocol)
    if not isinstance(source, str):
        raise SettingsError("profile: give a profile's name, a file's path or a table of changes")
    return _changed({"base": source}, protocol)


def _changed(table: Mapping[str, Any], protocol: UpstreamProtocol | None) -> Profile:
    changes, replaced = _read(table)
    refuse_unknown([changes.base.lower()], PROFILES, "profile")
    base = PROFILES[changes.base.lower()]
    profile = converted(asdict(base) | replaced, Profile, "profile key")
    protocol = protocol or profile.protocol
    # What the user says of the server also holds for the models that the base has rules for.
    models = {pattern: _overruled(rule, changes, replaced) for pattern, rule in base.models.items()}
    profile = replace(profile, protocol=protocol, honours=base.honours | _IMPLIED[protocol], models=models)
    profile = _with_names(replace(profile, models=models | changes.models), changes)
    with within("call_id_pattern"):
        _check_pattern(profile.call_id_pattern or "")
    for pattern, rule in changes.models.items():
        with within(f"models: '{pattern}'"):
            _check_pattern(pattern)
            _with_model_changes(profile, rule)
    if protocol != "responses" and "least_cap" not in table:  # the built-in one is that of Responses
        profile = replace(profile, least_cap=0)
    if protocol == "chat":
        return profile
    # The built-in switches are spelled for Chat.
    defaults: dict[str, Any] = {
        "prefill_body": {},
        "thinking_body": {},
        "no_thinking_body": {},
        "renames": {},
    }
    unset = {key: value for key, value in defaults.items() if key not in table}
    return replace(profile, counts_with=protocol, names_stop=True, **unset)


def _read(table: Mapping[str, Any]) -> tuple[Changes, dict[str, Any]]:
    own = Changes.__struct_fields__
    refuse_unknown(table, {*own, *Profile.__struct_fields__}, "profile key")
    changes = converted({key: table[key] for key in own if key in table}, Changes, "profile key")
    return changes, {key: value for key, value in table.items() if key not in own}


def _with_names(profile: Profile, changes: Changes) -> Profile:
    with within("honours (a field that `gateway fields` does not list goes in extra_fields)"):
        refuse_unknown(changes.honours, known_names(), "field")
    with within("lacks"):
        refuse_unknown(changes.lacks, known_names() | profile.extra_fields, "field")
    # A server that takes a field of its own protocol from other clients also honours it from its own.
    own_fields = changes.extra_fields & known_names() & wire_names(profile.protocol)
    lacks = changes.lacks | {"images.n"} if "n" in changes.lacks else changes.lacks
    return replace(
        profile,
        honours=(profile.honours | changes.honours | own_fields) - _UNSPOKEN[profile.protocol] - lacks,
        extra_fields=(profile.extra_fields | changes.extra_fields) - lacks,
        guarded=profile.guarded | {name.casefold() for name in changes.guarded},
    )


def _with_model_changes(profile: Profile, table: Mapping[str, Any]) -> Profile:
    if misplaced := table.keys() & {"base", "protocol", "models", "key_header", "base_path"}:
        raise SettingsError(f"'{min(misplaced)}' holds for the whole server, not for one model")
    changes, replaced = _read(table)
    fields = asdict(profile)
    for key, value in replaced.items():
        adds = isinstance(value, dict) and isinstance(fields[key], dict)
        fields[key] = fields[key] | value if adds else value
    return _with_names(converted(fields, Profile, "profile key"), changes)


def _overruled(rule: dict[str, Any], changes: Changes, replaced: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in rule.items() if key not in replaced}
    honours, lacks = (frozenset(rule.get(key, ())) for key in ("honours", "lacks"))
    return kept | {"honours": honours - changes.lacks, "lacks": lacks - changes.honours}


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise SettingsError(f"it is not a regular expression: {error}") from None
