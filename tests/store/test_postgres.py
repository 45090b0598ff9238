"""PostgreSQL as people run it: pasted URLs, PgBouncer, limited roles, standbys, and a slow start."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gateway.store import Store
from tests.agents import make_app, said
from tests.background import ended, follow, start_stream
from tests.store.proxy import Proxy
from tests.support import Postgres, eventually, free_port, is_listening


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


def check_service(*servers):
    """More requests at once than a pool has connections, and a stream that is logged and followed."""

    def turn(number):
        return servers[number % len(servers)].post("/responses", model="echo", input="x").status_code

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(turn, range(32))) == [200] * 32
    id, _ = start_stream(servers[0], input="3")
    assert follow(servers[-1], id)[-1]["type"] == "response.completed"


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=10",
        "keepalives=1&keepalives_idle=30",
        "sslmode=prefer&channel_binding=prefer",
        "application_name=mine&options=-c%20statement_timeout%3D5000",
        "target_session_attrs=any&client_encoding=utf8",
    ],
)
def test_parameters_of_libpq_work(url, serve, query):
    server = serve(make_app(store=f"{url}?{query}"))
    assert server.post("/responses", model="echo", input="x").json()["status"] == "completed"


@pytest.mark.parametrize(
    "suffix, cause",
    [
        ("?channel_binding=require", "channel_binding=require"),
        ("?connect_timeout=soon", "connect_timeout"),
        ("?pgbouncer=true", "pgbouncer"),
        ("?sslmode=sometimes", "sslmode"),
        ("_missing", "does not exist"),
    ],
)
async def test_url_that_cannot_work_stops_the_start_with_the_cause(url, suffix, cause):
    with pytest.raises(ValueError, match=cause):
        await opened(url + suffix)


async def test_database_that_cannot_hold_all_text_stops_the_start(postgres):
    with pytest.raises(ValueError, match=r"LATIN1.*Use UTF8"):
        await opened(postgres.new_database("-E", "LATIN1", "--locale", "C", "-T", "template0"))


async def opened(url):
    database = Store(url).database
    try:
        await database.open()
    finally:
        await database.close()


def test_not_ready_until_the_store_has_been_reached(url, serve):
    with Proxy(url) as proxy:
        proxy.refuses = True
        server = serve(make_app(store=proxy.url))
        answer = server.http.get("/readiness")
        assert answer.status_code == 503 and "store" in answer.json()["cause"]
        assert server.http.get("/health").status_code == 200
        proxy.refuses = False
        eventually(lambda: server.http.get("/readiness").status_code == 200)
        check_service(server)


@pytest.mark.parametrize("replicas", [1, 2])
def test_role_with_five_connections_serves_all_requests(postgres, serve, replicas):
    role = f"limited{replicas}"
    postgres.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 5")
    url = postgres.new_database("-O", role).replace("postgres@", f"{role}@")
    servers = [serve(make_app(store=url)) for _ in range(replicas)]
    check_service(*servers)


@pytest.fixture
def pgbouncer(postgres, url):
    """The database's URL, by way of PgBouncer in session mode."""
    if not (program := shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text('"postgres" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = session\n"
        )
        user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        with subprocess.Popen([program, "-q", "ini"], cwd=folder, user=user) as process:
            try:
                eventually(lambda: is_listening(port))
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()


def test_pgbouncer_in_session_mode(pgbouncer, serve):
    check_service(serve(make_app(store=pgbouncer)), serve(make_app(store=pgbouncer)))


@pytest.mark.slow
def test_service_returns_after_a_switchover(postgres, serve, request):
    old = Postgres()
    request.addfinalizer(old.remove)
    url = old.new_database()
    new = Postgres(standby_of=old)
    request.addfinalizer(new.remove)
    with Proxy(url) as address:
        server = serve(make_app(store=address.url))
        first = server.post("/responses", model="echo", input="1").json()
        running, _ = start_stream(server, input="50")

        def next_turn():
            return server.post("/responses", model="echo", input="2", previous_response_id=first["id"])

        old.stop("fast")
        new.promote()
        old.start_as_standby_of(new)
        assert [next_turn().status_code for _ in range(3)] == [503] * 3
        address.target_port = new.port  # connections that are open stay with the standby
        eventually(lambda: next_turn().status_code == 200)
        assert said(next_turn().json())[0][0] == "1"
        assert ended(server, running)["status"] == "completed"
        check_service(server)


async def test_what_has_expired_can_be_found_by_an_index(url):
    async def plan(tx):
        await tx.run("SET LOCAL enable_seqscan = off")
        return await tx.rows("EXPLAIN SELECT owner FROM gw_runs WHERE lease_until <= {now}")

    store = Store(url)
    lines = await store.database.write(plan)
    await store.database.close()
    assert any("Index Cond" in line for (line,) in lines)
