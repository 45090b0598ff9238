"""`gateway report`, and the summary that a server writes when it stops."""

import argparse
import sys
from functools import partial
from pathlib import Path

import msgspec

from gateway.observe.logs import escape_controls
from gateway.observe.recorder.counts import write_private
from gateway.observe.recorder.page import render_page
from gateway.observe.recorder.summary import RecordSummary, summary_of, summary_path
from gateway.observe.recorder.text import render_text


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="gateway report", description="Show the distributions in a file from --record-requests."
    )
    parser.add_argument("file", metavar="FILE", help="the records, as JSON Lines")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="PAGE",
        help="write one self-contained page of plots to PAGE, or print it",
    )
    args = parser.parse_args(argv)
    if args.json and args.html == "-":
        parser.error("--json and --html cannot both print: give --html a file")
    try:
        _report(args.file, args.json, args.html)
    except BrokenPipeError:
        return 0  # as in `gateway report FILE | head`
    except (OSError, ValueError) as error:
        print(f"gateway report: {escape_controls(str(error))}", file=sys.stderr)
        return 1
    return 0


def summarise(path: str) -> None:
    """Write PATH.summary.json and print the report. The file's writers must have closed."""
    summary = summary_of(path)
    write_private(summary_path(path), _json(summary))
    _print(render_text(summary).encode())


def _report(path: str, as_json: bool, page: str | None) -> None:
    if page and Path(page).exists() and Path(page).samefile(path):
        raise ValueError(f"--html {page} would overwrite the records")
    summary = summary_of(path)
    if not as_json and not page:
        return _print(render_text(summary).encode())
    for note in summary.notes:
        print(f"Note: {escape_controls(note, one_line=True)}", file=sys.stderr)
    if page:
        write = _print if page == "-" else partial(write_private, Path(page))
        write(render_page(summary, Path(path).name).encode())
    if as_json:
        _print(_json(summary))


def _json(summary: RecordSummary) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary)) + b"\n"


def _print(utf8: bytes) -> None:
    """As bytes, since the locale's encoding may have no bars."""
    sys.stdout.flush()
    sys.stdout.buffer.write(utf8)
    sys.stdout.buffer.flush()
