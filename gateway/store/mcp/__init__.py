"""What MCP's calls keep between requests."""
