"""Tools that the gateway runs for a model: Python functions, and those of MCP servers."""
