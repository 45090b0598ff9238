"""A coding agent's request after 40 tool calls, about 200 KB, in each protocol."""

import json

ROUNDS = range(40)
SYSTEM = "You edit code. Read a file before you change it, and run the tests afterwards. " * 100
SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "The file, relative to the project's root."},
        "lines": {"type": "array", "items": {"type": "integer"}, "description": "The first and the last."},
    },
    "required": ["path"],
}
TOOLS = [{"name": f"tool_{n}", "description": "Reads a part of one file. " * 30} for n in range(20)]


def _said(n):
    return f"Now file {n} — it may hold the cause."


def _arguments(n):
    return {"path": f"src/part_{n}.py", "lines": [1, 50]}


def _result(n):
    return "".join(
        f'def step_{n}_{line}(value):\n    return lookup("key-{line}", value)  # see → the table\n'
        for line in range(50)
    )


def chat(prompt):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    for n in ROUNDS:
        function = {"name": "tool_0", "arguments": json.dumps(_arguments(n))}
        calls = [{"id": f"call_{n}", "type": "function", "function": function}]
        messages += [
            {"role": "assistant", "content": _said(n), "tool_calls": calls},
            {"role": "tool", "tool_call_id": f"call_{n}", "content": _result(n)},
        ]
    tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS]
    return "/v1/chat/completions", {"model": "m", "stream": True, "messages": messages, "tools": tools}


def responses(prompt):
    items = [{"role": "user", "content": prompt}]
    for n in ROUNDS:
        call = {"call_id": f"call_{n}", "name": "tool_0", "arguments": json.dumps(_arguments(n))}
        items += [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": _said(n)}]},
            {"type": "function_call", **call},
            {"type": "function_call_output", "call_id": f"call_{n}", "output": _result(n)},
        ]
    tools = [{"type": "function", **tool, "parameters": SCHEMA, "strict": False} for tool in TOOLS]
    body = {"model": "m", "stream": True, "store": False, "instructions": SYSTEM}
    return "/v1/responses", body | {"input": items, "tools": tools}


def messages(prompt):
    turns = [{"role": "user", "content": prompt}]
    for n in ROUNDS:
        use = {"type": "tool_use", "id": f"call_{n}", "name": "tool_0", "input": _arguments(n)}
        result = {"type": "tool_result", "tool_use_id": f"call_{n}", "content": _result(n)}
        turns += [
            {"role": "assistant", "content": [{"type": "text", "text": _said(n)}, use]},
            {"role": "user", "content": [result]},
        ]
    tools = [tool | {"input_schema": SCHEMA} for tool in TOOLS]
    body = {"model": "m", "stream": True, "max_tokens": 999, "system": SYSTEM}
    return "/v1/messages", body | {"messages": turns, "tools": tools}
