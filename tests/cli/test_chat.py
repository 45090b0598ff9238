import asyncio
import io
import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from gateway import Gateway, GatewayError, Reasoning, ToolCall, tool
from gateway.cli import main
from gateway.cli.chat import ChatError, TerminalChat
from tests.support import free_port


@pytest.fixture
def url(serve, monkeypatch):
    monkeypatch.setenv("GATEWAY_API_KEY", "secret")
    app = Gateway(store="memory", drain=0)

    @app.agent("echo")
    async def echo(ctx):
        said = [item.text for item in await ctx.history() + await ctx.input_items()]
        if said[-1] == "fail":
            raise GatewayError("It broke.\x1b[2J")
        yield f"<{'|'.join(said)}>"
        if said[-1] == "hang":
            await asyncio.sleep(60)

    @app.agent("busy")
    async def busy(ctx):
        yield Reasoning("hmm\x1b]0;title\x07")
        yield "é\x1b[2J\x9b\r\n\tdone"
        yield ToolCall("look", {"at": "it"})

    return serve(app).url


@pytest.fixture
def piped(monkeypatch, capsys):
    def piped(data, *args):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return main(["chat", *args]), *capsys.readouterr()

    return piped


def test_piped_input_is_one_message(url, piped):
    assert piped(b"\xef\xbb\xbfa\nb\n", f"{url}/v1", "-m", "echo", "-p", "sum") == (0, "<sum\n\na\nb>\n", "")


def test_a_model_cannot_drive_the_terminal(url, piped):
    _, out, err = piped(b"go", url, "-m", "busy")
    assert out == "é\\u001b[2J\\u009b\n\tdone\n"
    assert err == 'hmm\\u001b]0;title\\u0007\n[look {"at":"it"}]\n'


@pytest.mark.parametrize(
    ("data", "args", "advice"),
    [
        (b"hi", [], "choose a model with --model; the server lists: echo, busy"),
        (b"hi", ["-m", "other"], "The model 'other' does not exist"),
        (b"hi", ["--api-key", "wrong"], "set GATEWAY_API_KEY"),
        (b"", ["-m", "echo"], "nothing to say"),
        (b"fail", ["-m", "echo"], "It broke.\\u001b[2J"),
    ],
)
def test_trouble_is_one_line(url, piped, data, args, advice):
    status, out, err = piped(data, url, *args)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert advice in err


def test_no_server(piped):
    assert "is `gateway serve` running there?" in piped(b"hi", f"127.0.0.1:{free_port()}")[2]


def test_a_conversation_in_a_terminal(url):
    ours, theirs = pty.openpty()
    # A shell's background job ignores SIGINT, and so would its children.
    code = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += "from gateway.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "chat", url]
    process = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "dumb"}
    )

    def expect(*texts):
        screen = ""
        for text in texts:
            while text not in screen:
                assert select.select([ours], [], [], 20)[0], screen
                screen += os.read(ours, 4096).decode()
            screen = screen.partition(text)[2]

    def say(line, *answer):
        os.write(ours, f"{line}\n".encode())
        expect(*answer)

    try:
        expect("2  busy", "Model [1]: ")
        say("1", "Talking to echo", "\n> ")
        say("one", "<one>", "\n> ")
        say("hang", "<one|<one>|hang>")  # shown while the agent still runs
        process.send_signal(signal.SIGINT)
        expect("[stopped]", "\n> ")
        say("two", "<one|<one>|two>", "\n> ")
        say("/new", "\n> ")
        say("three", "<three>", "\n> ")
        say("/model busy", "\n> ")
        say("four", "done", "[look", "> ")
        os.write(ours, b"\x04")
        assert process.wait(10) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_it_keeps_an_agents_state_and_answers_an_approval(app, serve, capsys):
    @tool(approval=True)
    def pay() -> str:
        """Pays."""
        return "paid"

    app.simulator("model", script=[ToolCall("pay", {}), "Done.", "Bye."], fast=True)

    @app.agent("shop")
    async def shop(ctx):
        ctx.conversation.state["turns"] = turns = ctx.conversation.state.get("turns", 0) + 1
        async for part in ctx.generate("model", tools=[pay]):
            yield part
        yield f" {turns}"

    chat = TerminalChat(serve(app).url, None, None)
    chat.model = "shop"
    chat.say("Pay.")
    with pytest.raises(ChatError, match="answer yes or no"):
        chat.say("maybe")
    for text in ("Yes.", "Thanks."):
        chat.say(text)
    assert capsys.readouterr().out == "Run pay with {}? Say yes or no.\nDone. 1\nBye. 2\n"
