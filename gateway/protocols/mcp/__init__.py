"""MCP as a server speaks it: requests, forms for questions, and the results of tools."""
