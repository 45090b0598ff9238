"""The commands that docs/containers.md gives for a backup, run while a gateway serves."""

import os
import re
import shutil
import subprocess

import pytest

from tests.accounts.support import chat, command, new_key, simulated, usage
from tests.support import ROOT, Postgres


def documented(program):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/containers.md").read_text(), re.DOTALL | re.M)
    return next(block for block in blocks if program in block)


def test_a_restored_store_has_the_responses_keys_and_usage(store_url, serve, request, tmp_path):
    made = new_key(store_url)
    server = serve(simulated(store_url), made["key"])
    first = server.post("/responses", model="m", input="x").json()
    [compacted] = server.post("/responses/compact", model="m", input="x").json()["output"][-1:]
    spent = usage(store_url, 2)

    if store_url.startswith("sqlite"):
        if not shutil.which("sqlite3"):
            pytest.skip("sqlite3 is not installed")
        script = documented("sqlite3").replace("gateway.db", "store.db")
        restored, env = f"sqlite:///{tmp_path}/backup.db", os.environ
    else:
        script, restored = documented("pg_dump"), request.getfixturevalue("postgres").new_database()
        env = {"GATEWAY_STORE": store_url, "EMPTY_DATABASE": restored, "PATH": f"{Postgres.binaries()}"}
    subprocess.run(["/bin/sh", "-ec", script], check=True, cwd=tmp_path, env=env)
    later = server.post("/responses", model="m", input="x").json()

    copy = serve(simulated(restored), made["key"])
    assert command(restored, "usage", "--by", "model") == spent
    assert copy.http.get(f"/responses/{first['id']}").json() == first
    assert copy.http.get(f"/responses/{later['id']}").status_code == 404
    assert copy.post("/responses", model="m", input="y", previous_response_id=first["id"]).status_code == 200
    assert (
        copy.post("/responses", model="m", input=[compacted]).status_code == 200
    )  # it has the same seal key
    assert chat(copy.with_key(None)).status_code == 401
    assert {file.stat().st_mode & 0o077 for file in tmp_path.glob("backup.*")} == {0}
