"""SQLite's files: a disk that is full or nearly so, and workers that share them."""

import asyncio
import fcntl
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from gateway.core.items import user_message
from gateway.store import Store
from gateway.store.database import StoreUnavailable
from gateway.store.sqlite.driver import PAGE_BYTES
from tests.agents import make_app
from tests.store.support import DAY, saved

MB = 2**20
DISK_BYTES = 48 * MB


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small disk here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture(params=["new file", "format 2 file"])
def url(request, disk):
    """The files of earlier releases cannot shrink: they were made without auto_vacuum."""
    if request.param == "format 2 file":
        with closing(sqlite3.connect(disk / "store.db")) as database:
            database.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL")
    return f"sqlite:///{disk}/store.db"


@pytest.fixture
async def store(url):
    store = Store(url)
    yield store
    await store.database.close()


def used(disk):
    return shutil.disk_usage(disk).used / DISK_BYTES


def fill_up(disk):
    with suppress(OSError), open(disk / "others", "ab", buffering=0) as file:
        while True:
            file.write(bytes(MB))


def holds(disk, text):
    return any(text.encode() in file.read_bytes() for file in disk.glob("store.db*"))


def new_text(size):
    """Equal text would be stored once."""
    return os.urandom(8).hex().ljust(size, "x")


async def fill_store(store, size, **fields):
    ids = []
    with suppress(StoreUnavailable):
        while True:
            ids.append(await saved(store, text=new_text(size), **fields))
    return ids


async def test_sweep_frees_a_disk_that_is_over_half_full_of_expired_rows(store, disk):
    count = int(DISK_BYTES * 0.55 / 200_000)
    for _ in range(count):
        await saved(store, text="EXPIRED" + new_text(200_000), age=2 * DAY)
    await store.janitor.retain(DAY)
    assert await store.responses.newest("t", 1) == [] and not holds(disk, "EXPIRED")
    for _ in range(count):
        await saved(store, text=new_text(200_000))


async def test_sweep_frees_a_disk_that_the_store_has_filled_time_after_time(store):
    counts = []
    for _ in range(2):
        counts.append(len(await fill_store(store, 200_000, age=2 * DAY)))
        await store.janitor.retain(DAY)
        assert await store.responses.newest("t", 1) == []
    assert min(counts) * 200_000 > DISK_BYTES / 2


@pytest.mark.parametrize("url", ["new file"], indirect=True)
async def test_a_new_file_gives_its_room_back(store, disk):
    await fill_store(store, 200_000, age=2 * DAY)
    await store.janitor.retain(DAY)
    assert used(disk) < 0.4  # the reserve, and pages that are kept for reuse


@pytest.mark.parametrize("size", [1000, 12 * MB], ids=["small", "larger than the reserve"])
async def test_deleting_works_on_a_disk_that_others_have_filled(store, disk, size):
    ids = [await saved(store, text="ERASE-ME" * (size // 8)), await saved(store, text="ERASE-ME")]
    conversation = await store.conversations.create("t", {}, [user_message("ERASE-ME")])
    kept = await saved(store, text="kept")
    await store.responses.delete("t", await saved(store))  # leaves the WAL no room of its own
    for id in ids:
        fill_up(disk)
        assert await store.responses.delete("t", id)
    fill_up(disk)
    await store.conversations.delete("t", conversation.id)
    assert not holds(disk, "ERASE-ME")
    assert [record.id for record in await store.responses.newest("t", 9)] == [kept]
    assert await store.database.rows("PRAGMA integrity_check") == [("ok",)]


def test_client_frees_a_full_disk_by_deleting(url, serve):
    server, ids = serve(make_app(store=url)), []
    while (answer := server.post("/responses", model="echo", input=new_text(500_000))).status_code == 200:
        ids.append(answer.json()["id"])
    assert answer.status_code == 503
    assert [server.http.delete(f"/responses/{id}").status_code for id in ids[:8]] == [200] * 8
    assert server.post("/responses", model="echo", input=new_text(500_000)).status_code == 200


async def test_store_opens_on_a_full_disk_and_can_delete(store, disk):
    id = await saved(store)
    await store.database.close()
    fill_up(disk)
    assert await store.responses.delete("t", id)


async def test_no_commit_or_checkpoint_overlaps_another_workers(tmp_path):
    """Before 3.51.3, SQLite can lose committed pages when two connections do these at the same instant."""
    store = Store(f"sqlite:///{tmp_path}/store.db")
    id = await saved(store)

    def files():
        return [(tmp_path / name).read_bytes() for name in ("store.db", "store.db-wal")]

    for change in (lambda: saved(store), lambda: store.responses.delete("t", id), store.database.close):
        with open(tmp_path / "store.db-lock") as other_worker:
            fcntl.flock(other_worker, fcntl.LOCK_EX)
            before, changing = files(), asyncio.create_task(change())
            await asyncio.sleep(0.1)
            assert not changing.done() and files() == before
        await changing
    assert not os.path.exists(tmp_path / "store.db-wal")
