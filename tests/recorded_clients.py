"""Real clients' recorded requests, if the shared folder is there."""

import json

from tests.vendor import SHARED

RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(SHARED.glob("clients/*.json"))}
STATELESS = [name for name, r in RECORDS.items() if r["method"] != "WS" and not r.get("needs_state")]


def recorded(*paths):
    return [name for name in STATELESS if RECORDS[name]["path"].partition("?")[0] in paths]
