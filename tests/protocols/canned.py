"""A gateway in front of an upstream whose answers the test gives."""

import json

from starlette.responses import JSONResponse, Response
from starlette.routing import Router, request_response

from gateway import Gateway
from gateway.testing import running
from tests.support import Server


class Canned(Server):
    """A gateway whose upstream keeps the last request, and answers `whole` or, to a stream, `stream`."""

    whole = stream = sent = sent_headers = None

    @classmethod
    def serving(cls, **options):
        async def answer(request):
            front.sent, front.sent_headers = await request.json(), request.headers
            if request.url.path.endswith("_tokens"):
                return JSONResponse({"input_tokens": 42})
            if front.whole is not None and not (front.sent.get("stream") and front.stream):
                return JSONResponse(front.whole)
            frames = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in front.stream]
            return Response("".join(frames), media_type="text/event-stream")

        with running(Router(default=request_response(answer))) as url:
            app = Gateway(store="memory", drain=0)
            app.upstream("*", f"{url}/v1", retries=0, **options)
            with running(app) as front_url, (front := cls(front_url)).http:
                yield front

    def answers(self, whole=None, stream=None):
        self.whole, self.stream = whole, stream
