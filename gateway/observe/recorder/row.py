"""One line of a record file. The columns are those of AIPerf's mock server."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.turn import EmbeddingTask, RouteTask, Turn, Work

_LONGEST = 2**63 - 1
Length = Annotated[int, Meta(ge=-_LONGEST, le=_LONGEST)]

_ENDPOINTS = {"chat": "chat/completions", "images": "images/generations"}


class RequestRow(Struct, kw_only=True, gc=False):
    ts: float | None = None
    request_id: str | None = None
    endpoint: str
    model: str | None = None
    isl: Length | None  # None: the tokenizer failed on this prompt
    requested_osl: Length | None = None
    max_tokens: Length | None = None
    max_completion_tokens: Length | None = None
    min_tokens: Length | None = None
    ignore_eos: bool | None = None
    reasoning_effort: str | None = None
    stream: bool | None = None
    tokenization_mode: str | None = None


def row_of(id: str, work: Work) -> RequestRow:
    """All of a request's row that needs no tokenizer."""
    row = RequestRow(
        ts=time.time(),
        request_id=id.replace("resp_", "resp-", 1),
        endpoint=_endpoint(work),
        model=work.model,
        isl=None,
        stream=None if isinstance(work, EmbeddingTask) else work.stream,
    )
    if isinstance(work, Turn):
        spelled = work.spelled
        row.max_tokens = _length(spelled.get("max_tokens", spelled.get("max_new_tokens")))
        cap = _length(spelled.get("max_completion_tokens", spelled.get("max_output_tokens")))
        row.max_completion_tokens = cap
        row.requested_osl = row.max_tokens if cap is None else cap
        row.min_tokens = _length(work.extra.get("min_tokens"))
        row.ignore_eos = work.extra.get("ignore_eos") is True
        effort = work.reasoning_effort or work.extra.get("reasoning_effort")
        row.reasoning_effort = effort if isinstance(effort, str) else None
    return row


def _endpoint(work: Work) -> str:
    if isinstance(work, RouteTask):
        return work.path
    if work.protocol == "tgi":
        return "/generate_stream" if work.stream else "/generate"
    return "/v1/" + _ENDPOINTS.get(work.protocol, work.protocol)


def _length(value: object) -> int | None:
    """Extra fields can hold any JSON, and every row must stay readable."""
    return max(-_LONGEST, min(value, _LONGEST)) if type(value) is int else None
