"""This package's routes."""

from gateway.http.endpoint import Endpoint

FILE_ROUTES: list[Endpoint] = []
