"""DBOS's side of the steps cases: PORT DATABASE_URL. A request's input says how many steps to take."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": sys.argv[2], "run_admin_server": False})


@DBOS.step()
def kilobyte(number):
    return f"{number:08} " + "lorem ipsum dolor " * 56


@DBOS.workflow()
def many_steps(count):
    for number in range(count):
        kilobyte(number)
    return f"{count} steps"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = many_steps(int(body["input"])).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(answer), answer))


class Server(ThreadingHTTPServer):
    request_queue_size = 128


DBOS.launch()
Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
