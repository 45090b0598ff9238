"""A client of the Responses WebSocket."""

import json

from websockets.sync.client import connect

ENDS = ("response.completed", "response.incomplete", "response.failed", "error")


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, type="response.create", **fields):
        self.connection.send(json.dumps({"type": type, **fields}))

    def until(self, *types):
        events = []
        while not events or events[-1]["type"] not in (types or ENDS):
            events.append(json.loads(self.connection.recv(10)))
        return events

    def turn(self, **fields):
        self.send(**{"model": "echo"} | fields)
        last = self.until()[-1]
        return last.get("response", last)


def open_socket(server, **options):
    return connect(server.url.replace("http", "ws") + "/v1/responses", proxy=None, **options)
