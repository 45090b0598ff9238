"""TGI's two routes."""

from gateway.http import answering
from gateway.http.exchange import Exchange
from gateway.http.model_server.naming import model_for
from gateway.protocols.tgi.front import TGI


async def generate(exchange: Exchange) -> None:
    body, extra = await exchange.parse(TGI.body_type)
    body.model = model_for(exchange, body.model)
    body.stream = body.stream or exchange.info.route == "/generate_stream"
    request = await exchange.translate(TGI.read, body, extra, exchange.user, exchange.headers)
    encoder = TGI.encoder(request)
    await answering.deliver(exchange, await answering.start(exchange, request, encoder), encoder)
