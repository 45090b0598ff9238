"""Verdicts on what a conversation holds: media, a vendor's own items, and markers."""

import re

from msgspec.structs import replace

from gateway.core.history import last_turn_start
from gateway.core.items import (
    Audio,
    Carrier,
    Compaction,
    File,
    Image,
    Item,
    Message,
    Opaque,
    OpaquePart,
    Part,
    Picture,
    Text,
    Tool,
    ToolOffer,
    ToolResult,
)
from gateway.core.turn import Turn
from gateway.fields.guards import RESOURCES
from gateway.fields.resolver import FieldResolver, invalid
from gateway.fields.schemas import objects_in
from gateway.fields.table import ECHOES, OPENAI
from gateway.fields.table import TURN_ROWS as ROWS

_MEDIA = {Image: "images", File: "files", Audio: "audio"}
_TEXT_URL = re.compile(
    r"data:(text/|application/(json|jsonl|x-ndjson|xml|(x-)?yaml|toml)[;,])", re.IGNORECASE
)
_NOUNS = {Image: "an image", File: "a file", Audio: "a recording"}


def judge_content(resolver: FieldResolver[Turn]) -> list[Tool]:
    """One pass over the input. Returns the tools that arrive in it."""
    items = resolver.work.input
    offers: list[Tool] = []
    changed: dict[int, Item | None] = {}
    turn_start = last_turn_start(items)
    for index, item in enumerate(items):
        if type(item) is Message or type(item) is ToolResult:
            for part in item.content:
                if type(part) is not Text or part.native or part.citations:
                    given = (_part(resolver, old, item, index < turn_start) for old in item.content)
                    parts = [new for new in given if new is not None]
                    if parts != item.content:
                        changed[index] = replace(item, content=parts)
                    break
            if type(item) is ToolResult:
                offers += item.tools
        elif type(item) is ToolOffer:
            offers += item.tools
        elif isinstance(item, (Opaque, Compaction, Picture)):
            if not (resolver.agent or _takes(resolver, item)):
                changed[index] = None
            continue
        if item.native:
            judge_markers(resolver, item)
    if changed:
        kept = (changed.get(index, item) for index, item in enumerate(items))
        resolver.changes["input"] = [item for item in kept if item is not None]
    return offers


def judge_markers(resolver: FieldResolver[Turn], carrier: Carrier) -> None:
    """The fields that ride along in the client's protocol."""
    for name, value in carrier.native_to(resolver.work.protocol).items():
        if name in ECHOES or not value or (name == "citations" and isinstance(value, list)):
            continue
        honoured = resolver.native or (name in resolver.honours and not resolver.upstream)
        taken = resolver.abilities.limits.message_fields
        if name == "name" and taken is not None and name not in taken:
            # A user's or system's name is then written into its text, and any other is lost.
            honoured = honoured and getattr(carrier, "role", "tool") not in ("assistant", "tool")
        resolver.verdicts.setdefault(name, "honoured" if honoured else "ignored")


def vendor_type(carrier: Carrier) -> str:
    """The `type` of something that only one protocol knows."""
    fields = next(iter((carrier.native or {}).values()), {})
    return str(fields.get("type", "unknown"))[:64]


def is_native(resolver: FieldResolver[Turn], carrier: Carrier) -> bool:
    return resolver.abilities.protocol in (carrier.native or ())


def named_resource(resolver: FieldResolver[Turn], carrier: Carrier) -> str | None:
    """The key under which it names an upstream's resource, unless clients may."""
    if resolver.may_name_resources:
        return None
    for fields in objects_in(carrier.native):
        # Anthropic's tool results list the files that they made. Only a source makes it read one.
        if (
            isinstance(carrier, Opaque)
            and resolver.abilities.protocol == "messages"
            and fields.get("type") != "file"
        ):
            continue
        for key in sorted(RESOURCES.intersection(fields)):
            if fields[key] and not isinstance(fields[key], dict):
                return key
    return None


def _ignore(resolver: FieldResolver[Turn], kind: str) -> None:
    resolver.verdicts[f"{resolver.input_field}.{kind}"] = "ignored"


def _takes(resolver: FieldResolver[Turn], item: Opaque | Compaction | Picture) -> bool:
    """Whether a model is given this item."""
    if isinstance(item, Picture):
        if "images" in resolver.honours:
            return True
        _ignore(resolver, "image_generation_call")
    elif isinstance(item, Compaction):
        if is_native(resolver, item) or (not item.native and resolver.abilities.protocol == "responses"):
            return True
        if resolver.abilities.kind != "simulator":
            way_out = "Its compaction item was made by another server. Send the turns that it stands for."
            raise resolver.unsupported(resolver.input_field, way_out)
        _ignore(resolver, "compaction")
    else:
        if is_native(resolver, item) and not named_resource(resolver, item):
            return True
        _ignore(resolver, vendor_type(item))
    return False


def _part(resolver: FieldResolver[Turn], part: Part, item: Item, is_earlier: bool) -> Part | None:
    """The part as the backend is given it, if at all."""
    if isinstance(part, OpaquePart):
        is_taken = resolver.agent or resolver.declares(vendor_type(part))
        return part if is_taken else _vendor_part(resolver, part, item, is_earlier)
    if part.native:
        judge_markers(resolver, part)
    if type(part) is Text and part.citations and not resolver.agent:
        return _with_files_named(part)
    if resolver.agent or not isinstance(part, (Image, File, Audio)):
        return part
    if not isinstance(part, Audio) and part.file_id:
        if "file_ids" in resolver.honours and resolver.may_name_resources and _has_form(resolver, part):
            return part
        return _lacking(resolver, "file_ids", part, is_earlier)
    kind = _MEDIA[type(part)]
    if kind in resolver.honours and _has_form(resolver, part):
        if isinstance(part, Image) and part.detail not in (None, "auto"):
            resolver.verdicts["detail"] = "honoured" if resolver.abilities.protocol in OPENAI else "ignored"
        return part
    if isinstance(part, File) and _TEXT_URL.match(part.url or ""):
        return _inlined(resolver, part)
    return _lacking(resolver, kind, part, is_earlier)


def _with_files_named(part: Text) -> Text:
    """An upstream does not know the id of a file that an agent has made, and may refuse an empty text."""
    if not (names := [citation.title for citation in part.citations or () if citation.file_id]):
        return part
    notes = [f"[The file '{name}' was sent with this message.]" for name in names]
    sources = [citation for citation in part.citations or () if not citation.file_id]
    return replace(part, text="\n".join(filter(None, [part.text, *notes])), citations=sources or None)


def _has_form(resolver: FieldResolver[Turn], part: Image | File | Audio) -> bool:
    """Chat cannot give an image by its id, or a file by its address."""
    if resolver.abilities.protocol != "chat" or isinstance(part, Audio):
        return True
    return part.url is not None if isinstance(part, Image) else (part.url or "data:").startswith("data:")


def _lacking(
    resolver: FieldResolver[Turn], kind: str, part: Image | File | Audio, is_earlier: bool
) -> Part | None:
    """In an earlier turn it is named to the model. A refusal there would repeat with every later turn."""
    name = part.name if isinstance(part, File) else None
    what = f"the file '{name[:256]}'" if name else _NOUNS[type(part)]
    if kind in resolver.ignore or resolver.abilities.kind == "simulator":
        note = None
    elif is_earlier:
        note = _note(what)
    else:
        raise resolver.unsupported(resolver.input_field, f"It cannot read {what}. {ROWS[kind].note}")
    _ignore(resolver, kind)
    return note


def _note(what: str) -> Text:
    return Text(f"[This message had {what}, which this model cannot read.]")


def _inlined(resolver: FieldResolver[Turn], file: File) -> Text:
    try:
        text = file.read().decode("utf-8-sig")
    except ValueError:
        raise invalid(resolver.input_field, "a text file must be UTF-8, in valid base64.") from None
    return Text(f"{file.name}:\n{text}" if file.name else text)


def _vendor_part(
    resolver: FieldResolver[Turn], part: OpaquePart, item: Item, is_earlier: bool
) -> Part | None:
    kind = vendor_type(part)
    replayed = isinstance(item, Message) and item.role == "assistant"
    if is_native(resolver, part):
        if key := named_resource(resolver, part):
            raise resolver.unsupported(resolver.input_field, f"Send the content inline instead of '{key}'.")
        return part
    _ignore(resolver, kind)
    if part.text is None and not replayed and resolver.upstream:
        if is_earlier:
            return _note(f"a '{kind}' block")
        raise resolver.unsupported(resolver.input_field, f"Send the '{kind}' block's content as text.")
    return None if part.text is None else Text(part.text)
