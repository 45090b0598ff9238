"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

# A file that is not ready is being written or deleted. Its `expires_at` is when the janitor takes it.
FILE_TABLES = """
    CREATE TABLE gw_files (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        name TEXT NOT NULL,
        media_type TEXT NOT NULL,
        purpose TEXT NOT NULL,
        size BIGINT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION,
        used_at DOUBLE PRECISION NOT NULL,
        is_ready BOOLEAN NOT NULL,
        replay_key TEXT,
        PRIMARY KEY (id, tenant)
    );
    CREATE INDEX gw_files_in_order ON gw_files (tenant, id) WHERE is_ready;
    CREATE INDEX gw_files_by_use ON gw_files (used_at);
    CREATE INDEX gw_files_by_expiry ON gw_files (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX gw_files_by_replay_key ON gw_files (replay_key) WHERE replay_key IS NOT NULL;
    CREATE TABLE gw_file_chunks (
        tenant TEXT NOT NULL,
        file_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (file_id, tenant, number)
    );
    CREATE TABLE gw_file_totals (
        tenant TEXT PRIMARY KEY,
        size BIGINT NOT NULL
    );
    CREATE INDEX gw_conversations_by_age ON gw_conversations (tenant, created_at, id) WHERE created_at > 0;
"""
