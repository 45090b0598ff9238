"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

MCP_TABLES = ""
