"""The page, in Chromium."""

import asyncio
import json
import re
import shutil
import signal
from contextlib import ExitStack

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway.http.inspector.responses import PAGE_SIZE
from gateway.http.inspector.threads import PAGE_TURNS
from tests.inspector.agents import MARKUP, make_app, say
from tests.isolation import isolated
from tests.real_model import CITY, install_model, llama_server
from tests.support import eventually, free_port

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)


@pytest.fixture(scope="class")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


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


def send(page, text, model=None, answer=None):
    """With `answer`, it waits for a turn that ends so."""
    if model:
        page.select_option("#model", model)
    page.fill("#message", text)
    page.keyboard.press("Enter")
    if answer:
        expect(page.locator("#turns .turn").last).to_contain_text(answer)
        expect(page.locator("#send")).to_be_visible()


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def use_key(page, key):
    page.fill("#key", key)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def look_again(page):
    page.evaluate("dispatchEvent(new Event('focus'))")


def newest(server):
    return server.http.get("/ui/api/responses").json()["data"][0]


@isolated()
class TestInChromium:
    def test_chat_under_a_prefix_with_a_key(self, page, serve):
        app = make_app(api_key="secret")
        server = serve(Starlette(routes=[Mount("/deep/ai", app)], lifespan=app.lifespan))
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{server.url}/deep/ai/ui#q=before")
        for key, reason in (("wrong", "needs a key"), ("secret", "refused")):
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            use_key(page, key)
        expect(page.locator("#model")).to_have_value("echo")
        expect(page.locator("#search")).to_have_value("before")
        page.get_by_text("Request fields").click()
        page.fill("#fields", '{"temperature": 0.2}')
        send(page, "one", answer="0 before one")
        send(page, MARKUP)
        for pane in ("#turns", "#list", "#facts"):
            expect(page.locator(pane)).to_contain_text(f"3 before {MARKUP}")
        expect(page.locator("#facts tr")).to_contain_text("temperatureignored")
        expect(page.locator(".figures")).to_contain_text("Tokens in1,234Tokens out56")
        expect(page.locator("#message")).to_be_focused()
        assert page.locator("main img, main b").count() == 0
        assert all(url.startswith(f"{server.url}/deep/ai/") and "secret" not in url for url in urls)

    def test_another_key_gets_a_clean_screen_and_the_run_goes_on(self, page, serve):
        server = serve(make_app(tenant=["a=key-a", "b=key-b"]), "key-a")
        page.goto(f"{server.url}/ui/")
        use_key(page, "key-a")
        page.get_by_text("Request fields").click()
        page.fill("#fields", '{"instructions": "private"}')
        send(page, "private", "waiter")
        expect(page.locator("#turns")).to_contain_text("so far")
        page.fill("#message", "a private draft")
        page.fill("#search", "private")
        for cancel in (lambda: press(page, "Cancel"), lambda: page.keyboard.press("Escape")):
            press(page, "API key")
            page.keyboard.type("half a key")
            cancel()
            expect(page.locator("#change-key")).to_be_focused()
        expect(page.locator("#message")).to_have_value("a private draft")
        press(page, "API key")
        expect(page.locator("#key")).to_have_value("")
        use_key(page, "key-b")
        expect(page.locator("#list-note")).to_contain_text("Nothing is stored yet")
        assert "private" not in page.content() + page.url
        assert [page.input_value(box) for box in ("#message", "#fields", "#search")] == ["", "", ""]
        assert newest(server)["status"] == "in_progress"

    def test_only_stop_cancels_and_a_failed_stop_says_so(self, page, serve):
        server = serve(make_app())
        other = say(server, "other")
        page.goto(f"{server.url}/ui/")
        send(page, "go", "waiter")
        for pane in ("#turns", "#facts"):
            expect(page.locator(pane)).to_contain_text("Waiting for a word")
        running_chat = page.url
        page.get_by_text(other).click()
        page.keyboard.press("Escape")
        expect(page.locator("#facts")).to_contain_text("Open a response")
        page.keyboard.press("Escape")
        press(page, "New chat")
        expect(page.locator("#welcome")).to_be_visible()
        page.goto(running_chat)
        expect(page.locator("#turns")).to_contain_text("so far")
        page.context.set_offline(True)
        press(page, "Stop")
        expect(page.locator("#chat-trouble")).to_contain_text("The run was not stopped")
        assert newest(server)["status"] == "in_progress"
        page.context.set_offline(False)
        press(page, "Stop")
        for pane in ("#turns", "#list", "#facts"):
            expect(page.locator(pane)).to_contain_text("cancelled")
        expect(page.locator("#message")).to_be_focused()

    @pytest.mark.parametrize(
        ("store_url", "model"), [("sqlite", "payer"), ("postgres", "clerk")], indirect=["store_url"]
    )
    def test_each_approval_is_answered_by_itself_and_survives_going_offline(
        self, page, serve, store_url, model
    ):
        app = make_app(store=store_url)
        page.goto(f"{serve(app).url}/ui/")
        send(page, "pay", model)
        forms = page.locator("#prompts form")
        expect(forms).to_have_count(2)
        page.context.set_offline(True)
        press(forms.nth(1), "Approve")
        expect(forms.nth(1).get_by_role("alert")).to_have_text("The server cannot be reached.")
        expect(forms.nth(1).get_by_role("button", name="Approve")).to_be_focused()
        expect(page.locator("#turns")).not_to_contain_text("Approved")
        page.context.set_offline(False)
        page.reload()
        press(forms.filter(has_text='"amount":7'), "Approve")
        expect(page.locator("#facts .timeline")).to_contain_text("tool pay")
        expect(forms).to_have_count(1)
        expect(page.locator("#message")).to_be_focused()
        assert app.paid == [7]
        press(page, "New chat")
        page.locator(".row").first.click()
        press(page.locator("#facts"), "Decline")
        expect(page.locator("#facts")).to_contain_text(re.compile("completed.*Declined.*Paid"))
        expect(page.locator("#detail-title")).to_be_focused()
        assert app.paid == [7]

    def test_each_call_and_each_question_gets_its_own_answer(self, page, serve):
        page.goto(f"{serve(make_app()).url}/ui/")
        prompts = page.locator("#prompts")
        send(page, "call", "caller")
        prompts.get_by_label("The result of weather").fill("sunny")
        page.keyboard.press("Enter")
        expect(prompts.get_by_label("The result of clock")).to_be_focused()
        page.keyboard.type("noon\n")
        expect(page.locator("#turns")).to_contain_text("sky is sunny and hour is nooncompleted")
        press(page, "New chat")
        send(page, "order", "asker")
        size = prompts.get_by_label("Question size")
        size.get_by_role("textbox").fill("many")
        press(size, "Answer")
        expect(size.get_by_role("alert")).to_contain_text("does not fit its schema")
        size.get_by_role("textbox").fill("13")
        prompts.get_by_label("Question name").get_by_role("textbox").fill("42")
        page.keyboard.press("Enter")
        expect(prompts.locator("form")).to_have_count(1)
        expect(size.get_by_role("textbox")).to_have_value("13")
        press(size, "Answer")
        expect(page.locator("#turns .error")).to_have_text("Not thirteen.")
        size.get_by_role("textbox").fill("2")
        page.keyboard.press("Enter")
        expect(page.locator("#turns")).to_contain_text("2 for 42")

    def test_a_stream_goes_on_after_the_server_is_killed(self, page, spawn, tmp_path):
        (tmp_path / "agent.py").write_text(KILLED_AGENT)
        arguments = (
            "agent.py",
            "--port",
            free_port(),
            "--store",
            f"sqlite:///{tmp_path}/store.db",
            "--lease",
            1,
        )
        server = spawn(*arguments)
        page.goto(f"{server.url}/ui/")
        send(page, "first", "worker")
        expect(page.locator("#facts .timeline")).to_contain_text("step work")
        server.kill()
        expect(page.locator("#turns")).to_contain_text("Reconnecting")
        (tmp_path / "go").touch()
        spawn(*arguments)
        expect(page.locator("#turns .foot")).to_contain_text("completed")
        expect(page.locator("#turns .output")).to_have_text("assistantBegun with 0.assistantEnded.")
        expect(page.locator("#facts .timeline")).to_contain_text(
            re.compile("cut off.*after its server stopped")
        )
        expect(page.locator("#send")).to_be_visible()
        send(page, "second", answer="Begun with 3.")

    def test_the_list_is_searched_and_keeps_its_place(self, page, serve, postgres):
        server = serve(make_app(store=postgres.new_database()))
        ids = [say(server, f"old n{number}") for number in range(13)]
        rows = page.locator(".row")
        with ExitStack() as stack:
            body = {"model": "waiter", "input": "a", "stream": True}
            runs = [
                stack.enter_context(server.http.stream("POST", "/responses", json=body)) for _ in range(32)
            ]
            for lines in (runs := [run.iter_lines() for run in runs]):
                next(lines)
            page.goto(f"{server.url}/ui/")
            expect(rows).to_have_count(13)
        expect(rows.first).to_contain_text(re.compile(f"old n12.*{ids[12]}"))
        eventually(
            lambda: len(server.http.get("/ui/api/responses?status=cancelled").json()["data"]) == PAGE_SIZE
        )
        page.reload()
        press(page, "Show older")
        expect(rows).to_have_count(45)
        expect(rows.nth(PAGE_SIZE)).to_be_focused()
        place = rows.nth(PAGE_SIZE).bounding_box()
        for _ in range(PAGE_SIZE + 5):
            say(server, "new")
        look_again(page)
        expect(rows).to_have_count(45 + PAGE_SIZE)
        assert page.locator(":focus").bounding_box() == pytest.approx(place, abs=1)
        press(page, "Show older")
        expect(rows).to_have_count(80)
        expect(page.locator(".gap")).to_have_count(0)

        page.get_by_label("Filter by status").select_option("completed")
        page.get_by_label("Filter by model").select_option("echo")
        page.get_by_label("Filter by time").select_option("hour")
        page.fill("#search", "OLD")
        expect(rows).to_have_count(13)
        page.reload()
        expect(rows).to_have_count(13)
        page.fill("#search", ids[3])
        expect(rows).to_have_text([re.compile("old n3")])
        expect(page.locator("#search")).to_be_focused()
        page.fill("#search", "")
        page.get_by_label("Filter by time").select_option("between")
        page.fill("#to", "2020-01-01T00:00")
        expect(page.locator("#list-note")).to_contain_text("No stored response matches")

    def test_a_conversation_is_opened_continued_and_forked(self, page, serve):
        server = serve(make_app())
        conversation = server.post("/conversations").json()["id"]
        ids = [
            say(server, f"t{number}", conversation=conversation, instructions="Be brief.")
            for number in range(PAGE_TURNS + 1)
        ]
        turns = page.locator("#turns .turn")
        page.goto(f"{server.url}/ui/#{ids[3]}")
        page.get_by_role("link", name="Open conversation").click()
        expect(turns).to_have_count(PAGE_TURNS)
        press(page, "Show earlier turns")
        expect(turns.first).to_contain_text("0 before t0")
        send(page, "more", answer="63 before more")
        assert server.http.get(f"/responses/{newest(server)['id']}").json()["instructions"] == "Be brief."
        turns.nth(1).get_by_role("link", name="Fork").click()
        expect(page.locator("#fork-note")).to_be_visible()
        expect(page.locator("#message")).to_be_focused()
        send(page, "aside", answer="6 before aside")
        page.reload()
        expect(turns).to_have_count(3)
        page.get_by_text("State", exact=True).click()
        expect(page.locator("#state-content")).to_have_text('{ "heard": [ "t0", "t1", "aside" ] }')
        page.go_back()
        expect(turns.last).to_contain_text("63 before more")

        page.get_by_text("Request fields").click()
        for field, id, before in [("conversation", conversation, 66), ("previous_response_id", ids[0], 3)]:
            press(page, "New chat")
            page.fill("#fields", f'{{"{field}": "{id}"}}')
            send(page, "a", answer=f"{before} before a")
            send(page, "b", answer=f"{before + 3} before b")

    def test_a_traceback_usage_and_an_odd_address(self, page, serve):
        app = make_app()
        app.upstream("gone", f"http://127.0.0.1:{free_port()}/v1", retries=0)
        server = serve(app)
        page.goto(f"{server.url}/ui/#100%")
        expect(page.locator("#facts")).to_have_text("Response with id '100%' not found.")
        send(page, "hi", "billing")
        expect(page.locator(".exception")).to_contain_text(
            re.compile("KeyError: 'usd-secret'.*in billing", re.S)
        )
        expect(page.locator(".timeline li")).to_contain_text(
            ["billing", "step load", "model brain", "failed"]
        )
        expect(page.locator("#send")).to_be_visible()
        send(page, "hi", "gone", answer="failed")
        eventually(lambda: len(server.http.get("/ui/api/usage").json()["series"]) > 1)
        press(page, "Usage")
        page.get_by_label("Period").select_option("7")
        page.reload()
        expect(page.locator(".plot").last.locator(".column")).to_have_count(7)
        expect(page.locator(".plot").last.locator(".column span")).to_have_count(1)
        expect(page.locator("#usage tr").last).to_contain_text("gone/1down")

    def test_the_operator_finds_another_tenants_traceback(self, page, serve):
        server = serve(make_app(api_key="op", tenant=["acme=key-a"]), "key-a")
        page.goto(f"{server.url}/ui/#q={say(server, 'hi', 'billing')}")
        use_key(page, "op")
        page.get_by_text("Of the tenant acme").click()
        expect(page.locator(".exception")).to_contain_text("KeyError")
        expect(page.locator("#facts")).to_contain_text(re.compile("Tenantacme.*step convert", re.S))
        expect(page.locator("#facts .button, #cancel:visible")).to_have_count(0)

    def test_a_model_that_a_reload_adds_is_listed(self, page, spawn, tmp_path):
        config, table = tmp_path / "gateway.toml", '[models.{}]\nurl = "http://127.0.0.1:{}/v1"\n'
        config.write_text(table.format("one", free_port()))
        server = spawn("gateway.toml")
        page.goto(f"{server.url}/ui/")
        expect(page.locator("#model")).to_have_value("one")
        config.write_text(table.format("two", free_port()) + config.read_text())
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "two" in server.http.get("/models").text)
        page.focus("#model")
        expect(page.locator("#model option")).to_contain_text(["two"])
        expect(page.locator("#model")).to_have_value("one")

    def test_markdown_is_rendered_and_harmless(self, page, serve):
        server = serve(make_app())
        text = (
            "# Title\n\n**b** &amp; `c`\n\n"
            "3. three\n\n|a|\n|-:|\n|1|\n\n```\n<i>\n```\n\n<script>x</script>\n\n"
            f"[good](https://example.invalid/) [bad](javascript:alert(1)) [own](#chat=x)"
            f" ![pic]({server.url}/spy) {MARKUP}"
        )
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{server.url}/ui/#chat={say(server, text, 'parrot')}")
        shown = page.locator("#turns .markdown")
        for selector, content in [
            ("h1", "Title"),
            ("strong", "b"),
            ("ol[start='3']", "three"),
            ("pre", "<i>"),
        ]:
            expect(shown.locator(selector)).to_have_text(content)
        expect(shown).to_contain_text(re.compile("b & c.*<script>x</script>", re.S))
        expect(shown.locator("td")).to_have_css("text-align", "right")
        expect(shown.locator("a")).to_have_text(["good", "Image: pic"])
        assert shown.locator("img, script, b, i").count() == 0 and f"{server.url}/spy" not in urls
        for text in ("[" * 50_000, "> " * 20_000 + "deep", "*a " * 30_000):
            page.goto(f"{server.url}/ui/#chat={(id := say(server, text, 'parrot'))}")
            expect(page.locator(f"[data-id={id}] .markdown")).to_be_attached()

    def test_a_phone_has_large_controls_and_keeps_the_focus(self, page, serve):
        app = make_app()
        server = serve(app)
        waiting = say(server, "x" * 500, "waiter", background=True)
        say(server, "hi", "asker")

        def check_sizes():
            assert page.evaluate(SMALL_OR_OUTSIDE) == []

        page.set_viewport_size({"width": 340, "height": 640})
        page.goto(f"{server.url}/ui/")
        press(page, "Responses")
        page.get_by_label("Filter by time").select_option("between")
        page.locator(".row").first.focus()
        check_sizes()
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.locator("#detail-title")).to_be_focused()
        expect(page.locator(".timeline")).to_contain_text("receive wordwaiting")
        page.focus("#cancel")
        asyncio.run_coroutine_threadsafe(app.send(waiting, "word", "done"), app.loop).result()
        expect(page.locator("#facts")).to_contain_text("completed")
        expect(page.locator("#detail-title")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page.locator(".row").last).to_be_focused()
        page.locator(".row").first.click()
        expect(page.locator("#facts form")).to_have_count(2)
        check_sizes()
        page.get_by_role("link", name="Open conversation").click()
        expect(page.locator("#prompts form").last).to_be_visible()
        check_sizes()
        press(page, "Usage")
        expect(page.locator(".plot")).to_have_count(3)
        press(page, "API key")
        check_sizes()


@isolated(prepare=install_model)
@pytest.mark.timeout(600)
class TestWithTheRealModel:
    @pytest.fixture
    def model_url(self):
        with llama_server() as server:
            yield f"{server.url}/v1"

    def test_a_chat_and_a_tool_call_under_a_prefix(self, page, serve, model_url, postgres):
        app = make_app(store=postgres.new_database())
        app.upstream("smol", model_url, profile="llama.cpp")
        server = serve(Starlette(routes=[Mount("/ai", app)], lifespan=app.lifespan))
        page.goto(f"{server.url}/ai/ui/")
        page.get_by_text("Request fields").click()
        page.fill("#fields", '{"temperature": 0, "max_output_tokens": 12}')
        send(page, "What is the capital of France?", "smol", answer="Paris")
        page.fill("#search", "paris")
        expect(page.locator(".row")).to_contain_text("What is the capital")
        press(page, "New chat")
        tools = [{"type": "function", "name": "get_weather", "parameters": CITY}]
        page.fill("#fields", json.dumps({"temperature": 0, "max_output_tokens": 60, "tools": tools}))
        send(page, "What is the weather in Oslo?")
        expect(page.locator("#prompts")).to_contain_text("Oslo", timeout=120_000)
        page.reload()
        page.locator("#prompts").get_by_label("The result of get_weather").fill("Sunny")
        page.keyboard.press("Enter")
        expect(page.locator("#turns .foot").nth(1)).to_contain_text(re.compile("complete"), timeout=120_000)


KILLED_AGENT = """
import asyncio, os
from gateway import Gateway

app = Gateway()

async def work():
    while not os.path.exists("go"):
        await asyncio.sleep(0.05)

@app.agent("worker", resumable=True)
async def worker(ctx):
    yield f"Begun with {len(await ctx.history())}."
    await ctx.step("work", work)
    yield "Ended."
"""

SMALL_OR_OUTSIDE = """
[...document.querySelectorAll("button, select, input, textarea, summary, a")]
  .filter((node) => node.checkVisibility())
  .filter((node) => {
    const { width, height, right } = node.getBoundingClientRect();
    return width < 44 || height < 44 || right > innerWidth;
  })
  .map((node) => node.outerHTML)
"""
