"""What an agent made itself, told in items that any model can read."""

from gateway.core.items import Image, Item, Message, Picture, Text, ToolCall, ToolResult, ToolRun


def retold(item: Item) -> tuple[Item, ...]:
    if isinstance(item, ToolRun):
        call = ToolCall(item.name, item.arguments, item.call_id)
        return call, ToolResult(item.call_id, [Text(item.output)], item.is_error)
    if isinstance(item, Picture):  # an assistant's message cannot hold an image
        image = Image(f"data:image/{item.format};base64,{item.data}")
        return (Message("user", [Text("The image that you made:"), image]),)
    return (item,)
