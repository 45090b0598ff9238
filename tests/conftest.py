import gc
import os
import shutil
import sys
from contextlib import ExitStack

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.support import Postgres, Process, Server


def pytest_configure():
    """Where an image turns the bytecode cache off, each spawned server would compile all its imports."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports every SDK and framework: millions of objects, of which few are garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def _short_garbage_collections():
    """Walking all objects would stop a test's servers for longer than its leases and timeouts last."""
    yield
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick run has the store's own tests on PostgreSQL, and all others on SQLite alone."""
    for item in items:
        store = item.callspec.params.get("store_url") if hasattr(item, "callspec") else None
        if store == "postgres" and item.path.parent.name != "store":
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def app():
    return Gateway(store="memory", drain=0)


@pytest.fixture
def serve():
    """serve(app) puts any ASGI app on a real socket, and returns a `Server`."""
    with ExitStack() as stack:

        def serve(app, key=None):
            server = Server(stack.enter_context(running(app)), key)
            stack.callback(server.http.close)
            return server

        yield serve


@pytest.fixture
def spawn(tmp_path):
    """spawn(*args) runs `gateway serve ARGS` in tmp_path, and returns a `Process`."""
    with ExitStack() as stack:

        def spawn(*args, **options):
            process = Process(*args, cwd=tmp_path, **options)
            stack.callback(process.kill)
            return process

        yield spawn


@pytest.fixture(scope="session")
def _cluster():
    if not Postgres.binaries():
        pytest.skip("PostgreSQL is not installed")
    # Each test makes a database of 300 files, which a disk takes up to half a second to delete.
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    cluster = Postgres(parent_folder="/dev/shm" if has_room else None)
    # After a crash, a start would sync the files of every test so far, for longer than pg_ctl waits.
    cluster.execute("ALTER SYSTEM SET fsync = off")
    yield cluster
    cluster.remove()


@pytest.fixture(scope="module")
def postgres(_cluster):
    """The shared cluster. A module's databases are dropped after it, so that it stays small."""
    yield _cluster
    _cluster.drop_databases()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty store of each kind that processes can share."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()
