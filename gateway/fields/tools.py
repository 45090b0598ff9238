"""Verdicts on the tools, and on the fields that restrict their calls."""

from time import thread_time

from msgspec.structs import replace

from gateway.core.items import Item, Tool, ToolOffer, ToolResult
from gateway.core.turn import ToolChoice, Turn
from gateway.fields.content import is_native, judge_markers, named_resource, vendor_type
from gateway.fields.ruling import CallRules, Hearing, ToolKey, invalid
from gateway.fields.schemas import ANY_OBJECT, refusal, refuse_outside_references, validator
from gateway.fields.table import TURN_ROWS as ROWS

# Each schema's cost is bounded. This bounds their sum.
COMPILE_SECONDS = 0.25


def judge_tools(hearing: Hearing[Turn], offers: list[Tool]) -> None:
    """`offers` are the tools that arrive in the conversation."""
    turn = hearing.work
    sent = turn.tools + offers
    choice = turn.tool_choice
    if not sent and (choice is None or choice.mode == "auto") and turn.parallel_tool_calls is not False:
        hearing.withhold("tool_choice")
        hearing.withhold("parallel_tool_calls")
        return
    rules = hearing.duties.calls = CallRules(hearing.spell(ROWS["tool_choice.required"]))
    if sent:
        hearing.rule(ROWS["tools"], honoured=True)
        refuse_outside_references([tool.parameters for tool in sent], hearing.spell(ROWS["tools"]))
    given = {}
    deadline = thread_time() + COMPILE_SECONDS
    for index, tool in enumerate(sent):
        if (new := _tool(hearing, tool, rules, loaded=index >= len(turn.tools))) is not None:
            given[id(tool)] = new
        if tool.strict and thread_time() > deadline:
            raise refusal(hearing.spell(ROWS["tools"]), "the strict tools' schemas take too long to compile")
    # A vendor's toolset has members whose names only the vendor knows.
    if not hearing.agent and not any(tool.kind == "server" for tool in given.values()):
        rules.offered = {_key(tool) for tool in given.values()}
    if choice is not None and (choice.mode != "auto" or choice.names is not None):
        given = _choose(hearing, choice, sent, given, rules)

    if turn.parallel_tool_calls is False:
        rules.single = True
        hearing.rule(ROWS["parallel_tool_calls"])
    if not given or "parallel_tool_calls" not in hearing.honours:
        hearing.withhold("parallel_tool_calls")
    if not given:
        hearing.withhold("tool_choice")
    hearing.changes["tools"] = _given(turn.tools, given)
    if offers:
        items = hearing.changes.get("input", turn.input)
        hearing.changes["input"] = [_with_given(item, given) for item in items]
    if (
        rules.offered is None
        and rules.allowed is None
        and not (rules.required or rules.single or rules.strict)
    ):
        hearing.duties.calls = None


def _key(tool: Tool) -> ToolKey:
    return tool.namespace, tool.name


def _given(tools: list[Tool], given: dict[int, Tool]) -> list[Tool]:
    return [given[id(tool)] for tool in tools if id(tool) in given]


def _with_given(item: Item, given: dict[int, Tool]) -> Item:
    if isinstance(item, (ToolOffer, ToolResult)) and item.tools:
        return replace(item, tools=_given(item.tools, given))
    return item


def _tool(hearing: Hearing[Turn], tool: Tool, rules: CallRules, loaded: bool) -> Tool | None:
    """The tool as the backend is given it, if at all."""
    if tool.kind == "server":
        return tool if _runs(hearing, tool) else None
    if tool.native:
        judge_markers(hearing, tool)
    if tool.strict and tool.kind != "custom":
        hearing.rule(ROWS["strict"])
        param = hearing.spell(ROWS["tools"])
        rules.strict[_key(tool)] = validator(tool.parameters or ANY_OBJECT, param, tool.name)
    if tool.deferred and not loaded and not hearing.rule(ROWS["defer_loading"], hearing.native or None):
        tool = replace(tool, deferred=False)
    if tool.grammar and not hearing.rule(ROWS["grammar"]) and not hearing.agent:
        grammar = f"The input must follow this {tool.grammar.get('syntax')} grammar:"
        words = (tool.description, grammar, tool.grammar.get("definition"))
        tool = replace(tool, grammar=None, description="\n".join(filter(None, words)))
    return tool


def _runs(hearing: Hearing[Turn], tool: Tool) -> bool:
    """Whether the backend runs this server tool."""
    kind = vendor_type(tool)
    if hearing.abilities.kind == "upstream":
        runs = is_native(hearing, tool)
        if runs and (key := named_resource(hearing, tool)):
            way_out = f"The '{kind}' tool's '{key}' names a resource of the upstream's account. Remove it."
            raise hearing.unsupported("tools", way_out)
    else:
        runs = not hearing.honours.isdisjoint((kind, tool.name, "server_tools"))
    if runs and hearing.verdicts.get("max_tool_calls") == "ignored":
        raise hearing.unsupported("max_tool_calls", f"Remove it, or the '{kind}' tool.")
    hearing.verdicts[f"tools.{kind}"] = "honoured" if runs else "ignored"
    return runs


def _names(tool: Tool) -> tuple[str, ...]:
    """What `tool_choice` may call it."""
    if tool.kind == "server":
        return tool.name, vendor_type(tool)
    if tool.namespace:
        return tool.name, tool.namespace, f"{tool.namespace}.{tool.name}"
    return (tool.name,)


def _choose(
    hearing: Hearing[Turn], choice: ToolChoice, sent: list[Tool], given: dict[int, Tool], rules: CallRules
) -> dict[int, Tool]:
    """Downgrades the choice to what the backend honours. Returns the tools that it is then given."""
    if choice.mode == "none":
        rules.allowed = set()
        return given if hearing.rule(ROWS["tool_choice.none"]) else {}

    allowed = given
    if choice.names is not None:
        names = set(choice.names)
        if unknown := names.difference(*map(_names, sent)):
            raise invalid(rules.param, f"the tool '{min(unknown)[:256]}' is not in 'tools'.")
        allowed = {key: tool for key, tool in given.items() if not names.isdisjoint(_names(tool))}
        rules.allowed = {_key(tool) for tool in allowed.values()}
    if choice.mode == "required":
        if not sent or choice.names == []:
            raise invalid(rules.param, "a tool call is required, but no tool is offered.")
        if not allowed:
            way_out = "It forces a vendor's own tool, which nobody here runs. Use 'auto', or a function tool."
            raise hearing.unsupported(rules.param, way_out)
        rules.required = True
        rules.served = {name for tool in allowed.values() if tool.kind == "server" for name in _names(tool)}

    kind = "required" if choice.names is None else "named" if choice.named else "allowed"
    # An upstream would refuse a choice that lists a tool which was withheld from it.
    whole = choice.names is None or not set(choice.names).difference(*map(_names, allowed.values()))
    row = ROWS[f"tool_choice.{kind}"]
    if hearing.rule(row, whole and row.name in hearing.honours):
        return given
    if rules.required and "tool_choice.required" in hearing.honours:
        hearing.withhold("tool_choice", ToolChoice("required"))
    else:
        hearing.withhold("tool_choice")
        if rules.required:
            hearing.instruct("You must answer with a call to one of the tools.")
    return allowed
