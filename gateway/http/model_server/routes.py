"""This package's routes."""

from gateway.http.endpoint import Endpoint
from gateway.protocols.tgi.errors import tgi_error

# `protocols/model_server/server.py` says what each takes.
_TASK_PATHS: tuple[str, ...] = (
    *("/rerank", "/v2/rerank", "/ranking", "/moderations", "/tokenize", "/detokenize", "/images/edits"),
    *("/audio/transcriptions", "/audio/translations", "/audio/speech"),
    *("/videos", "/infer", "/rag/api/prompt"),
)
DEPLOYMENT = "/deployments/{deployment:path}"  # where the AzureOpenAI client names the model
_TASK_PATHS += tuple(DEPLOYMENT + path for path in _TASK_PATHS if path.startswith(("/audio/", "/images/")))

MODEL_SERVER_ROUTES = [
    Endpoint("POST", "/generate", "http.model_server.tgi:generate", tgi_error),
    Endpoint("POST", "/generate_stream", "http.model_server.tgi:generate", tgi_error),
    *(Endpoint("POST", path, "http.model_server.answers:answer") for path in _TASK_PATHS),
    Endpoint("GET", "/videos/{id}", "http.model_server.videos:get"),
    Endpoint("GET", "/videos/{id}/content", "http.model_server.videos:content"),
    Endpoint("GET", "/vllm/metrics", "http.model_server.metrics:vllm", access="operator"),
    Endpoint("GET", "/sglang/metrics", "http.model_server.metrics:sglang", access="operator"),
    Endpoint("GET", "/dcgm1/metrics", "http.model_server.metrics:dcgm", access="operator"),
    Endpoint("GET", "/dcgm2/metrics", "http.model_server.metrics:dcgm", access="operator"),
]
