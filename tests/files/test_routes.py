import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema_rs
import openai
import pytest

from gateway import Gateway
from gateway.store import Store
from gateway.store.files.records import CHUNK_BYTES
from tests.support import SERVERS, eventually
from tests.vendor import shared

KEYS = {"acme": "a", "other": "b"}
FORM = {"content-type": "multipart/form-data; boundary=B"}
FILE_HEAD = b'--B\r\ncontent-disposition: form-data; name="file"; filename="a.bin"\r\n\r\n'
PURPOSE_AND_END = b'\r\n--B\r\ncontent-disposition: form-data; name="purpose"\r\n\r\nvision\r\n--B--\r\n'


@pytest.fixture
def start(serve):
    def start(store="memory", **settings):
        app = Gateway(store=store, drain=0, tenant=KEYS, **settings)
        server = serve(app, "a")
        server.app = app
        return server

    return start


def upload(server, content=b"hello", name="a.txt", **options):
    return server.openai.files.create(file=(name, content), **{"purpose": "user_data"} | options)


def on_loop(server, work):
    return asyncio.run_coroutine_threadsafe(work, server.app.loop).result()


async def row_counts(database):
    tables = ("gw_files", "gw_file_chunks", "gw_file_totals")
    return [(await database.rows(f"SELECT count(*) FROM {table}"))[0][0] for table in tables]


def rows(server):
    return on_loop(server, row_counts(server.app.runtime.store.database))


def begin_upload(server):
    """A connection that has sent three chunks' worth of a larger file."""
    connection = server.connect()
    head = "POST /files HTTP/1.1\r\nhost: localhost\r\nx-api-key: a\r\ncontent-length: 9000000\r\n"
    connection.sendall(f"{head}content-type: {FORM['content-type']}\r\n\r\n".encode() + FILE_HEAD)
    connection.sendall(bytes(3 * CHUNK_BYTES))
    return connection


def test_all_five_operations(start, store_url):
    server = start(store_url)
    files, data = server.openai.files, random.Random(1).randbytes(5 * CHUNK_BYTES + 1)
    sizes = [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, len(data)]
    made = [upload(server, data[:size], "résumé.bin") for size in sizes]
    assert [(each.bytes, each.filename) for each in made] == [(size, "résumé.bin") for size in sizes]
    assert [files.retrieve(each.id) for each in made] == made
    assert all(files.content(each.id).read() == data[: each.bytes] for each in made)
    picture = upload(server, purpose="vision")
    assert list(files.list(order="asc", limit=2)) == [*made, picture]
    assert list(files.list(purpose="vision")) == [picture]
    deleted = [
        files.delete(each.id).id for each in files.list(limit=2)
    ]  # each cursor is gone when it is used
    assert deleted == [each.id for each in [*made, picture]][::-1]
    assert rows(server) == [0, 0, 0]


def test_another_tenants_file_answers_as_an_unknown_one(start):
    server = start()
    id, stranger = upload(server).id, server.with_key("b")
    for method, path in [("GET", "/files/{}"), ("GET", "/files/{}/content"), ("DELETE", "/files/{}")]:
        theirs, unknown = (stranger.http.request(method, path.format(each)) for each in (id, "x"))
        assert (theirs.status_code, theirs.text.replace(id, "x")) == (404, unknown.text)
    assert stranger.openai.files.list().data == []
    assert server.openai.files.content(id).text == "hello"


def test_answers_fit_the_vendors_spec(start):
    spec = json.loads(shared("specs/agents/openai-files-batches-webhooks.json").read_text())
    server = start()
    empty = server.http.get("/files").json()
    id = upload(server, expires_after={"anchor": "created_at", "seconds": 3600}).id
    upload(server)
    for name, answer in [
        ("ListFilesResponse", empty),
        ("ListFilesResponse", server.http.get("/files").json()),
        ("OpenAIFile", server.http.get(f"/files/{id}").json()),
        ("DeleteFileResponse", server.http.delete(f"/files/{id}").json()),
    ]:
        jsonschema_rs.validate(
            {"$ref": f"#/components/schemas/{name}", "components": spec["components"]}, answer
        )


@pytest.mark.parametrize(
    ("name", "declared", "content", "stored_name", "served"),
    [
        ("a.html", "text/html", b"<script>", "a.html", "application/octet-stream"),
        ("a.svg", "image/svg+xml", b"<svg/>", "a.svg", "application/octet-stream"),
        ("a.js", None, b"alert()", "a.js", "application/octet-stream"),
        ("upload", "application/octet-stream", b"\x89PNG\r\n\x1a\n", "upload", "image/png"),
        ("../../é;x.csv", "application/octet-stream", b"a,b", "é;x.csv", "text/csv"),
        ("..", "nonsense", b"text", "file", "text/plain"),
    ],
)
def test_a_download_is_never_a_page(start, name, declared, content, stored_name, served):
    server = start()
    file = server.http.post(
        "/files", files={"file": (name, content, declared)}, data={"purpose": "vision"}
    ).json()
    headers = server.http.get(f"/files/{file['id']}/content").headers
    assert (file["filename"], headers["content-type"]) == (stored_name, served)
    assert headers["content-disposition"].split(";")[:-1] == ["attachment"]
    assert headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in headers["content-security-policy"]
    assert server.http.head(f"/files/{file['id']}/content").headers["content-length"] == str(len(content))


def test_a_form_reads_the_same_however_it_is_split(start):
    server, chance = start(), random.Random(2)
    for _ in range(10):
        content = b"".join(chance.choices([b"\r\n", b"--", b"\r\n--", b"\r\n--Bx", b"a"], k=12))
        body = FILE_HEAD + content + PURPOSE_AND_END
        cuts = sorted(chance.sample(range(1, len(body)), 40))
        pieces = (body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        id = server.http.post("/files", content=pieces, headers=FORM).json()["id"]
        assert server.http.get(f"/files/{id}/content").content == content


def test_a_bad_upload_names_its_cause_and_leaves_nothing(start):
    server, large = start(), ("a", bytes(2 * CHUNK_BYTES))
    good = {"files": {"file": large}, "data": {"purpose": "vision"}}
    expiry = {"purpose": "vision", "expires_after[anchor]": "created_at"}
    for request, cause in [
        ({"json": {}}, "multipart/form-data"),
        ({"files": {"file": large}}, "'purpose' must be one of"),
        (good | {"data": {"purpose": "fun"}}, "'purpose' must be one of"),
        (good | {"data": {"purpose": "vision", "colour": "red"}}, "colour"),
        (good | {"data": expiry | {"expires_after[seconds]": "0"}}, "seconds"),
        (good | {"data": {"purpose": "vision", "expires_after[seconds]": "9"}}, "anchor"),
        (good | {"files": [("file", large), ("file", large)]}, "twice"),
        (good | {"files": {"file": (None, "text")}}, "must be a file"),
        ({"files": {"purpose": (None, "vision")}}, "'file' is required"),
        ({"content": FILE_HEAD + large[1], "headers": FORM}, "ends before its last boundary"),
        ({"content": b"--B\r\nno header\r\n\r\n", "headers": FORM}, "cannot be read"),
        ({"content": b"--B\r\na: b\r\n\r\nx\r\n--B--", "headers": FORM}, "no name"),
    ]:
        refusal = server.http.post("/files", **request)
        assert (refusal.status_code, cause in refusal.json()["error"]["message"]) == (400, True), refusal.text
    assert rows(server) == [0, 0, 0]
    for query in ("limit=0", "limit=10001", "order=up", "after=%00"):
        assert server.http.get(f"/files?{query}").json()["error"]["param"] == query.partition("=")[0]


@pytest.mark.slow
def test_the_limits_hold_for_uploads_at_once(start, store_url):
    size = CHUNK_BYTES + 10
    server = start(store_url, max_file_bytes=size, max_tenant_file_bytes=2 * size)
    unannounced = iter([FILE_HEAD, bytes(size + 1), PURPOSE_AND_END])
    for content in (unannounced, FILE_HEAD + bytes(2 * size) + PURPOSE_AND_END):
        refusal = server.http.post("/files", content=content, headers=FORM)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (413, "file_too_large")

    def attempt(_=None, server=server):
        return server.http.post("/files", content=FILE_HEAD + bytes(size) + PURPOSE_AND_END, headers=FORM)

    with ThreadPoolExecutor(4) as pool:
        accepted = sum(answer.is_success for answer in pool.map(attempt, range(4)))
    assert accepted <= 2
    assert [attempt().status_code for _ in range(3 - accepted)] == [200] * (2 - accepted) + [413]
    assert attempt(server=server.with_key("b")).is_success
    server.openai.files.delete(server.openai.files.list().data[0].id)
    assert attempt().is_success


@pytest.mark.slow
def test_an_upload_that_breaks_off_or_stalls_leaves_nothing(start, store_url):
    server = start(store_url, body_timeout=1)
    with begin_upload(server):
        eventually(lambda: rows(server)[1] == 2)
        assert server.openai.files.list().data == []
    eventually(lambda: rows(server) == [0, 0, 0])
    with begin_upload(server) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 408")
    assert rows(server) == [0, 0, 0]


def test_expiry_and_retention_erase_the_content(start, tmp_path):
    server = start(f"sqlite:///{tmp_path}/store.db")
    store, files = server.app.runtime.store, server.openai.files
    brief = upload(server, b"FIRST SECRET", expires_after={"anchor": "created_at", "seconds": 3600})
    idle, used = upload(server, b"SECOND SECRET"), upload(server, purpose="batch")
    assert (brief.expires_at, idle.expires_at) == (brief.created_at + 3600, None)
    assert used.expires_at == used.created_at + 30 * 86400
    aging = "UPDATE gw_files SET expires_at = expires_at - 3601, used_at = used_at - 3601"
    on_loop(server, store.database.write(lambda tx: tx.run(aging)))
    with pytest.raises(openai.NotFoundError):
        files.content(brief.id)
    files.content(used.id)
    on_loop(server, store.janitor.expire())
    assert rows(server) == [2, 2, 1]
    on_loop(server, store.janitor.retain(3600))
    assert [each.id for each in files.list()] == [used.id]
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.glob("store.db*"))


def test_a_memory_store_forgets_its_oldest_files(start, monkeypatch):
    monkeypatch.setattr("gateway.store.sqlite.driver.MEMORY_BYTES", 5 * 2**20)
    server = start()
    made = [upload(server, bytes(3 * 2**19)).id for _ in range(4)]
    on_loop(server, server.app.runtime.store.janitor.make_room())
    assert [each.id for each in server.openai.files.list(order="asc")] in (made[2:], made[3:])


@pytest.mark.slow
def test_kill_9_keeps_what_was_acknowledged_and_leaves_no_half_upload(spawn, store_url):
    arguments = ("--store", store_url, "--api-key", "a", "--body-timeout", 1, "--lease", 0.2)
    server = spawn(*arguments, key="a")
    kept = upload(server)

    def after(work):
        async def run():
            store = Store(store_url)
            try:
                await work(store)
                return await row_counts(store.database)
            finally:
                await store.database.close()

        return asyncio.run(run())

    with begin_upload(server):
        eventually(lambda: after(lambda store: asyncio.sleep(0))[:2] == [2, 3])
        server.kill()
    assert after(lambda store: asyncio.sleep(0))[0] == 2
    again = spawn(*arguments, key="a").openai.files
    assert (list(again.list()), again.content(kept.id).text) == ([kept], "hello")
    eventually(lambda: after(lambda store: store.janitor.expire()) == [1, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("asgi_server", SERVERS)
def test_memory_does_not_grow_with_the_file(spawn, store_url, asgi_server):
    server = spawn("--store", store_url, "--server", asgi_server)

    def peak_after(mebibytes):
        body = (piece for piece in [FILE_HEAD, *[bytes(2**20)] * mebibytes, PURPOSE_AND_END])
        id = server.http.post("/files", content=body, headers=FORM).json()["id"]
        with server.http.stream("GET", f"/files/{id}/content") as download:
            assert sum(map(len, download.iter_raw())) == mebibytes * 2**20
        with open(f"/proc/{server.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    small = peak_after(5)
    assert peak_after(100) < small + 30


@pytest.mark.slow
@pytest.mark.parametrize("asgi_server", SERVERS)
def test_a_download_of_a_file_that_is_deleted_meanwhile_does_not_look_whole(spawn, asgi_server):
    server = spawn("--server", asgi_server)
    id = upload(server, bytes(40 * 2**20)).id
    with server.http.stream("GET", f"/files/{id}/content") as download:
        server.openai.files.delete(id)
        with pytest.raises(httpx.RemoteProtocolError):
            download.read()
