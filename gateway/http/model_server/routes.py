"""This package's routes."""

from gateway.http.endpoint import Endpoint

MODEL_SERVER_ROUTES: list[Endpoint] = []
