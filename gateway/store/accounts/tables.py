"""The tables of this package, which format 3 adds.

A scope is what can have limits: "key:ID" or "tenant:NAME".
"""

ACCOUNT_TABLES = """
    CREATE TABLE gw_accounts (
        scope TEXT PRIMARY KEY,
        revision BIGINT NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX gw_accounts_by_revision ON gw_accounts (revision);

    CREATE TABLE gw_buckets (
        scope TEXT NOT NULL,
        unit TEXT NOT NULL,
        used DOUBLE PRECISION NOT NULL,
        used_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (scope, unit)
    );

    CREATE TABLE gw_spending (
        scope TEXT NOT NULL,
        month TEXT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (scope, month)
    );

    CREATE TABLE gw_usage (
        hour BIGINT NOT NULL,
        tenant TEXT NOT NULL,
        key_id TEXT NOT NULL,
        model TEXT NOT NULL,
        upstream TEXT NOT NULL,
        requests BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        estimated_requests BIGINT NOT NULL,
        unpriced_requests BIGINT NOT NULL,
        PRIMARY KEY (hour, tenant, key_id, model, upstream)
    );

    CREATE TABLE gw_usage_writers (
        id TEXT PRIMARY KEY,
        last_batch BIGINT NOT NULL,
        written_at DOUBLE PRECISION NOT NULL
    )
"""
