"""`gateway fields`: the verdict table as text, as JSON, or as the page docs/fields.md."""

import argparse
import json
import shutil
import textwrap
from importlib.resources import files
from string import Template

from gateway.fields import enforcement, judgement, schemas, unknown
from gateway.fields.table import PROTOCOLS, SECTIONS, FieldRow


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="gateway fields",
        description="Print what happens to each request field when the backend does not honour it.",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", dest="form", action="store_const", const=as_json, help="a list of rows")
    form.add_argument(
        "--markdown", dest="form", action="store_const", const=as_page, help="the manual's page"
    )
    print((parser.parse_args(argv).form or as_text)(), end="")
    return 0


def as_json() -> str:
    rows = [
        {
            "name": row.name,
            "section": section,
            "wire": row.wire,
            "verdict": row.otherwise,
            "backend_may_honour": not row.fixed,
            "names_resource": row.resource,
            "defaults": row.defaults,
            "note": row.note,
        }
        for section, rows in SECTIONS.items()
        for row in rows
    ]
    return json.dumps(rows, indent=2) + "\n"


def as_text() -> str:
    width = max(80, shutil.get_terminal_size().columns)
    lines = ["A field is honoured if the backend lists its name in `honours`. If not:"]
    for section, rows in SECTIONS.items():
        lines += ["", section]
        for row in rows:
            lines.append(f"  {row.name:<36}{_verdict(row)}")
            words = f"{row.note} [{_places(row)}]".replace("`", "")
            lines += textwrap.wrap(words, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines) + "\n"


def as_page() -> str:
    lines = []
    for section, rows in SECTIONS.items():
        lines += [
            "",
            f"### {section}",
            "",
            "| name | sent in | if not honoured | notes |",
            "|---|---|---|---|",
        ]
        for row in rows:
            name = row.name if row.fixed else f"`{row.name}`"
            note = row.note + (" Needs `named_resources`." if row.resource else "")
            lines.append(f"| {name} | {_places(row)} | {_verdict(row)} | {note} |")
    limits = {
        name: f"{value:,}"
        for module in (enforcement, judgement, schemas, unknown)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int)
    }
    page = Template(files(__package__).joinpath("page.md").read_text(encoding="utf-8"))
    return page.substitute(limits, TABLES="\n".join(lines))


def _verdict(row: FieldRow) -> str:
    return f"always {row.otherwise}" if row.fixed else row.otherwise


def _places(row: FieldRow) -> str:
    """The protocols that have the field, with its spelling where that is not its name."""
    by_spelling: dict[tuple[str, ...], list[str]] = {}
    for protocol, spellings in row.wire.items():
        by_spelling.setdefault(spellings, []).append(PROTOCOLS[protocol])
    return "; ".join(
        ", ".join(protocols) + ("" if spellings == (row.name,) else f": `{'`, `'.join(spellings)}`")
        for spellings, protocols in by_spelling.items()
    )
