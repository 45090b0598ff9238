"""This package's routes."""

from gateway.http.endpoint import Endpoint

FILE_ROUTES = [
    Endpoint("POST", "/files", "http.files.handlers:create"),
    Endpoint("GET", "/files", "http.files.handlers:list_files"),
    Endpoint("GET", "/files/{id}", "http.files.handlers:get"),
    Endpoint("DELETE", "/files/{id}", "http.files.handlers:delete"),
    Endpoint("GET", "/files/{id}/content", "http.files.download:download"),
]
