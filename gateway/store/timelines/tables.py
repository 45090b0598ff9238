"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

# Exceptions have a column of their own, so that only the operator's reads touch them.
TIMELINE_TABLES = """
    CREATE TABLE gw_timelines (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        started_at DOUBLE PRECISION NOT NULL,
        attempt TEXT NOT NULL,
        exceptions TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant, started_at)
    );
"""
