"""This package's routes."""

from gateway.http.endpoint import Endpoint

A2A_ROUTES: list[Endpoint] = []
