import asyncio
import shutil

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import Gateway, GatewayError, MCPServer, Reasoning, ToolCall, ToolResult, Usage
from gateway.http.inspector.handlers import PAGE_SIZE
from gateway.testing import running
from tests.tools.mcp_server import build

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def make_app(**settings):
    app = Gateway(**{"store": "memory", "drain": 0, **settings})

    @app.agent("echo")
    async def echo(ctx):
        yield Reasoning("thinking")
        yield f"{len(await ctx.history())} before {await ctx.input_text()}"
        yield Usage(1234, 56)

    @app.agent("slow")
    async def slow(ctx):
        yield "so far"
        await asyncio.sleep(60)

    @app.agent("caller")
    async def caller(ctx):
        [item] = await ctx.input_items()
        if isinstance(item, ToolResult):
            raise GatewayError(f"It says {item.text}")
        yield ToolCall("look", {"at": MARKUP})

    return app


def test_files_are_public_and_data_is_the_tenants(serve):
    server = serve(make_app(tenant=["a=key-a", "b=key-b"]))
    a, b = server.with_key("key-a"), server.with_key("key-b")
    id = a.post("/responses", model="echo", input="hi").json()["id"]
    assert "default-src 'none'" in server.http.get("/ui/").headers["content-security-policy"]
    for path in ("/ui/%2e%2e/settings.py", "/ui/nothing.js", "/ui/api/"):
        assert server.http.get(path).status_code == 404
    assert server.http.get("/ui/api/responses").status_code == 401
    assert [who.http.get(f"/ui/api/responses/{id}").status_code for who in (server, a, b)] == [401, 200, 404]
    assert [len(who.http.get("/ui/api/responses").json()["data"]) for who in (a, b)] == [1, 0]


def test_pages_hold_each_response_once(serve, store_url):
    server = serve(make_app(store=store_url))
    ids = [server.post("/responses", model="echo", input="hi").json()["id"] for _ in range(PAGE_SIZE + 2)]
    with server.http.stream("POST", "/responses", json={"model": "slow", "input": "a", "stream": True}):
        first = server.http.get("/ui/api/responses").json()
    second = server.http.get("/ui/api/responses", params={"before": first["next"]}).json()
    assert [each["id"] for each in first["data"] + second["data"]] == ids[::-1]
    assert second["next"] is None
    for bad in ("soon", "nan"):
        assert server.http.get("/ui/api/responses", params={"before": bad}).status_code == 400


@pytest.fixture(scope="module")
def playwright():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    return pytest.importorskip("playwright.sync_api")


@pytest.fixture(scope="class")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def expect(playwright):
    playwright.expect.set_options(timeout=15_000)
    return playwright.expect


@pytest.fixture
def page(browser, serve):  # after `serve`, so that it closes before the servers do
    page, faults = browser.new_page(viewport={"width": 1300, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))

    def heard(line):
        if line.type in ("error", "warning") and "Failed to load resource" not in line.text:
            faults.append(line.text)

    page.on("console", heard)
    yield page
    page.close()
    assert not faults


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


class TestInChromium:
    def test_chat_under_a_prefix_with_a_key(self, page, expect, serve):
        app = make_app(api_key="secret")
        server = serve(Starlette(routes=[Mount("/deep/ai", app)], lifespan=app.lifespan))
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{server.url}/deep/ai/ui")
        for key, reason in (("wrong", "needs a key"), ("secret", "refused")):
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.keyboard.type(f"{key}\n")
        expect(page.get_by_label("Model", exact=True)).to_have_value("echo")

        page.get_by_text("Request fields").click()
        page.locator("#fields").fill('{"temperature": 0.2}')
        say(page, "one")
        expect(page.locator("#turns")).to_contain_text("Inspect")
        say(page, MARKUP)
        for pane in ("#turns", "#list", "#facts"):
            expect(page.locator(pane)).to_contain_text(f"3 before {MARKUP}")
        expect(page.locator("#facts tr")).to_contain_text("temperatureignored")
        expect(page.locator(".figures")).to_contain_text("Tokens in1,234Tokens out56")
        assert page.locator("main img, main b").count() == 0
        assert all(url.startswith(f"{server.url}/deep/ai/") and "secret" not in url for url in urls)

    def test_streaming_stopping_and_tool_results(self, page, expect, serve):
        page.goto(f"{serve(make_app()).url}/ui/")
        page.select_option("#model", "slow")
        say(page, "go")
        for pane in ("#turns", "#facts"):
            expect(page.locator(pane)).to_contain_text("so far")
        page.keyboard.press("Escape")
        for pane in ("#turns", "#list", "#facts"):
            expect(page.locator(pane)).to_contain_text("cancelled")
        page.select_option("#model", "caller")
        say(page, "call it")
        expect(page.get_by_placeholder("The result of look")).to_be_visible()
        say(page, "sunny")
        expect(page.locator("#turns .error")).to_have_text("It says sunny")

    def test_approving_and_declining_a_call(self, page, expect, serve):
        paid, app = [], make_app()
        with running(build(paid).streamable_http_app()) as url:
            bank = MCPServer("bank", url=f"{url}/mcp", allowed_tools=["pay"], require_approval=True)
            app.simulator("payer", fast=True, script=[ToolCall("pay", {"amount": 5}), "ok"] * 2, tools=[bank])
            page.goto(f"{serve(app).url}/ui/")
            page.select_option("#model", "payer")
            for number, (button, payments) in enumerate([("Decline", []), ("Approve", [5])], 1):
                say(page, "pay")
                page.get_by_role("button", name=button).click()
                expect(page.locator("#turns").get_by_text("Inspect")).to_have_count(2 * number)
                assert paid == payments
        expect(page.locator("#turns")).to_contain_text("Tools of bank: pay")
        expect(page.locator("#turns button")).to_have_count(0)

    def test_paging_and_cancelling_in_a_narrow_window(self, page, expect, serve):
        server = serve(make_app())
        slow = server.post("/responses", model="slow", input="x" * 500, background=True).json()["id"]
        for _ in range(PAGE_SIZE):
            server.post("/responses", model="echo", input="hi")
        page.set_viewport_size({"width": 360, "height": 640})
        page.goto(f"{server.url}/ui/")
        page.get_by_role("button", name="Responses").click()
        page.get_by_role("button", name="Show older").click()
        expect(page.locator(".row")).to_have_count(PAGE_SIZE + 1)
        page.locator(".row").nth(PAGE_SIZE - 1).focus()
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Cancel run").click()
        expect(page.locator("#facts .title")).to_contain_text("cancelled")
        assert server.http.get(f"/responses/{slow}").json()["status"] == "cancelled"
        assert page.locator("#facts").evaluate("pane => pane.scrollWidth") <= 360
        page.keyboard.press("Escape")
        expect(page.locator(".row").last).to_contain_text("cancelled")
