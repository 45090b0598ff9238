"""The tables of this package, which format 4 adds. Each statement ends with a semicolon."""

# A task's `response_id` is that of its latest turn. `updated_at` is in microseconds, so that a time which a
# client was shown compares exactly when it comes back as a filter.
A2A_TABLES = """
    CREATE TABLE gw_a2a_tasks (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        model TEXT NOT NULL,
        conversation_id TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        response_id TEXT NOT NULL,
        turns BIGINT NOT NULL,
        state TEXT NOT NULL,
        updated_at BIGINT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
    CREATE INDEX gw_a2a_tasks_by_response ON gw_a2a_tasks (response_id);
    CREATE INDEX gw_a2a_tasks_by_conversation ON gw_a2a_tasks (conversation_id, state);
    CREATE INDEX gw_a2a_tasks_by_age ON gw_a2a_tasks (tenant, model, updated_at, id) WHERE updated_at > 0;
    CREATE TABLE gw_a2a_turns (
        tenant TEXT NOT NULL,
        task_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        response_id TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (fingerprint, tenant)
    );
    CREATE INDEX gw_a2a_turns_by_task ON gw_a2a_turns (task_id);
    CREATE INDEX gw_a2a_turns_by_response ON gw_a2a_turns (response_id);
"""
