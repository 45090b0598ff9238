"""Makes up text that matches a regular expression. Nothing is matched here, so no pattern can stall."""

import re
from functools import cache
from random import Random
from re import _parser  # type: ignore[attr-defined]  # the standard library's only parser of patterns
from string import ascii_letters, digits, punctuation
from typing import Any

from gateway.backends.simulator.budget import Budget, NoFit

_PLAIN = ascii_letters + digits
_UNUSUAL = punctuation + " \t\né中"
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_PROPERTIES = {"Lu": "A-Z", "L": "a-z", "N": "0-9", "P": ".", "Z": " ", "S": "+"}
_TRIES = 12


def text_matching(pattern: str, random: Random, budget: Budget, least: int = 0, most: int = 2**63) -> str:
    """Lookarounds are only guessed at, so the caller checks the result where it can."""
    budget.spend(len(pattern))
    try:
        tree = _parser.parse(_in_python_syntax(pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise NoFit(f"a pattern cannot be read ({error})") from None
    # Search for the number of optional repeats that gives a length within the bounds.
    low, high, stretch = 0, max(least, 8), 3
    for _ in range(_TRIES):
        text = _PatternWriter(random, budget, stretch).write(tree)
        if least <= len(text) <= most:
            return text
        low, high = (stretch + 1, high) if len(text) < least else (low, stretch - 1)
        stretch = (low + high) // 2 if low <= high else random.randint(0, max(least, 2))
    budget.spend_on_text(least)
    return text.ljust(least, "a")  # fits a pattern that is open at its end


def _in_python_syntax(pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        if name := match["property"]:
            members = _PROPERTIES.get(name) or _PROPERTIES.get(name[0], "a-z")
            return members if inside else f"[{members}]"
        return "(?P<" if match["named"] and not inside else match[0]

    pieces = []
    inside = False
    for match in re.finditer(
        r"\\p\{(?P<property>[\w=]+)\}|(?P<named>\(\?<(?![=!]))|\\.|.", pattern, re.DOTALL
    ):
        inside = match[0] == "[" or (inside and match[0] != "]")
        pieces.append(translate(match))
    return "".join(pieces)


class _PatternWriter:
    def __init__(self, random: Random, budget: Budget, stretch: int) -> None:
        self._random = random
        self._budget = budget
        self._stretch = stretch
        self._groups: dict[int, str] = {}

    def write(self, nodes: Any) -> str:
        self._budget.spend(0.5)
        return "".join([self._node(str(operation), argument) for operation, argument in nodes])

    def _node(self, operation: str, argument: Any) -> str:
        self._budget.spend(0.5)
        match operation:
            case "LITERAL":
                return _character(argument)
            case "ANY":
                return self._random.choice(_PLAIN)
            case "NOT_LITERAL":
                return self._random.choice(_PLAIN.replace(chr(argument), ""))
            case "IN":
                return self._member([(str(kind), value) for kind, value in argument])
            case "BRANCH":
                return self.write(self._random.choice(argument[1]))
            case "SUBPATTERN":
                self._groups[argument[0]] = text = self.write(argument[3])
                return text
            case "ATOMIC_GROUP":
                return self.write(argument)
            case "GROUPREF":
                text = self._groups.get(argument, "")
                self._budget.spend_on_text(len(text))
                return text
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, nodes = argument
                return "".join([self.write(nodes) for _ in range(min(least + self._stretch, most))])
        return ""

    def _member(self, members: list[tuple[str, Any]]) -> str:
        self._budget.spend(len(members) / 8)
        if members[0][0] != "NEGATE":
            kind, value = self._random.choice(members)
            if kind == "CATEGORY":
                return self._random.choice(_category(str(value))[: len(_PLAIN)])
            return _character(value if kind == "LITERAL" else self._random.randint(*value))
        for character in (*self._random.choices(_PLAIN, k=8), *_PLAIN, *_UNUSUAL):
            self._budget.spend(len(members) / 8)
            if not any(_holds(kind, value, character) for kind, value in members[1:]):
                return character
        raise NoFit("a pattern excludes every usual character")


def _character(code: int) -> str:
    if 0xD800 <= code <= 0xDFFF:
        raise NoFit("a pattern asks for half a character")
    return chr(code)


def _holds(kind: str, value: Any, character: str) -> bool:
    if kind == "CATEGORY":
        return character in _category(str(value))
    return bool(ord(character) == value if kind == "LITERAL" else value[0] <= ord(character) <= value[1])


@cache
def _category(name: str) -> str:
    escape = _CATEGORIES[name.rpartition("_")[2]]
    return "".join(re.findall(escape.upper() if "_NOT_" in name else escape, _PLAIN + _UNUSUAL))
