"""Makes a release write a store, and keeps the store and that release's answers beside this file.

    mkdir /tmp/release && git archive COMMIT | tar -xC /tmp/release
    python -m tests.store.released.write /tmp/release

Format 1 is commit cdc5556, format 2 is 36028f9, and format 3 is dde95c7.
"""

import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.support import Process, eventually

HERE = Path(__file__).parent


def fill(server):
    """Returns names for the ids. It leaves two runs open."""
    ids = {}

    def create(name, headers=None, **body):
        answer = server.post("/responses", headers, **{"model": "echo", "input": name} | body)
        ids[name] = answer.raise_for_status().json()["id"]

    def stream(name, until, times=1, **body):
        body = {"input": "x", "background": True, "stream": True} | body
        with server.http.stream("POST", "/responses", json=body, headers={"x-client-name": "Ann"}) as answer:
            heard = b""
            for data in answer.iter_bytes():
                heard += data
                if heard.count(until) >= times and heard.endswith(b"\n\n"):
                    break
        ids[name] = json.loads(heard.split(b"\n")[1].removeprefix(b"data: "))["response"]["id"]
        return heard.decode()

    create("first", input=[{"role": "user", "content": "first", "id": "msg_mine"}], metadata={"a": "b"})
    create("second", previous_response_id=ids["first"], instructions="Be brief.")
    trigger = [{"role": "developer", "content": "Be kind."}, {"type": "compaction_trigger"}]
    create("compacted", previous_response_id=ids["second"], input=trigger)
    opening = [{"role": "user", "content": "opening"}]
    ids["conversation"] = server.post("/conversations", items=opening, metadata={"a": "b"}).json()["id"]
    create("spoken", conversation=ids["conversation"])
    create("keyed", {"idempotency-key": "key"})
    create("failed", model="failing", input="404")
    stream(
        "rich", b"\n\nevent: response.completed\n", model="rich", tools=[{"type": "function", "name": "book"}]
    )
    stream("cancelled", b'"delta":"Waiting"', model="endless")
    server.post(f"/responses/{ids['cancelled']}/cancel").raise_for_status()
    create("unreadable", model="failing", input='"404"', background=True)
    # Formats 1 and 2 answer 500 once it has ended.
    eventually(lambda: server.http.get(f"/responses/{ids['unreadable']}").json().get("error"))
    heard = {
        "fragile": stream("fragile", b'"delta":"Waiting"', model="endless"),
        "killed": stream("killed", b'"delta":"step "', 3, model="steps", previous_response_id=ids["first"]),
    }
    return ids, heard


def read(server, ids):
    paths = [f"/conversations/{ids['conversation']}{rest}" for rest in ("", "/items")]
    for name in ("first", "second", "compacted", "spoken", "keyed", "failed", "rich", "cancelled"):
        paths += [f"/responses/{ids[name]}{rest}" for rest in ("", "/input_items")]
    answers = {path: server.http.get(path).raise_for_status().json() for path in paths}
    streams = {n: server.http.get(f"/responses/{ids[n]}?stream=true").text for n in ("rich", "cancelled")}
    return answers, streams


def what_agents_see(server, ids, sealed):
    """The history that the next turn gets, for each way to ask for one."""
    bodies = [{"previous_response_id": ids[name]} for name in ("second", "compacted", "spoken", "cancelled")]
    bodies += [{"conversation": ids["conversation"]}]
    bodies += [{"previous_response_id": ids["first"], "input": [*sealed, {"role": "user", "content": "x"}]}]
    bodies = [{"model": "echo", "input": "x", "store": False} | body for body in bodies]
    return [[body, server.post("/responses", **body).json()["output"][0]["content"]] for body in bodies]


def main(release):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--store", "sqlite:///store.db", "--lease", 1]
        server = Process(HERE / "agents.py", *options, cwd=folder, env={"PYTHONPATH": release})
        try:
            ids, heard = fill(server)
            answers, streams = read(server, ids)
            sealed = server.post("/responses/compact", model="echo", previous_response_id=ids["second"])
            histories = what_agents_see(server, ids, sealed.json()["output"])
        finally:
            server.kill()
        database = sqlite3.connect(f"{folder}/store.db")
        database.execute("DROP TABLE gw_notices")  # only SQLite has it, and makes it at each start
        [(version,)] = database.execute("SELECT value FROM gw_meta WHERE name = 'version'")
        (HERE / f"format{version}.sql").write_text("\n".join(database.iterdump()) + "\n")
    facts = {"ids": ids, "answers": answers, "streams": streams, "heard": heard, "histories": histories}
    (HERE / f"format{version}.json").write_text(json.dumps(facts, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
