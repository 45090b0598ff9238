"""What a history holds and some protocol has no form for, told so that any model can read it."""

from gateway.core.items import Image, Item, Message, Picture, Text, ToolCall, ToolResult, ToolRun

ERROR_MARKER = "[tool error]"

# The user's turn after a final assistant message that is no prefill. Some servers refuse an empty one.
GO_ON = "Continue."

# Stands for a user's message of white space only, on a server that refuses one.
BLANK = "(empty)"


def retold(item: Item) -> tuple[Item, ...]:
    if type(item) is ToolRun:
        call = ToolCall(item.name, item.arguments, item.call_id)
        return call, ToolResult(item.call_id, [Text(item.output)], item.is_error)
    if type(item) is Picture:  # an assistant's message cannot hold an image
        image = Image(f"data:image/{item.format};base64,{item.data}")
        return (Message("user", [Text("The image that you made:"), image]),)
    return (item,)
