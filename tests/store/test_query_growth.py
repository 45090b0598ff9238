"""A read's work grows with what it returns, and not with what else is stored. SQLite counts its own steps."""

from gateway.core.items import user_message
from gateway.store import Store
from tests.store.support import saved


async def steps_of(store, read):
    steps = []

    async def count_steps(tx):
        tx.connection.set_progress_handler(lambda: steps.append(1), 1)

    await store.database.read(count_steps)
    await read
    return len(steps)


async def work_at(size):
    """Of the reads that return everything, and of those that return a page."""
    store, id = Store("memory"), None
    conversation = (await store.conversations.create("t", {}, [user_message("x")] * size)).id
    for _ in range(size):
        id = await saved(store, previous_id=id)
    whole = {
        "conversation": store.histories.conversation("t", conversation),
        "chain": store.histories.chain("t", id),
        "chain's status": store.histories.chain_status("t", id),
        "chain's state": store.states.of_chain("t", id),
    }
    pages = {
        "last items": store.conversations.page("t", conversation, None, 5, False),
        "first items": store.conversations.page("t", conversation, None, 5, True),
        "a new item": store.conversations.add("t", conversation, [user_message("y")]),
        "newest responses": store.responses.newest("t", 5),
    }
    work = [{name: await steps_of(store, read) for name, read in reads.items()} for reads in (whole, pages)]
    await store.database.close()
    return work


async def test_history_takes_linear_work_and_a_page_constant_work():
    (few, few_pages), (many, many_pages) = await work_at(30), await work_at(300)
    assert [name for name in few if many[name] > 11 * few[name]] == []
    assert [name for name in few_pages if many_pages[name] > 1.2 * few_pages[name]] == []
