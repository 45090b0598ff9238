"""Verdicts on the fields and types that the client's protocol does not have."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.items import OpaquePart
from gateway.core.paths import without_indexes
from gateway.core.turn import Turn
from gateway.fields import guards
from gateway.fields.carried import CACHE_MARKER, Holder, holders_in, put_in_place
from gateway.fields.resolver import FieldResolver, ResolvedRequest, invalid
from gateway.fields.table import known_names, wire_names

MAX_UNKNOWN_FIELDS = 100_000
MAX_UNKNOWN_NAMES = 256  # for an upstream, since each is compared with the known ones

# Any other name has no safe place in a header, and could pass for a path.
_ORDINARY = re.compile(r"[\w$@:.-]{1,256}", re.ASCII)

# Settings that clients also send in protocols which lack them.
_BORROWED: dict[str, type] = {
    "top_k": int,
    "seed": int,
    "presence_penalty": float,
    "frequency_penalty": float,
    "reasoning_effort": str,
}

_FORMATS = ("response_format.", "text.format.", "output_config.format.")
# The objects whose unknown fields can go only if the turn's own setting does.
_SETTINGS = dict.fromkeys(_FORMATS, "format") | {"tool_choice.": "tool_choice", "thinking.": "thinking"}
# The older spellings, which an upstream is sent in the newer ones.
_RESPELLED = re.compile(r"(functions|(messages\.)?function_call|output_format)\.")

_ELSE_IGNORE = "or in 'ignore_fields' to have it ignored"


def judge_extra(resolver: FieldResolver[Any]) -> None:
    work = resolver.work
    if len(work.extra) > MAX_UNKNOWN_FIELDS:
        raise _too_many(MAX_UNKNOWN_FIELDS, "unknown fields")
    if resolver.upstream and len(set(map(without_indexes, work.extra))) > MAX_UNKNOWN_NAMES:
        raise _too_many(MAX_UNKNOWN_NAMES, "unknown fields of different names")
    has_lists = resolver.upstream and isinstance(work, Turn) and any("[" in path for path in work.extra)
    holders = holders_in(work) if has_lists else {}
    kept = {}
    for path, value in work.extra.items():
        if value is None:
            continue
        if has_lists and "[" in path:
            is_sent = _in_list(resolver, path, value, holders.get(path))
        elif path in _BORROWED and isinstance(work, Turn) and _borrow(resolver, path, value):
            is_sent = resolver.agent
        else:
            is_sent = judge_unknown(resolver, path, value)
        if is_sent:
            kept[path] = value
    if len(kept) < len(work.extra):
        resolver.changes["extra"] = kept
    if resolver.upstream and any(path.startswith(_FORMATS) for path in kept):
        # A client that adds to the format knows its server. llama.cpp reads `json_object` only with a schema.
        resolver.honours |= {"json_object", "json_schema"}


def judge_unknown(
    resolver: FieldResolver[Any], path: str, value: Any, crosses_protocols: bool = True
) -> bool:
    """Returns whether the backend is given the field. For an upstream, it is one outside any list."""
    name, abilities = without_indexes(path), resolver.abilities
    if not resolver.upstream:
        # Honouring Chat's `n` is no reason to take an `n` that came with Messages, unchecked.
        if name in resolver.honours and (resolver.agent or (name == path and name not in known_names())):
            return _sent(resolver, name, "honoured")
        if abilities.kind == "simulator" or _is_ignored(resolver, path):
            return _ignored(resolver, name)
        raise _refusal(resolver, path, f"Remove it, or list it in the agent's 'honours', {_ELSE_IGNORE}.")

    can_be_listed = bool(_ORDINARY.fullmatch(path)) and (crosses_protocols or resolver.understands)
    is_listed = name in abilities.extra_fields or (name in resolver.honours and name not in known_names())
    if can_be_listed and is_listed:
        key = None if resolver.may_name_resources else guards.guarded_setting(name, value, abilities.guarded)
        if key is None:
            return _sent(resolver, name, "honoured")
    if _is_ignored(resolver, path):
        return _ignored(resolver, name)
    if path == CACHE_MARKER and abilities.protocol == "messages" and CACHE_MARKER in resolver.honours:
        return _sent(resolver, name, "honoured")
    if not can_be_listed:
        raise _refusal(resolver, path, "Remove it, or have the operator list it in 'ignore_fields'.")
    way_out = (
        f"Remove it, or have the operator list '{name}' in the profile's 'extra_fields', {_ELSE_IGNORE}."
    )
    if not (is_listed or (abilities.forwards and resolver.understands)):
        raise _refusal(resolver, path, way_out)
    if not resolver.may_name_resources and (key := guards.guarded_key(name, value, abilities.guarded)):
        raise reaches_past_tenant(resolver, path, key)
    if name not in known_names() and name.casefold() not in abilities.guarded:
        known = wire_names(resolver.work.protocol) | abilities.extra_fields | _BORROWED.keys()
        if meant := guards.meant(name, known):
            raise _refusal(resolver, path, f"Did you mean '{meant}'? {way_out}")
    return _sent(resolver, name, "forwarded")


def judge_unknown_types(resolver: FieldResolver[Turn]) -> None:
    """What passes here is a vendor's own part, item or tool, and is then judged as one."""
    work = resolver.work
    holders = holders_in(work)
    for path, refusal in work.unknown_types.items():
        holder = holders.get(path)
        fields = holder.carrier.native_to(work.protocol) if holder else {}
        name = f"{without_indexes(path).removesuffix('.type')}.{fields.get('type')}"
        if holder and isinstance(holder.carrier, OpaquePart) and resolver.declares(str(fields.get("type"))):
            _sent(resolver, name, "honoured")
        elif holder and resolver.native and resolver.abilities.forwards and _ORDINARY.fullmatch(name):
            if not resolver.may_name_resources and (key := guards.guarded_key_in_list(fields)):
                raise reaches_past_tenant(resolver, path.removesuffix(".type"), key)
            _sent(resolver, name, "forwarded")
        elif not (holder and resolver.upstream and _is_past_content(resolver, holder)):
            raise GatewayError(refusal, param=path)


def _is_past_content(resolver: FieldResolver[Turn], holder: Holder) -> bool:
    """Another server may have taken it. To refuse it now would end the conversation on this one."""
    is_past = holder.is_replayed or (holder.is_earlier and not resolver.native)
    return is_past and isinstance(holder.carrier, OpaquePart)


def with_fields_in_place(
    resolved: ResolvedRequest[Turn], asked: Turn, protocol: str
) -> ResolvedRequest[Turn]:
    """Once all else is decided. An unknown field is ignored if the upstream is not sent what holds it."""
    turn = resolved.work
    in_lists = {path: value for path, value in turn.extra.items() if "[" in path}
    placed: set[str] = set()
    if any("[" in path for path in asked.extra):
        turn, placed = put_in_place(turn, in_lists, protocol)
    lost = in_lists.keys() - placed
    for prefix, setting in _SETTINGS.items():
        sent = getattr(turn, setting)
        if asked.protocol == protocol and (sent is None or sent != getattr(asked, setting)):
            lost |= {path for path in turn.extra if path.startswith(prefix)}
    resolved.verdicts |= dict.fromkeys(map(without_indexes, lost), "ignored")
    extra = {path: value for path, value in turn.extra.items() if path not in in_lists and path not in lost}
    return replace(resolved, work=replace(turn, extra=extra))


def _in_list(resolver: FieldResolver[Turn], path: str, value: Any, holder: Holder | None) -> bool:
    name, abilities = without_indexes(path), resolver.abilities
    key = name.rpartition(".")[2]
    if _is_ignored(resolver, path):
        return _ignored(resolver, name)
    is_ordinary = bool(_ORDINARY.fullmatch(name))
    is_listed = name in abilities.extra_fields
    may_go = is_ordinary and resolver.native and (abilities.forwards or is_listed)
    guarded = None if resolver.may_name_resources or is_listed else guards.guarded_key_in_list({key: value})
    if key == CACHE_MARKER and not resolver.native and abilities.protocol == "messages":
        is_on_block = path.endswith(f"].{CACHE_MARKER}") and CACHE_MARKER in resolver.honours
        return _sent(resolver, name, "honoured") if is_on_block else _ignored(resolver, name)
    if (holder and holder.is_replayed) or (key == CACHE_MARKER and abilities.forwards):
        # These ask nothing of the answer, and to refuse one would end its conversation on this server.
        taken = abilities.limits.message_fields
        if not may_go or guarded or not (is_listed or taken is None or key in taken):
            return _ignored(resolver, name)
    elif not may_go:
        way_out = "in 'ignore_fields'"
        if is_ordinary and resolver.native:
            way_out = f"in the profile's 'extra_fields', {_ELSE_IGNORE}"
        raise _refusal(resolver, path, f"Remove it, or have the operator list '{name[:256]}' {way_out}.")
    elif guarded:
        raise reaches_past_tenant(resolver, path, guarded)
    elif not is_listed and (meant := guards.meant_in_list(key)):
        way_out = f"Remove it, or have the operator list '{name}' in the profile's 'extra_fields'."
        raise _refusal(resolver, path, f"Did you mean '{meant}'? {way_out}")
    return _sent(resolver, name, "honoured" if is_listed else "forwarded")


def _borrow(resolver: FieldResolver[Turn], name: str, value: Any) -> bool:
    """Makes it the turn's own setting, if the backend honours that."""
    raw = resolver.work.prompt is not None and "prompt" in resolver.honours  # it meets no chat template
    if name not in resolver.honours or (raw and name == "reasoning_effort"):
        return False
    try:
        resolver.changes[name] = msgspec.convert(value, _BORROWED[name])
    except msgspec.ValidationError as error:
        raise invalid(name, f"{error}.") from None
    return _sent(resolver, name, "honoured")


def _is_ignored(resolver: FieldResolver[Any], path: str) -> bool:
    name = without_indexes(path)
    return any(spelling in resolver.ignore for spelling in (path, name, name.rpartition(".")[2]))


def _sent(resolver: FieldResolver[Any], name: str, verdict: str) -> bool:
    if resolver.upstream and _RESPELLED.match(name):
        return _ignored(resolver, name)
    resolver.verdicts.setdefault(name[:256], verdict)
    return True


def _ignored(resolver: FieldResolver[Any], name: str) -> bool:
    resolver.verdicts[name[:256]] = "ignored"
    return False


def _too_many(limit: int, what: str) -> GatewayError:
    return GatewayError(f"The request has over {limit:,} {what}.", code="unknown_parameter")


def reaches_past_tenant(resolver: FieldResolver[Any], path: str, key: str) -> GatewayError:
    way_out = (
        f"'{key[:64]}' can reach past this request, on a server that tenants share. "
        "Remove it, or have the operator set 'named_resources' on the model."
    )
    return _refusal(resolver, path, way_out)


def _refusal(resolver: FieldResolver[Any], path: str, way_out: str) -> GatewayError:
    path = path[:256]
    # Each vendor's own words: Claude Code drops the field and tries again on Anthropic's.
    words = f"Unknown parameter: '{path}'"
    if resolver.work.protocol == "messages":
        words = f"{path}: Extra inputs are not permitted"
    return GatewayError(f"{words}. {way_out}", code="unknown_parameter", param=path)
