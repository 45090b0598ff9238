"""Makes up the input of a custom tool from its grammar: a regular expression, or Lark rules."""

import re
from collections import deque
from random import Random
from typing import Any

from msgspec import DecodeError, json

from gateway.backends.simulator.budget import Budget, NoFit, TooLarge
from gateway.backends.simulator.patterns import text_matching

_TOKEN = re.compile(
    r"""//[^\n]*|\#[^\n]*|"(?:\\.|[^"\\\n])*"i?|/(?:\\.|[^/\\\n])+/[imslux]*|%\w+[^\n]*|\.\.|->|\w+|\S"""
)
_COMMON = {
    **dict.fromkeys(("INT", "SIGNED_INT", "NUMBER", "SIGNED_NUMBER"), "[1-9][0-9]?"),
    **dict.fromkeys(("FLOAT", "SIGNED_FLOAT", "DECIMAL"), r"[1-9]\.[0-9]"),
    **dict.fromkeys(("DIGIT", "HEXDIGIT"), "[0-9]"),
    **dict.fromkeys(("LETTER", "LCASE_LETTER"), "[a-z]"),
    **dict.fromkeys(("WORD", "CNAME"), "[a-z]+"),
    **dict.fromkeys(("WS", "WS_INLINE"), " "),
    **dict.fromkeys(("LF", "NEWLINE"), "\n"),
    "CR": "\r",
    "UCASE_LETTER": "[A-Z]",
    "ESCAPED_STRING": '"[a-z]+"',
}

# Alternatives, each a row of (a token or a group of alternatives, times to write it).
Choices = list[list[tuple[Any, int]]]


def sentence_of(grammar: dict[str, Any], random: Random) -> str:
    definition = str(grammar.get("definition", ""))
    budget = Budget()
    try:
        if grammar.get("syntax") == "regex":
            return text_matching(definition, random, budget)
        budget.spend_on_text(len(definition))
        return _Lark(definition, random, budget).write("start", ())
    except (DecodeError, IndexError, ValueError, RecursionError):
        raise NoFit("its grammar cannot be read") from None


class _Lark:
    def __init__(self, definition: str, random: Random, budget: Budget) -> None:
        self._random = random
        self._budget = budget
        self._rules: dict[str, Choices] = {}
        # A rule goes on over the lines that start with a bar.
        for line in re.sub(r"\n[ \t]*\|", "|", definition).splitlines():
            tokens = [token for token in _TOKEN.findall(line) if not token.startswith(("//", "#", "%"))]
            if tokens:
                name = tokens[tokens[0] in "?!"]
                self._rules[name] = _choices(deque(tokens[tokens.index(":") + 1 :]))

    def write(self, symbol: Any, path: tuple[str, ...]) -> str:
        self._budget.spend()
        if isinstance(symbol, list):
            return self._one_of(symbol, path)
        if symbol[0] == '"':
            self._budget.spend_on_text(len(symbol))
            return json.decode(symbol.removesuffix("i"), type=str)
        if symbol[0] == "/":
            return text_matching(symbol[1 : symbol.rindex("/")], self._random, self._budget)
        if symbol in self._rules and symbol not in path:
            return self._one_of(self._rules[symbol], (*path, symbol))
        if symbol in _COMMON and symbol not in path:
            return text_matching(_COMMON[symbol], self._random, self._budget)
        raise NoFit(f"its grammar's '{symbol[:100]}' is undefined or never ends")

    def _one_of(self, choices: Choices, path: tuple[str, ...]) -> str:
        for row in self._random.sample(choices, len(choices)):
            try:
                return "".join([self.write(symbol, path) for symbol, times in row for _ in range(times)])
            except TooLarge:
                raise
            except NoFit as error:
                problem = error
        raise problem


def _choices(tokens: deque[str]) -> Choices:
    """Reads up to the end of the group. What is optional is written no times."""
    choices: Choices = [[]]
    while tokens and (token := tokens.popleft()) not in (")", "]"):
        row = choices[-1]
        if token == "|":
            choices.append([])
        elif token in ("(", "["):
            row.append((_choices(tokens), int(token == "(")))
        elif token in ("?", "*"):
            row[-1] = (row[-1][0], 0)
        elif token in ("~", "{"):
            row[-1] = (row[-1][0], int(tokens.popleft()))
            while token == "{" and tokens.popleft() != "}":
                pass
        elif token in ("..", "->"):  # a range's upper end, or an alias
            tokens.popleft()
        elif token != "+":
            row.append((token, 1))
    return choices
