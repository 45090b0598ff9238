"""The fields of a Chat or Completions answer that the gateway does not know."""

from typing import Any

from gateway.core.events import Progress
from gateway.core.paths import overlaid


class VendorFields(Progress):
    """As an event, those of one chunk, to go out with the next. As `Progress`, it is never held back."""

    text: str = ""
    answer: dict[str, Any] = {}
    choice: dict[str, Any] = {}
    message: dict[str, Any] = {}

    def __bool__(self) -> bool:
        return bool(self.answer or self.choice or self.message)

    def add(self, later: "VendorFields") -> None:
        """Fold in a later chunk's, as a client would: a choice's lists and a message's texts grow."""
        _fold(self.answer, later.answer, ())
        _fold(self.choice, later.choice, (list,))
        _fold(self.message, later.message, (list, str))


def _fold(fields: dict[str, Any], later: dict[str, Any], growing: tuple[type, ...]) -> None:
    for name, value in later.items():
        earlier = fields.get(name)
        if type(earlier) is type(value) and isinstance(value, growing):
            fields[name] += value
        elif isinstance(earlier, dict) and isinstance(value, dict):
            fields[name] = overlaid(earlier, value)
        else:
            fields[name] = value
