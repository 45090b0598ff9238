"""What the gateway needs from a protocol in which clients ask for turns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from gateway.core.encoder import Encoder
from gateway.core.run_request import RunRequest, User

Body = TypeVar("Body")


class FrontProtocol(ABC, Generic[Body]):
    body_type: type[Body]  # a generated struct, with a field `model`
    request_id_header: bytes | None = None  # where its SDK looks for the request's id, if not x-request-id

    @abstractmethod
    def read(self, body: Body, extra: dict[str, Any], user: User, headers: Mapping[str, str]) -> RunRequest:
        """`extra` holds the fields that its schema lacks."""

    @abstractmethod
    def encoder(self, request: RunRequest) -> Encoder: ...
