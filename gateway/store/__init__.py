"""Responses, items, conversations, event logs and leases: the logic once, over SQLite and PostgreSQL."""

from gateway.store.conversations import Conversations
from gateway.store.database import Database
from gateway.store.files.files import Files
from gateway.store.histories import Histories
from gateway.store.inbox import Inbox
from gateway.store.janitor import Janitor
from gateway.store.log import EventLog
from gateway.store.orphans import Orphans
from gateway.store.pauses import Pauses
from gateway.store.references import References
from gateway.store.responses import Responses, erase_turns
from gateway.store.runs import Runs
from gateway.store.schema import seal_key
from gateway.store.search.indexer import Indexer
from gateway.store.states import States
from gateway.store.steps import Journals
from gateway.store.timelines.timelines import Timelines
from gateway.store.webhooks import Webhooks


class Store:
    def __init__(self, url: str, lease: float = 10, max_history_bytes: int = 2**62) -> None:
        self.database = _database(url, lease)
        self.responses = Responses(self.database)
        self.conversations = Conversations(self.database, erase_turns)
        self.histories = Histories(self.database, max_history_bytes)
        self.references = References(self.database)
        self.runs = Runs(self.database, lease)
        self.orphans = Orphans(self.database, lease)
        self.log = EventLog(self.database)
        self.journals = Journals(self.database)
        self.pauses = Pauses(self.database)
        self.inbox = Inbox(self.database)
        self.states = States(self.database)
        self.webhooks = Webhooks(self.database)
        self.files = Files(self.database, seal_key)
        self.indexer = Indexer(self.database, self.responses.each_with_input)
        self.timelines = Timelines(self.database)
        self.janitor = Janitor(self.database)


def _database(url: str, lease: float) -> Database:
    if url == "memory" or url.startswith("sqlite:///"):
        from gateway.store.sqlite.driver import SQLite

        return SQLite(None if url == "memory" else url.removeprefix("sqlite:///"))
    if url.startswith(("postgresql://", "postgres://")):
        try:
            from gateway.store.postgres.driver import Postgres
        except ModuleNotFoundError:
            raise ValueError("a PostgreSQL store needs the 'postgres' extra: pip install asyncpg") from None
        return Postgres(url, lease)
    raise ValueError("store must be sqlite:///FILE, postgresql://… or memory")
