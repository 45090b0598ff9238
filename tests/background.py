"""Starting, following and awaiting background responses."""

from tests.support import ROOT, eventually, iter_events

AGENTS = ROOT / "tests/agents.py"
STEPS = [f"step {n}" for n in range(5)]  # the texts of a run that `in_third_step` starts


def follow(server, id, after=None):
    query = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    with server.http.stream("GET", f"/responses/{id}", params=query) as response:
        assert response.status_code == 200
        return list(iter_events(response))


def start_stream(server, until="response.output_text.delta", headers=None, **body):
    """The events of a background stream up to one of this type; then the client leaves."""
    body = {"model": "slow", "background": True, "stream": True} | body
    with server.http.stream("POST", "/responses", json=body, headers=headers) as response:
        events = []
        for event in iter_events(response):
            events.append(event)
            if event["type"] == until:
                break
    return events[0]["response"]["id"], events


def ended(server, id, seconds=20):
    def poll():
        response = server.http.get(f"/responses/{id}").json()
        return response.get("status") not in (None, "queued", "in_progress") and response

    return eventually(poll, seconds)


def in_third_step(server):
    """Starts a run that stays in its third step until it is resumed, or its process gets the file `go`."""
    body = {"model": "steps", "input": "x", "background": True, "stream": True}
    with server.http.stream("POST", "/responses", json=body) as response:
        events = []
        for event in iter_events(response):
            events.append(event)
            if [e.get("delta") for e in events].count("step ") == 3:
                return events[0]["response"]["id"], events


def check_whole_stream(server, id, seen):
    whole = seen + follow(server, id, seen[-1]["sequence_number"])
    assert [event["sequence_number"] for event in whole] == list(range(len(whole)))
    assert whole == follow(server, id)
    added, done = (
        [e["output_index"] for e in whole if e["type"].endswith(f"item.{end}")] for end in ("added", "done")
    )
    assert added == done == list(range(len(added)))
    assert [event["type"] for event in whole].count("response.created") == 1
    return whole
