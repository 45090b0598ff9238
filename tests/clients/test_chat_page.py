"""The example's `useChat` page, in Chromium."""

import os
import shutil
import signal
import subprocess

import pytest

from gateway import Delay, ToolCall
from tests.isolation import isolated
from tests.support import ROOT, eventually, is_listening

PAGE = ROOT / "examples/chat_page"
ORIGIN = "http://127.0.0.1:8000"


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    # The page's server ends when its input does.
    with subprocess.Popen(
        ["npm", "start"], cwd=PAGE, stdin=subprocess.PIPE, start_new_session=True
    ) as server:
        try:
            eventually(lambda: is_listening(8000), 30)
            with sync_playwright() as playwright:
                yield playwright.chromium.launch(executable_path=chromium).new_page()
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@isolated(PAGE)
def test_it_streams_reloads_in_mid_answer_approves_a_refund_and_lists_its_threads(
    start_support, gateway_simulator, page
):
    from playwright.sync_api import expect

    def say(text):
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()

    expect.set_options(timeout=20_000)
    server, answer = start_support("--port", 8088, "--cors-origin", ORIGIN), page.locator(".assistant").last
    page.goto(ORIGIN)
    gateway_simulator.say(["We have tea", Delay(4000), " and cups."])
    say("What do you sell?")
    expect(answer).to_have_text("We have tea")
    page.reload()
    expect(answer).to_have_text("We have tea")
    expect(page.locator("article")).to_have_text(["What do you sell?", "We have tea and cups."])

    page.get_by_role("button", name="New chat").click()
    gateway_simulator.say(ToolCall("refund", {"order": "A1", "amount": 80}), "It is on its way.")
    say("Refund my kettle.")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    page.reload()
    assert "Refunding" not in server.log
    page.get_by_role("button", name="Approve").click()
    expect(answer).to_contain_text('"Refunded 80."It is on its way.')
    assert server.log.count("Refunding") == 1

    gateway_simulator.say(["Well,", Delay(60_000), " no."])
    say("Anything else?")
    expect(answer).to_have_text("Well,")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    expect(page.get_by_role("link")).to_have_text(["Refund my kettle.", "What do you sell?"])
    page.get_by_role("link").last.click()
    expect(page.locator("article")).to_have_text(["What do you sell?", "We have tea and cups."])
