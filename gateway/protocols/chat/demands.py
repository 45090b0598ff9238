"""What some vendors demand of a list of Chat messages beyond its protocol."""

from typing import Any

from gateway.protocols.client import Dialect
from gateway.protocols.replay import BLANK

Wire = dict[str, Any]

# The assistant's turn between a tool's message and a user's.
RESULTS_SEEN = "I have the results."


def as_demanded(messages: list[Wire], dialect: Dialect) -> list[Wire]:
    takes_names = dialect.message_fields is None or "name" in dialect.message_fields
    if takes_names and dialect.blank_text and dialect.user_after_tool:
        return messages
    fitted: list[Wire] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if not takes_names and (name := message.pop("name", None)) and role in ("user", "system"):
            label = f"{name}: "
            content = (
                label + content if isinstance(content, str) else [{"type": "text", "text": label}, *content]
            )
            message["content"] = content
        if not dialect.blank_text and role != "tool" and isinstance(content, str) and not content.strip():
            if role != "user" and "tool_calls" not in message:
                continue
            message["content"] = BLANK if role == "user" else None
        if not dialect.user_after_tool and role == "user" and fitted and fitted[-1]["role"] == "tool":
            fitted.append({"role": "assistant", "content": RESULTS_SEEN})
        fitted.append(message)
    return fitted
