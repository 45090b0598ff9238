"""This package's routes."""

from gateway.http.endpoint import Endpoint

FILE_ROUTES = [
    Endpoint("GET", "/conversations", "http.conversations:list_conversations"),
]
