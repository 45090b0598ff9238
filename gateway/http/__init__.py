"""Routes, SSE, WebSocket, authentication and limits."""
