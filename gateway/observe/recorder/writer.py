"""Tokenizes requests and appends their rows. Everything here blocks, so it runs in the recorder's thread."""

import fcntl
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import msgspec

from gateway.core.turn import Work
from gateway.observe.recorder.counts import (
    EndpointCounts,
    TokenCounts,
    commonest,
    counts_path,
    read_counts,
    write_counts,
)
from gateway.observe.recorder.row import RequestRow
from gateway.tokens import load_tokenizer, prompt_tokens, tokenization_mode

log = logging.getLogger("gateway.recorder")

# Clients may send any integers as a prompt. Another tokenizer's ids are below this; counting more would
# leave memory unbounded.
_FOREIGN_IDS = 2**20
_IDS_AT_ONCE = 16_384  # counting them holds the interpreter lock

Request = tuple[RequestRow, Sequence[Work]]

_encode_lines = msgspec.json.Encoder().encode_lines


class RowWriter:
    def __init__(self, path: str, tokenizer_name: str, tokenizer_revision: str = "main") -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"Cannot record requests to {path}: it is not a regular file")
        self._path = os.path.abspath(path)
        self._tokenizer = load_tokenizer(tokenizer_name, tokenizer_revision)
        self._unsaved: defaultdict[str, Counter[int]] = defaultdict(Counter)
        with self._locked():
            self._saved_counts()

    def append(self, requests: Sequence[Request]) -> None:
        """Write the rows. If that fails, they go to the log instead."""
        sent: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for row, work in requests:
            ids = self._tokenize(row, work)
            for start in range(0, len(ids), _IDS_AT_ONCE):
                sent[row.endpoint].update(ids[start : start + _IDS_AT_ONCE])
        lines = _encode_lines([row for row, _ in requests])
        try:
            with self._locked() as file:
                end = file.tell()
                # A writer that was killed in mid-row must not take the next row with it.
                torn = end and os.pread(file.fileno(), 1, end - 1) != b"\n"
                file.write(b"\n" + lines if torn else lines)
        except OSError as error:
            log.error("Could not write these rows to %s (%s):\n%s", self._path, error, lines.decode().strip())
            return
        limit = max(self._tokenizer.vocab_size, _FOREIGN_IDS)
        for endpoint, frequencies in sent.items():
            self._unsaved[endpoint].update({id: n for id, n in frequencies.items() if 0 <= id < limit})

    def save_counts(self) -> None:
        """Add this process's token counts to those on disk. If that fails, they wait for the next time."""
        if not self._unsaved:
            return
        try:
            with self._locked():
                counts = self._saved_counts()
                for endpoint, unsaved in self._unsaved.items():
                    saved = counts.endpoints.get(endpoint, EndpointCounts())
                    counts.endpoints[endpoint] = self._merged(saved, unsaved)
                write_counts(self._path, counts)
        except (OSError, ValueError) as error:
            log.error("Could not save the token counts of %s: %s", self._path, error)
        else:
            self._unsaved.clear()

    def _tokenize(self, row: RequestRow, work: Sequence[Work]) -> list[int]:
        """Complete the row, and return its token ids."""
        ids: list[int] = []
        try:
            row.tokenization_mode = tokenization_mode(work[0])
            for prompt in work:
                ids += prompt_tokens(prompt, self._tokenizer)
        except Exception as error:  # the `tokenizers` library raises the base class
            # Only the type is logged, since a message may quote the prompt.
            log.error("Could not tokenize %s (%s); its isl is null", row.request_id, type(error).__name__)
            return []
        row.isl = len(ids)
        return ids

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """The file, at its end, with other workers kept out.

        It is opened each time, so that one deleted, emptied or rotated between runs starts afresh.
        """
        with open(self._path, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if file.seek(0, os.SEEK_END) == 0:
                counts_path(self._path).unlink(missing_ok=True)
                self._unsaved.clear()
            yield file

    def _saved_counts(self) -> TokenCounts:
        name = self._tokenizer.name
        counts = read_counts(self._path) or TokenCounts(name, self._tokenizer.vocab_size)
        if counts.tokenizer != name:
            raise ValueError(
                f"{self._path} was recorded with the tokenizer '{counts.tokenizer}', not '{name}': "
                "use that one, or another file"
            )
        return counts

    def _merged(self, saved: EndpointCounts, unsaved: Counter[int]) -> EndpointCounts:
        totals = saved.frequencies
        for id, count in unsaved.items():
            totals[id] = totals.get(id, 0) + count
        known = [id for id in commonest(totals) if id < self._tokenizer.vocab_size]
        return EndpointCounts(
            {id: totals[id] for id in sorted(totals)},
            {id: saved.texts.get(id) or self._tokenizer.decode([id]) for id in known},
        )
