import pytest

from gateway.store import Store


@pytest.fixture
async def store(store_url):
    store = Store(store_url)
    yield store
    await store.database.close()
