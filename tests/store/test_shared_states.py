"""State that a tenant's conversations share: its updates, its limit and its end."""

import asyncio

import pytest

from gateway.core.errors import GatewayError
from gateway.store import Store
from gateway.store.shared_states import MAX_BYTES, SharedState
from tests.store.support import DAY, saved


@pytest.fixture
async def store(store_url):
    yield (store := Store(store_url))
    await store.database.close()


async def state_of(store, tenant, name="user"):
    state = SharedState(store.database, tenant, name)
    await state.update({"name": "Ada"})
    return state


async def test_updates_at_the_same_time_keep_each_others_keys(store):
    state = SharedState(store.database, "t", "user")
    await asyncio.gather(*(state.update({key: 1}) for key in "abcd"))
    assert await state.read() == dict.fromkeys("abcd", 1)


async def test_an_update_over_the_limit_changes_nothing(store):
    state = await state_of(store, "t")
    with pytest.raises(GatewayError, match="over its limit"):
        await state.update({"name": "x" * MAX_BYTES})
    assert await state.read() == {"name": "Ada"}


@pytest.mark.parametrize("last", ["response", "conversation"])
async def test_it_is_erased_with_the_last_thing_that_its_tenant_deletes(store, last):
    own, others = await state_of(store, "t"), await state_of(store, "other")
    deletions = {
        "response": store.responses.delete("t", await saved(store)),
        "conversation": store.conversations.delete("t", (await store.conversations.create("t", {}, [])).id),
    }
    last_deletion, [first_deletion] = deletions.pop(last), deletions.values()
    await first_deletion
    assert await own.read()
    await last_deletion
    assert (await own.read(), await others.read()) == ({}, {"name": "Ada"})


async def test_retention_keeps_only_the_one_that_is_still_read(store):
    read, idle = await state_of(store, "t", "read"), await state_of(store, "t", "idle")
    await store.database.write(lambda tx: tx.run("UPDATE gw_shared_states SET used_at = 1"))
    await read.read()
    await store.janitor.retain(DAY)
    assert (await read.read(), await idle.read()) == ({"name": "Ada"}, {})
