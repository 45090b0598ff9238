"""`gateway chat`: talk to a running server. The history stays here, and only an agent's state is stored."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any, TextIO
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.ids import new_id
from gateway.core.questions import APPROVAL_REQUEST, APPROVAL_RESPONSE, pause_of
from gateway.observe.logs import escape_controls

HELP = "/model NAME changes the model, /new forgets the history, Ctrl-C stops an answer, Ctrl-D leaves."
YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class ChatError(Exception):
    """One line for the user."""


class TerminalChat:
    def __init__(self, url: str, key: str | None, instructions: str | None) -> None:
        self.model = ""
        self.forget()
        self._url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self._key = key
        self._instructions = instructions

    def forget(self) -> None:
        self.history: list[dict[str, Any]] = []
        self._conversation = new_id("chat")

    def models(self) -> list[str]:
        with self._open("models") as answer:
            return [model["id"] for model in json.load(answer)["data"]]

    def say(self, text: str) -> None:
        """Show the answer as it comes. A turn that fails or is interrupted leaves no history.

        After a question, the text is its answer.
        """
        turn = [*self.history, _reply(self.history[-1] if self.history else {}, text)]
        request = {"model": self.model, "input": turn, "instructions": self._instructions}
        said: list[dict[str, Any]] = []
        with (
            self._open("responses", {**request, "stream": True, "store": False}) as answer,
            _screen() as screen,
        ):
            for line in answer:
                if line.startswith(b"data: {") and screen.show(json.loads(line[6:]), said):
                    self.history = turn + said
                    return
        raise ChatError("the connection closed before the answer ended")

    @contextmanager
    def _open(self, path: str, body: Any = None) -> Iterator[HTTPResponse]:
        try:
            data = None if body is None else json.dumps(body).encode()
            request = Request(f"{self._url}/v1/{path}", data, {"content-type": "application/json"})
            request.add_header(CONVERSATION_HEADER, self._conversation)
            if self._key:
                request.add_unredirected_header("authorization", f"Bearer {self._key}")
            # A proxy from the environment cannot reach this machine's loopback, and would see the key.
            is_local = request.host.startswith(("127.", "localhost", "[::1]"))
            with build_opener(ProxyHandler({} if is_local else None)).open(request) as answer:
                yield answer
        except HTTPError as error:
            raise ChatError(_refusal(error)) from None
        except BrokenPipeError:
            raise
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ChatError(
                f"cannot reach {self._url} ({cause}): is `gateway serve` running there?"
            ) from None
        except (ValueError, KeyError, TypeError):
            raise ChatError(f"{self._url} is not a gateway's URL, or the key is not plain text") from None


def _is_question(item: dict[str, Any]) -> bool:
    return item.get("type") == "function_call" and pause_of(item["call_id"]) is not None


def _reply(last: dict[str, Any], text: str) -> dict[str, Any]:
    if last.get("type") == APPROVAL_REQUEST:
        return {"type": APPROVAL_RESPONSE, "approval_request_id": last["id"], "approve": _choice(text)}
    if _is_question(last):
        is_choice = json.loads(last["arguments"])["schema"].get("type") == "boolean"
        output = json.dumps(_choice(text)) if is_choice else text
        return {"type": "function_call_output", "call_id": last["call_id"], "output": output}
    return {"role": "user", "content": text}


def _choice(text: str) -> bool:
    """Sent as a new message, a mistyped answer would abandon the question."""
    if (choice := YES_OR_NO.get(text.strip().rstrip(".!").lower())) is None:
        raise ChatError("answer yes or no, or leave the question with /new")
    return choice


class Screen:
    """The answer goes to standard output, and all else to standard error."""

    def __init__(self) -> None:
        self._unfinished: TextIO | None = None  # the stream whose last line has no end yet

    def show(self, event: dict[str, Any], said: list[dict[str, Any]]) -> bool:
        """Whether the answer has ended. The items that later turns need are added to `said`."""
        match event:
            case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": text}:
                self._write(sys.stdout, text)
            case {"type": "response.reasoning_summary_text.delta" | "response.reasoning_text.delta"}:
                self._write(sys.stderr, event["delta"])
            case {"type": "response.output_item.done", "item": item}:
                self.end_line()
                if item["type"] in ("message", "mcp_call", APPROVAL_REQUEST) or _is_question(item):
                    said.append(item)
                if _is_question(item):
                    self._write(sys.stdout, f"{json.loads(item['arguments'])['question']}\n")
                elif item["type"] == APPROVAL_REQUEST:
                    self._write(sys.stdout, f"Run {item['name']} with {item['arguments']}? Say yes or no.\n")
                elif "name" in item:
                    self._write(sys.stderr, f"[{item['name']} {item.get('arguments', item.get('input'))}]\n")
            case {"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}:
                self._write(sys.stderr, f"[cut short: {reason}]\n")
                return True
            case {"type": "response.failed", "response": {"error": error}}:
                raise ChatError(error["message"] if error else "the answer was cancelled")
            case {"type": "response.completed"}:
                return True
        return False

    def end_line(self) -> None:
        if self._unfinished:
            self._write(self._unfinished, "\n")

    def _write(self, stream: TextIO, text: str) -> None:
        text = escape_controls(text.replace("\r", ""))
        self._unfinished = None if text.endswith("\n") else stream
        stream.write(f"\x1b[2m{text}\x1b[0m" if stream is sys.stderr and stream.isatty() else text)
        stream.flush()


@contextmanager
def _screen() -> Iterator[Screen]:
    screen = Screen()
    try:
        yield screen
    finally:
        screen.end_line()


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    chat = TerminalChat(options.url, options.api_key, options.instructions)
    is_interactive = sys.stdin.isatty() and not options.prompt
    try:
        chat.model = options.model or _choose(chat.models(), is_interactive)
        if is_interactive:
            _converse(chat)
        else:
            piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig", "replace")
            if not (text := "\n\n".join(filter(None, [options.prompt, piped.strip()]))):
                raise ChatError("there is nothing to say: pipe some text in, or give --prompt")
            chat.say(text)
    except ChatError as error:
        _tell(f"gateway: {error}")
        return 1
    except EOFError:
        _tell("")
    except BrokenPipeError:  # `| head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _converse(chat: TerminalChat) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401  # gives input() editing and recall
    _tell(f"Talking to {chat.model}. {HELP}")
    while True:
        text = input("> ")
        match text.split():
            case []:
                pass
            case ["/new"]:
                chat.forget()
            case ["/model", name]:
                chat.model = name
            case ["/exit" | "/quit"]:
                return
            case ["/help" | "/model"]:
                _tell(HELP)
            case _:
                try:
                    chat.say(text)
                except ChatError as error:
                    _tell(f"gateway: {error}")
                except KeyboardInterrupt:
                    _tell("[stopped]")


def _choose(models: list[str], can_ask: bool) -> str:
    if len(models) == 1:
        return models[0]
    if not (models and can_ask):
        raise ChatError(f"choose a model with --model; the server lists: {', '.join(models) or 'none'}")
    numbered = {str(number): name for number, name in enumerate(models, 1)}
    _tell("\n".join(f"{number:>3}  {name}" for number, name in numbered.items()))
    choice = input("Model [1]: ").strip() or "1"
    return numbered.get(choice, choice)


def _refusal(error: HTTPError) -> str:
    if error.code == 401:
        return "the server needs a valid key: set GATEWAY_API_KEY, or give --api-key"
    try:
        return str(json.load(error)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{error.url} answered {error.code} {error.reason}"


def _tell(text: str) -> None:
    print(escape_controls(text), file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gateway chat", description=f"Piped input is sent as one message. In a terminal: {HELP}"
    )
    url = f"http://127.0.0.1:{os.environ.get('PORT') or 8088}"
    key = os.environ.get("GATEWAY_API_KEY", "").partition(",")[0].strip()
    parser.add_argument("url", nargs="?", default=url, help=f"the server (default: {url})")
    parser.add_argument("-m", "--model", help="needed if the server has several")
    parser.add_argument("-p", "--prompt", help="say this, before any piped input, and leave")
    parser.add_argument("--instructions", help="the system prompt")
    parser.add_argument("--api-key", default=key, help="default: $GATEWAY_API_KEY")
    return parser
