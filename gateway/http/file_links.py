"""Links to the files that an agent makes, for the protocols that store nothing."""

from gateway.core.encoder import Encoder
from gateway.core.turn import Turn
from gateway.http.exchange import Exchange
from gateway.protocols.file_links import FileLinks


def with_file_links(encoder: Encoder, exchange: Exchange, turn: Turn) -> Encoder:
    models = exchange.runtime.models
    exchange.info.model = turn.model  # for the log, if it is unknown
    if not models.runs_users_code(models.find(turn.model, exchange.user)):
        return encoder
    return FileLinks(encoder, exchange.file_url, only_json=turn.format is not None)
