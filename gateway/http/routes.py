"""Every route. The router tries them in this order."""

from gateway.http.a2a.routes import A2A_ROUTES
from gateway.http.endpoint import WEBSOCKET, Endpoint
from gateway.http.files.routes import FILE_ROUTES
from gateway.http.inspector.routes import INSPECTOR_ROUTES
from gateway.http.mcp.routes import MCP_ROUTES
from gateway.protocols.errors import anthropic_error, invocations_error

ROUTES = [
    Endpoint("POST", "/responses", "http.responses:create"),
    Endpoint("POST", "/chat/completions", "protocols.chat.front:CHAT"),
    Endpoint("POST", "/invocations", "http.invocation_limits:invoke", invocations_error),
    Endpoint("POST", "/messages", "protocols.messages.front:MESSAGES", anthropic_error),
    Endpoint("POST", "/completions", "protocols.completions.front:COMPLETIONS"),
    Endpoint("POST", "/embeddings", "http.embeddings:create"),
    Endpoint("POST", "/messages/count_tokens", "http.messages:count_tokens", anthropic_error),
    Endpoint("POST", "/responses/input_tokens", "http.responses:input_tokens"),
    Endpoint("POST", "/responses/compact", "http.responses:compact"),
    Endpoint("GET", "/responses/{id}", "http.stored:get"),
    Endpoint("DELETE", "/responses/{id}", "http.stored:delete"),
    Endpoint("POST", "/responses/{id}/cancel", "http.stored:cancel"),
    Endpoint("GET", "/responses/{id}/input_items", "http.stored:input_items"),
    Endpoint(WEBSOCKET, "/responses", "http.responses_socket:connect"),
    Endpoint("GET", "/conversations", "http.conversations:list_conversations"),
    Endpoint("POST", "/conversations", "http.conversations:create"),
    Endpoint("GET", "/conversations/{id}", "http.conversations:get"),
    Endpoint("POST", "/conversations/{id}", "http.conversations:update"),
    Endpoint("DELETE", "/conversations/{id}", "http.conversations:delete"),
    Endpoint("POST", "/conversations/{id}/items", "http.conversations:add_items"),
    Endpoint("GET", "/conversations/{id}/items", "http.conversations:list_items"),
    Endpoint("GET", "/conversations/{id}/items/{item}", "http.conversations:get_item"),
    Endpoint("DELETE", "/conversations/{id}/items/{item}", "http.conversations:delete_item"),
    Endpoint("POST", "/images/generations", "http.images:create"),
    # The AzureOpenAI client names the model in the path.
    Endpoint("POST", "/deployments/{deployment:path}/chat/completions", "protocols.chat.front:CHAT"),
    Endpoint("POST", "/deployments/{deployment:path}/completions", "protocols.completions.front:COMPLETIONS"),
    Endpoint("POST", "/deployments/{deployment:path}/embeddings", "http.embeddings:create"),
    Endpoint("POST", "/deployments/{deployment:path}/images/generations", "http.images:create"),
    Endpoint("GET", "/models", "http.listing:list_models", None),
    Endpoint("GET", "/models/{id:path}", "http.listing:get_model", None),
    Endpoint("GET", "/invocations/docs/{name}", "http.invocations:document", invocations_error),
    Endpoint("GET", "/invocations/{id}", "http.invocations:get", invocations_error),
    Endpoint("POST", "/invocations/{id}/cancel", "http.invocations:cancel", invocations_error),
    Endpoint(WEBSOCKET, "/invocations_ws", "http.invocation_limits:connect", invocations_error),
    Endpoint("GET", "/metrics", "http.operations:metrics", access="operator"),
    Endpoint("GET", "/ai-sdk/{model:path}/{chat}/stream", "http.ai_sdk:resume"),
    Endpoint("GET", "/ai-sdk/{model:path}/{chat}/messages", "http.ai_sdk:list_messages"),
    Endpoint("POST", "/ai-sdk/{model:path}/{chat}/cancel", "http.chats:cancel"),
    Endpoint("POST", "/ai-sdk/{model:path}", "http.ai_sdk:send"),
    Endpoint("POST", "/ag-ui/{model:path}/{chat}/cancel", "http.chats:cancel"),
    Endpoint("POST", "/ag-ui/{model:path}", "http.ag_ui:run"),
    *FILE_ROUTES,
    *A2A_ROUTES,
    *MCP_ROUTES,
    *INSPECTOR_ROUTES,
    # These show nobody's data.
    Endpoint("GET", "/health", "http.operations:health", access="public"),
    Endpoint("GET", "/readiness", "http.operations:readiness", access="public"),
    Endpoint("GET", "/openapi.json", "http.operations:openapi", access="public"),
]
