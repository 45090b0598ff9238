"""A request to one of the rarer routes as a task."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.turn import FormField, RouteTask, Upload
from gateway.models import model_server as wire
from gateway.models.decode import InvalidRequest, convert
from gateway.models.errors import explain
from gateway.protocols.wire import without_nulls


class RouteKind(Struct, frozen=True):
    protocol: str
    id_prefix: str
    body_type: type[Struct]
    prompt_fields: tuple[str, ...]  # those that hold what a model reads
    takes_forms: bool = False
    # Servers differ on whether it is below /v1, so an upstream is asked where the client asked.
    may_be_at_root: bool = False
    model_field: str = "model"


_RERANK = RouteKind("rerank", "rank", wire.Rerank, ("query", "documents", "texts"), may_be_at_root=True)
_TRANSCRIPTION = RouteKind("transcription", "audio", wire.Transcription, ("prompt",), takes_forms=True)
_FREE_TEXT = ("model", "prompt", "user")
_TOKENIZED = ("prompt", "messages", "content", "inputs")

KINDS = {
    "/rerank": _RERANK,
    "/v2/rerank": _RERANK,
    "/ranking": RouteKind("ranking", "rank", wire.Ranking, ("query", "passages")),
    "/moderations": RouteKind("moderation", "modr", wire.Moderation, ("input",)),
    "/audio/speech": RouteKind("speech", "audio", wire.Speech, ("input",)),
    "/audio/transcriptions": _TRANSCRIPTION,
    "/audio/translations": _TRANSCRIPTION,
    "/images/edits": RouteKind("image_edit", "img", wire.ImageEdit, ("prompt",), takes_forms=True),
    "/tokenize": RouteKind("tokenize", "tok", wire.Tokenize, _TOKENIZED, may_be_at_root=True),
    "/detokenize": RouteKind("detokenize", "tok", wire.Detokenize, (), may_be_at_root=True),
    "/videos": RouteKind("video", "video", wire.CreateVideo, ("prompt",), takes_forms=True),
    "/infer": RouteKind("image_retrieval", "infer", wire.ImageRetrieval, ()),
    "/rag/api/prompt": RouteKind(
        "rag", "rag", wire.RagPrompt, ("query",), may_be_at_root=True, model_field="inference_model"
    ),
}


def to_task(kind: RouteKind, path: str, body: dict[str, Any] | list[FormField]) -> RouteTask:
    """`body` is a JSON object, or a form's fields."""
    form = body if isinstance(body, list) else None
    values = without_nulls(body) if isinstance(body, dict) else _form_values(body)
    own = {name: values.pop(name) for name in kind.body_type.__struct_fields__ if name in values}
    try:
        checked = msgspec.convert(own, kind.body_type, strict=form is None)  # a form has only text
    except msgspec.ValidationError as error:
        refusal = explain(error, under="")
        raise GatewayError(refusal.message, param=refusal.param) from None
    fields = {name: getattr(checked, name) for name in own}
    if values.get("stream") is False:  # it asks for nothing
        del values["stream"]
    return RouteTask(
        protocol=kind.protocol,
        model=fields.pop(kind.model_field, ""),
        stream=bool(fields.get("stream")) or fields.get("stream_format") == "sse",
        extra=values,
        path=path,
        fields=fields,
        form=form,
        inputs=[_text_in(each) for name in kind.prompt_fields for each in as_list(fields.get(name))],
    )


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _form_values(form: list[FormField]) -> dict[str, Any]:
    """By name, without brackets. A name that is repeated or has brackets gives a list."""
    values: dict[str, list[Any]] = {}
    for field in form:
        values.setdefault(field.key, []).append(_as_servers_read(field))
    single = {field.key for field in form if field.name == field.key and len(values[field.key]) == 1}
    return {key: each[0] if key in single else each for key, each in values.items()}


def _as_servers_read(field: FormField) -> Any:
    """The guards must see the keys that a server finds in `mask[file_id]`, or in a field that holds JSON."""
    value: Any = field.value
    if not isinstance(value, Upload) and field.key not in _FREE_TEXT and value.lstrip()[:1] in ("{", "["):
        try:
            value = json.loads(value)  # which, like a server's own parser, also takes NaN
            convert(value, Any)  # for its limit on depth
        except (InvalidRequest, RecursionError):
            raise GatewayError(f"'{field.name}' is nested too deeply.", param=field.name) from None
        except ValueError:
            pass  # it is text
    for key in reversed(field.name.replace("]", "").split("[")[1:]):
        value = {key: value} if key else value
    return value


def _text_in(value: Any) -> str:
    """Of a passage, a message or a content part."""
    if isinstance(value, dict):
        return _text_in(value.get("text", value.get("content")))
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text_in, value)))
    return value if isinstance(value, str) else ""
