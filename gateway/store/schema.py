"""The tables, and the way from each format version to the next."""

import os

from gateway.store.a2a.tables import A2A_TABLES
from gateway.store.accounts.tables import ACCOUNT_TABLES
from gateway.store.chunks import CHUNK_TABLES
from gateway.store.database import Transaction
from gateway.store.deletions import DELETION_TABLES
from gateway.store.files.tables import FILE_TABLES
from gateway.store.mcp.tables import MCP_TABLES
from gateway.store.search.tables import SEARCH_TABLES
from gateway.store.shared_states import SHARED_STATE_TABLES
from gateway.store.timelines.tables import TIMELINE_TABLES

# A planner with no statistics, or old ones, takes any index that fits a little, and may then read all of a
# tenant's rows. So no whole index starts with the tenant, and one that only orders rows is partial: a query
# must repeat its condition to get it. Write that after the query's own bounds: of two lower bounds, SQLite
# starts from the one that is written first.
#
# Version N is made by the first N entries. Add an entry for each change; never edit a released one.
MIGRATIONS: list[str] = [
    """
    CREATE TABLE gw_responses (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        status TEXT NOT NULL,
        background BOOLEAN NOT NULL,
        replayable BOOLEAN NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION,
        previous_id TEXT,
        conversation_id TEXT,
        conversation_position BIGINT,
        result TEXT NOT NULL,
        shell TEXT NOT NULL,
        output TEXT NOT NULL,
        input TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
    CREATE INDEX gw_responses_by_age ON gw_responses (tenant, created_at) WHERE created_at > 0;
    CREATE INDEX gw_responses_by_parent ON gw_responses (previous_id, tenant) WHERE previous_id IS NOT NULL;
    CREATE INDEX gw_responses_by_conversation ON gw_responses (conversation_id)
        WHERE conversation_id IS NOT NULL;
    CREATE INDEX gw_responses_by_expiry ON gw_responses (expires_at) WHERE expires_at IS NOT NULL;

    CREATE TABLE gw_item_owners (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (id, tenant, response_id)
    );
    CREATE INDEX gw_item_owners_by_response ON gw_item_owners (response_id);

    CREATE TABLE gw_events (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        first_number BIGINT NOT NULL,
        last_number BIGINT NOT NULL,
        frames BYTEA NOT NULL,
        PRIMARY KEY (response_id, tenant, last_number)
    );

    CREATE TABLE gw_runs (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        owner TEXT NOT NULL,
        lease_until DOUBLE PRECISION NOT NULL,
        crashes BIGINT NOT NULL,
        resumable_by TEXT,
        lane TEXT,
        place BIGINT NOT NULL,
        stop TEXT,
        PRIMARY KEY (response_id, tenant)
    );
    CREATE INDEX gw_runs_by_owner ON gw_runs (owner);
    CREATE INDEX gw_runs_by_lane ON gw_runs (lane, tenant) WHERE lane IS NOT NULL;

    CREATE TABLE gw_resume_points (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        checkpoint TEXT NOT NULL,
        request TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant)
    );

    CREATE TABLE gw_idempotency (
        tenant TEXT NOT NULL,
        key_hash TEXT NOT NULL,
        body_hash TEXT NOT NULL,
        response_id TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (key_hash, tenant)
    );
    CREATE INDEX gw_idempotency_by_expiry ON gw_idempotency (expires_at);

    CREATE TABLE gw_conversations (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        length BIGINT NOT NULL,
        metadata TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );

    CREATE TABLE gw_conversation_items (
        tenant TEXT NOT NULL,
        conversation_id TEXT NOT NULL,
        position BIGINT NOT NULL,
        id TEXT NOT NULL,
        item TEXT NOT NULL,
        PRIMARY KEY (id, tenant, conversation_id)
    );
    CREATE INDEX gw_conversation_items_in_order ON gw_conversation_items (conversation_id, position)
        WHERE position >= 0
    """,
    """
    CREATE TABLE gw_kept_output (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        first_index BIGINT NOT NULL,
        items TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant, first_index)
    )
    """,
    # From here on gw_events holds core events, which an older release cannot replay.
    """
    ALTER TABLE gw_runs ADD COLUMN journal_id TEXT;
    CREATE INDEX gw_runs_by_lease ON gw_runs (lease_until);
    CREATE TABLE gw_steps (
        tenant TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        step TEXT NOT NULL,
        PRIMARY KEY (journal_id, tenant, number)
    );
    CREATE TABLE gw_pauses (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        response_id TEXT NOT NULL,
        conversation_id TEXT,
        answered_by TEXT,
        expires_at DOUBLE PRECISION NOT NULL,
        pause TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
    CREATE INDEX gw_pauses_by_journal ON gw_pauses (journal_id);
    CREATE INDEX gw_pauses_by_response ON gw_pauses (response_id);
    CREATE INDEX gw_pauses_by_conversation ON gw_pauses (conversation_id) WHERE conversation_id IS NOT NULL;
    CREATE INDEX gw_pauses_by_expiry ON gw_pauses (expires_at);
    CREATE TABLE gw_inbox (
        tenant TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        name TEXT NOT NULL,
        schema TEXT,
        value TEXT,
        is_closed BOOLEAN NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (journal_id, tenant, name)
    );
    CREATE INDEX gw_inbox_by_expiry ON gw_inbox (expires_at);
    CREATE TABLE gw_states (
        tenant TEXT NOT NULL,
        owner TEXT NOT NULL,
        response_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        position BIGINT NOT NULL,
        is_whole BOOLEAN NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        change TEXT NOT NULL,
        PRIMARY KEY (owner, tenant, number)
    );
    CREATE INDEX gw_states_by_age ON gw_states (updated_at) WHERE position < 0;
    CREATE TABLE gw_webhooks (
        id TEXT NOT NULL,
        url TEXT NOT NULL,
        body TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        attempts BIGINT NOT NULL,
        PRIMARY KEY (id, url)
    );
    CREATE INDEX gw_webhooks_by_due ON gw_webhooks (due_at);
    """
    + ACCOUNT_TABLES,
    # Clients now choose conversations' ids, so many tenants may have the same one.
    """
    DROP INDEX gw_responses_by_conversation;
    CREATE INDEX gw_responses_by_conversation ON gw_responses (conversation_id, tenant)
        WHERE conversation_id IS NOT NULL;
    DROP INDEX gw_pauses_by_conversation;
    CREATE INDEX gw_pauses_by_conversation ON gw_pauses (conversation_id, tenant)
        WHERE conversation_id IS NOT NULL;
    DROP INDEX gw_conversation_items_in_order;
    CREATE UNIQUE INDEX gw_conversation_items_in_order
        ON gw_conversation_items (conversation_id, tenant, position) WHERE position >= 0;
    ALTER TABLE gw_runs ADD COLUMN is_watched BOOLEAN NOT NULL DEFAULT FALSE;
    """
    + CHUNK_TABLES
    + DELETION_TABLES
    + FILE_TABLES
    + A2A_TABLES
    + MCP_TABLES
    + SEARCH_TABLES
    + SHARED_STATE_TABLES
    + TIMELINE_TABLES,
]


async def migrate(tx: Transaction) -> None:
    await tx.exclusive()
    await tx.run("CREATE TABLE IF NOT EXISTS gw_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    await tx.run(
        "INSERT INTO gw_meta (name, value) VALUES ('version', '0'), ('seal_key', $1) ON CONFLICT DO NOTHING",
        os.urandom(32).hex(),
    )
    version = int((await tx.rows("SELECT value FROM gw_meta WHERE name = 'version'"))[0][0])
    if version > len(MIGRATIONS):
        raise ValueError(
            f"the store has format {version}, and this release reads up to {len(MIGRATIONS)}: upgrade gateway"
        )
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        for statement in filter(str.strip, script.split(";")):
            await tx.run(statement)
        await tx.run("UPDATE gw_meta SET value = $1 WHERE name = 'version'", str(number))


async def seal_key(tx: Transaction) -> bytes:
    """The secret that all replicas of this store share."""
    return bytes.fromhex((await tx.rows("SELECT value FROM gw_meta WHERE name = 'seal_key'"))[0][0])
