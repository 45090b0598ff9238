"""What each kind of model server honours, and how it spells things. Data, which users can override."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from gateway.config.settings import SettingsError, refuse_unknown
from gateway.config.tables import converted, read_toml, within
from gateway.fields.table import known_names
from gateway.protocols.client import Dialect

UpstreamProtocol = Literal["chat", "responses", "messages"]


class Profile(Dialect, frozen=True, kw_only=True):
    protocol: UpstreamProtocol = "chat"
    honours: frozenset[str] = frozenset()  # names from the verdict table
    extra_fields: frozenset[str] = frozenset()  # fields that no protocol has, which are forwarded
    # The protocol whose counting endpoint a Chat server also has.
    counts_with: Literal["messages", "responses", "estimate"] = "estimate"
    names_stop: bool = False  # it says which stop sequence ended the answer
    streams_tool_logprobs: bool = True
    trims: bool = False  # it may shorten a prompt that is too long, and answer 200
    key_header: str | None = None  # by default `authorization`, or `x-api-key` for Messages


class Changes(msgspec.Struct):
    """The keys of a user's profile that do not simply replace the base's."""

    base: str = "generic"
    honours: frozenset[str] = frozenset()
    lacks: frozenset[str] = frozenset()
    extra_fields: frozenset[str] = frozenset()


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# What every known server does, refuses aloud, or is caught leaving undone by the gateway's own checks.
_COMMON = _names("""max_output_tokens temperature top_p presence_penalty frequency_penalty seed stop logprobs
    json_schema tool_choice.required images prompt dimensions n size""")
_ENGINE = _COMMON | _names("top_k logit_bias prefill prompt_tokens reasoning_effort thinking")
_ENGINE_FIELDS = _names("min_p ignore_eos chat_template_kwargs")
_SWITCHES: dict[str, Any] = {
    "thinking_body": {"chat_template_kwargs": {"enable_thinking": True}},
    "no_thinking_body": {"chat_template_kwargs": {"enable_thinking": False}},
}

PROFILES = {
    "generic": Profile(honours=_COMMON, trims=True),
    "vllm": Profile(
        honours=_ENGINE | _names("json_object tool_choice.none tool_choice.named echo audio"),
        extra_fields=_ENGINE_FIELDS
        | _names("""min_tokens repetition_penalty stop_token_ids skip_special_tokens bad_words
            structured_outputs priority cache_salt mm_processor_kwargs"""),
        reasoning_fields=("reasoning", "reasoning_content"),
        continues_last=False,
        prefill_body={"continue_final_message": True, "add_generation_prompt": False},
        counts_with="messages",
        names_stop=True,
        **_SWITCHES,
    ),
    "sglang": Profile(
        honours=_ENGINE - {"seed"} | _names("json_object tool_choice.none tool_choice.named echo audio"),
        extra_fields=_ENGINE_FIELDS
        | _names("min_tokens repetition_penalty stop_token_ids skip_special_tokens regex ebnf priority"),
        reasoning_fields=("reasoning_content",),
        continues_last=False,
        prefill_body={"continue_final_message": True},
        counts_with="messages",
        names_stop=True,
        **_SWITCHES,
    ),
    "llama.cpp": Profile(
        honours=_ENGINE - _names("reasoning_effort dimensions n size") | {"audio"},
        extra_fields=_ENGINE_FIELDS
        | _names("""repeat_penalty repeat_last_n typical_p cache_prompt mirostat mirostat_tau mirostat_eta
            dry_multiplier dry_base xtc_probability xtc_threshold samplers"""),
        reasoning_fields=("reasoning_content",),
        counts_with="messages",
        streams_tool_logprobs=False,
        **_SWITCHES,
    ),
    "ollama": Profile(
        # Not `reasoning_effort`: it refuses that for a model which cannot think, and coding agents send it.
        honours=_COMMON - {"tool_choice.required"} | _names("json_object suffix"),
        reasoning_fields=("reasoning",),
        efforts={"minimal": "low", "xhigh": "max"},
        trims=True,
    ),
    "openai": Profile(
        # Not `stop`: it takes at most four sequences, and none on its reasoning models.
        honours=_COMMON - {"stop"}
        | _names("""json_object tool_choice.none tool_choice.named tool_choice.allowed parallel_tool_calls
            strict grammar logit_bias reasoning_effort files audio file_ids prompt_tokens echo suffix best_of
            service_tier prediction prompt_cache_key prompt_cache_retention prompt_cache_options user
            safety_identifier verbosity text.verbosity reasoning.summary reasoning.generate_summary
            reasoning.context reasoning.mode truncation context_management max_tool_calls moderation
            web_search_options quality style background output_format output_compression partial_images"""),
        cap_field="max_completion_tokens",
        reasoning_fields=(),
        developer_role=True,
        late_system=True,
        continues_last=False,
        custom_tools=True,
    ),
    "anthropic": Profile(
        protocol="messages",
        honours=_COMMON
        | _names("""tool_choice.none tool_choice.named parallel_tool_calls strict files file_ids service_tier
            speed inference_geo context_management output_config.task_budget container mcp_servers
            user_profile_id"""),
        reasoning_fields=(),
        efforts={"none": "low", "minimal": "low"},
    ),
}

# Each vendor's own server, and the variable whose key is sent there by default, and nowhere else.
HOMES = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
}

# What comes with speaking a protocol, and what that protocol has no field for.
_IMPLIED = {
    "chat": _names(""),
    "responses": _names("reasoning_effort reasoning.summary include prompt_cache_key"),
    "messages": _names("""top_k prefill thinking thinking_budget hide_reasoning reasoning_effort cache_control
        metadata anthropic-beta"""),
}
_UNSPOKEN = {
    "chat": _names("thinking_budget hide_reasoning"),
    "responses": _names("""stop seed top_k logit_bias presence_penalty frequency_penalty prefill audio
        thinking thinking_budget hide_reasoning"""),
    "messages": _names("""seed logit_bias presence_penalty frequency_penalty logprobs audio json_object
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
    own = Changes.__struct_fields__
    refuse_unknown(table, {*own, *Profile.__struct_fields__}, "profile key")
    changes = converted({key: table[key] for key in own if key in table}, Changes, "profile key")
    refuse_unknown([changes.base.lower()], PROFILES, "profile")
    base = PROFILES[changes.base.lower()]
    replaced = {key: value for key, value in table.items() if key not in own}
    profile = converted(msgspec.structs.asdict(base) | replaced, Profile, "profile key")
    with within("honours (a field that no protocol has goes in extra_fields)"):
        refuse_unknown(changes.honours, known_names(), "field")
    with within("lacks"):
        refuse_unknown(changes.lacks, known_names() | base.extra_fields, "field")
    if misplaced := changes.extra_fields & known_names():
        raise SettingsError(f"extra_fields: '{min(misplaced)}' is a protocol's own field; list it in honours")

    protocol = protocol or profile.protocol
    honours = (base.honours | _IMPLIED[protocol] | changes.honours) - _UNSPOKEN[protocol] - changes.lacks
    profile = msgspec.structs.replace(
        profile,
        protocol=protocol,
        honours=honours,
        extra_fields=(base.extra_fields | changes.extra_fields) - changes.lacks,
    )
    if protocol == "chat":
        return profile
    # The built-in switches are spelled for Chat.
    switches: dict[str, Any] = {key: {} for key in ("prefill_body", *_SWITCHES) if key not in table}
    return msgspec.structs.replace(profile, counts_with=protocol, names_stop=True, **switches)
