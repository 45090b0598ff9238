"""A backend that reads nothing and says what it is told to, and a way to run it without a server."""

from gateway.core.assembler import Assembler
from gateway.core.backend import Abilities, Backend, TokenCount
from gateway.core.context import EarlierOutput
from gateway.core.errors import GatewayError
from gateway.core.items import Message, Tool, ToolCall, user_message
from gateway.core.turn import Turn
from gateway.fields import judge
from gateway.fields.enforcement import enforce

SCHEMA = {
    "type": "object",
    "properties": {"x": {"type": "integer"}},
    "required": ["x"],
    "additionalProperties": False,
}
TOOLS = [Tool("a", parameters=SCHEMA), Tool("b", parameters=SCHEMA)]


def abilities(*honours, kind="upstream", protocol="chat", **more):
    return Abilities(kind, frozenset(honours), protocol if kind == "upstream" else None, **more)


def turn(protocol="chat", **fields):
    return Turn(protocol=protocol, model="m", **{"input": [user_message("hi")]} | fields)


class Deaf(Backend):
    """Gives its answers in order, and then the last one for ever."""

    def __init__(self, *answers, honours=(), kind="upstream"):
        self.abilities = abilities(*honours, kind=kind)
        self.answers = answers
        self.asked = []
        self.yielded = 0
        self.closed = 0

    async def generate(self, turn, caller):
        self.asked.append(turn)
        try:
            for event in self.answers[min(len(self.asked), len(self.answers)) - 1]:
                self.yielded += 1
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            self.closed += 1

    async def count(self, turn, caller):
        return TokenCount(77, estimated=False)


class StubContext:
    def __init__(self, earlier):
        self.earlier_output = EarlierOutput(earlier)

    async def seal(self, text):
        return f"sealed({text})"


class Result:
    def __init__(self):
        self.events = []
        self.progress = []  # how many events the backend had yielded when each one came out
        self.error = None
        self.answer = None

    @property
    def text(self):
        return "".join(item.text for item in self.answer.items if isinstance(item, Message))

    @property
    def calls(self):
        items = self.answer.items
        return [(c.name, c.arguments) for c in items if isinstance(c, ToolCall) and c.status == "completed"]


def run(backend, earlier=(), **fields):
    """Nothing here waits, so the coroutine needs no loop, and property tests can call it."""
    resolved = judge(turn(**fields), backend.abilities)
    result, assembler = Result(), Assembler()

    async def consume():
        def generate(turn):
            return backend.generate(turn, None)

        try:
            async for event in enforce(resolved, generate, StubContext(earlier), resolved.work):
                result.events.append(event)
                result.progress.append(backend.yielded)
                assembler.feed(event)
        except GatewayError as error:
            result.error = error
        assembler.close("incomplete" if result.error else "completed")

    assert next(consume().__await__(), None) is None
    assert backend.closed == len(backend.asked)
    result.answer = assembler.answer
    return result
