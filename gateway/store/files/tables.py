"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

FILE_TABLES = """
    CREATE INDEX gw_conversations_by_age ON gw_conversations (tenant, created_at, id) WHERE created_at > 0;
"""
