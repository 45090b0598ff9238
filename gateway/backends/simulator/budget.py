"""Schemas, patterns and grammars come from clients, so the search for a fitting value has limits."""

MAX_STEPS = 50_000
CHARACTERS_PER_STEP = 8


class NoFit(Exception):
    """No value was found. The message says why, for the client."""


class TooLarge(NoFit):
    """Unlike other dead ends, no other branch is tried after this one."""


class Budget:
    def __init__(self, steps: int = MAX_STEPS) -> None:
        self.left: float = steps

    def spend(self, steps: float = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooLarge("a fitting value is too large or too hard to find")

    def spend_on_text(self, length: int) -> None:
        self.spend(min(length, 2**53) / CHARACTERS_PER_STEP)
