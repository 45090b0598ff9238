"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

# A call is named after its first response, and is deleted with it.
MCP_TABLES = """
    CREATE TABLE gw_mcp_calls (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        request_key TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant)
    );
    CREATE INDEX gw_mcp_calls_by_request ON gw_mcp_calls (request_key, tenant);
"""
