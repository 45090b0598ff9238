"""The file beside the records that holds how often each token occurred.

It has one running total for each endpoint and token id, in id order: nothing in it tells the order of
the tokens, or which request sent them.
"""

import heapq
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

TOP_TOKENS = 10

Frequencies = dict[Annotated[int, msgspec.Meta(ge=0)], Annotated[int, msgspec.Meta(gt=0)]]


class EndpointCounts(msgspec.Struct):
    frequencies: Frequencies = {}
    texts: dict[int, str] = {}  # of the commonest ids only, so that a report needs no tokenizer


class TokenCounts(msgspec.Struct):
    tokenizer: str
    vocab_size: int
    endpoints: dict[str, EndpointCounts] = {}


def counts_path(records: str) -> Path:
    return Path(records + ".tokens.json")


def read_counts(records: str) -> TokenCounts | None:
    path = counts_path(records)
    try:
        return msgspec.json.decode(path.read_bytes(), type=TokenCounts)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to go on without its counts") from None


def write_counts(records: str, counts: TokenCounts) -> None:
    """The caller holds the records' lock."""
    write_private(counts_path(records), msgspec.json.encode(counts))


def write_private(path: Path, data: bytes) -> None:
    """Replace a file in one step, for its owner alone: counts of a few prompts tell their tokens."""
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        path.write_bytes(data)
        return
    draft = path.with_name(f"{path.name}.tmp")
    draft.unlink(missing_ok=True)  # one that was left behind would keep its mode
    with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
        file.write(data)
    draft.replace(path)


def commonest(frequencies: Mapping[int, int]) -> list[int]:
    """Ties go to the lower id, since the order of arrival would spell out a short prompt."""
    return heapq.nlargest(TOP_TOKENS, sorted(frequencies), key=frequencies.__getitem__)
