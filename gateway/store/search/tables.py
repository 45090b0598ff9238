"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

BLOCK_ENTRIES = 256

# A query must repeat these to get the partial indexes.
LACKS_POSTINGS = f"NOT has_postings AND added >= {BLOCK_ENTRIES}"
WAS_RUNNING = "status IN ('queued', 'in_progress')"

# Of the response `r`. A running foreground one belongs to its request alone.
CAN_BE_OPENED = f"(r.background OR NOT r.{WAS_RUNNING})"

SEARCH_TABLES = f"""
    CREATE TABLE gw_search_entries (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        block BIGINT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        status TEXT NOT NULL,
        summary TEXT NOT NULL,
        terms TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant)
    );
    CREATE INDEX gw_search_entries_by_block ON gw_search_entries (block, tenant, created_at);
    CREATE INDEX gw_search_entries_running ON gw_search_entries (tenant) WHERE {WAS_RUNNING};

    CREATE TABLE gw_search_blocks (
        tenant TEXT NOT NULL,
        number BIGINT NOT NULL,
        oldest DOUBLE PRECISION NOT NULL,
        newest DOUBLE PRECISION NOT NULL,
        added BIGINT NOT NULL,
        removed BIGINT NOT NULL,
        has_postings BOOLEAN NOT NULL,
        PRIMARY KEY (tenant, number)
    );
    CREATE INDEX gw_search_blocks_by_age ON gw_search_blocks (tenant, newest, number);
    CREATE INDEX gw_search_blocks_without_postings ON gw_search_blocks (tenant) WHERE {LACKS_POSTINGS};

    CREATE TABLE gw_search_postings (
        tenant TEXT NOT NULL,
        block BIGINT NOT NULL,
        part BIGINT NOT NULL,
        postings BYTEA NOT NULL,
        PRIMARY KEY (block, tenant, part)
    );
"""
