"""This package's routes."""

from gateway.http.endpoint import Endpoint

MCP_ROUTES: list[Endpoint] = []
