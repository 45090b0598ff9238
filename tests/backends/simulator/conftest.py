import pytest

from gateway.core.assembler import Assembler
from gateway.core.items import user_message
from gateway.core.turn import Turn


@pytest.fixture
def ask():
    """Asks a simulator, and assembles its answer."""

    async def ask(simulator, text="Tell me something.", **fields):
        assembler = Assembler()
        async for event in simulator.generate(Turn(**{"input": [user_message(text)], **fields}), None):
            assembler.feed(event)
        assembler.close()
        return assembler.answer

    return ask
