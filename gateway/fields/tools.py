"""Verdicts on the tools, and on the fields that restrict their calls."""

from time import thread_time

from msgspec.structs import replace

from gateway.core.items import Item, Tool, ToolOffer, ToolResult
from gateway.core.turn import ToolChoice, Turn
from gateway.fields.content import is_native, judge_markers, named_resource, vendor_type
from gateway.fields.resolver import CallRules, FieldResolver, invalid, key_of
from gateway.fields.schemas import ANY_OBJECT, refusal, refuse_outside_references, validator
from gateway.fields.strict_schemas import is_taken_as_strict
from gateway.fields.table import TURN_ROWS as ROWS

# Each schema's cost is bounded. This bounds their sum.
COMPILE_SECONDS = 0.25


def judge_tools(resolver: FieldResolver[Turn], offers: list[Tool]) -> None:
    """`offers` are the tools that arrive in the conversation."""
    turn = resolver.work
    sent = turn.tools + offers
    choice = turn.tool_choice
    if not sent and (choice is None or choice.mode == "auto") and turn.parallel_tool_calls is not False:
        resolver.withhold("tool_choice")
        resolver.withhold("parallel_tool_calls")
        return
    rules = resolver.constraints.calls = CallRules(resolver.spell(ROWS["tool_choice.required"]))
    resolver.constraints.mends_arguments = resolver.upstream and resolver.abilities.enforces
    if sent:
        resolver.rule(ROWS["tools"], honoured=True)
        refuse_outside_references([tool.parameters for tool in sent], resolver.spell(ROWS["tools"]))
    given = {}
    deadline = thread_time() + COMPILE_SECONDS
    for index, tool in enumerate(sent):
        if (new := _tool(resolver, tool, rules, loaded=index >= len(turn.tools))) is not None:
            given[id(tool)] = new
        if tool.strict and thread_time() > deadline:
            raise refusal(resolver.spell(ROWS["tools"]), "the strict tools' schemas take too long to compile")
    if choice is not None and (choice.mode != "auto" or choice.names is not None):
        given = _choose(resolver, choice, sent, given, rules)

    if turn.parallel_tool_calls is False:
        rules.single = True
        resolver.rule_checked(ROWS["parallel_tool_calls"])
    if not given or "parallel_tool_calls" not in resolver.honours:
        resolver.withhold("parallel_tool_calls")
    if not given:
        resolver.withhold("tool_choice")
    resolver.changes["tools"] = _given(turn.tools, given)
    if offers:
        items = resolver.changes.get("input", turn.input)
        resolver.changes["input"] = [_with_given(item, given) for item in items]
    has_rules = rules.allowed is not None or rules.required or rules.single or rules.strict
    if not (has_rules and resolver.abilities.enforces):
        resolver.constraints.calls = None


def _given(tools: list[Tool], given: dict[int, Tool]) -> list[Tool]:
    return [given[id(tool)] for tool in tools if id(tool) in given]


def _with_given(item: Item, given: dict[int, Tool]) -> Item:
    if isinstance(item, (ToolOffer, ToolResult)) and item.tools:
        return replace(item, tools=_given(item.tools, given))
    return item


def _tool(resolver: FieldResolver[Turn], tool: Tool, rules: CallRules, loaded: bool) -> Tool | None:
    """The tool as the backend is given it, if at all."""
    if tool.kind == "server":
        return tool if _runs(resolver, tool) else None
    if tool.native:
        judge_markers(resolver, tool)
    if tool.strict and tool.kind != "custom":
        schema = tool.parameters or ANY_OBJECT
        if resolver.abilities.enforces:
            rules.strict[key_of(tool)] = validator(schema, resolver.spell(ROWS["tools"]), tool.name)
        is_taken = resolver.native or is_taken_as_strict(schema, resolver.abilities.limits.strict_schemas)
        resolver.rule_checked(ROWS["strict"], is_taken and "strict" in resolver.honours)
        if not is_taken:
            tool = replace(tool, strict=False)
    if tool.deferred and not loaded and not resolver.rule(ROWS["defer_loading"], resolver.native or None):
        tool = replace(tool, deferred=False)
    if tool.grammar and not resolver.rule(ROWS["grammar"]) and not resolver.agent:
        grammar = f"The input must follow this {tool.grammar.get('syntax')} grammar:"
        words = (tool.description, grammar, tool.grammar.get("definition"))
        tool = replace(tool, grammar=None, description="\n".join(filter(None, words)))
    return tool


def _runs(resolver: FieldResolver[Turn], tool: Tool) -> bool:
    """Whether the backend runs this server tool."""
    kind = vendor_type(tool)
    if resolver.upstream:
        runs = is_native(resolver, tool)
        if runs and (key := named_resource(resolver, tool)):
            way_out = f"The '{kind}' tool's '{key}' names a resource of the upstream's account. Remove it."
            raise resolver.unsupported("tools", way_out)
    else:
        runs = not resolver.honours.isdisjoint((kind, tool.name, "server_tools"))
    if runs and resolver.verdicts.get("max_tool_calls") == "ignored":
        raise resolver.unsupported("max_tool_calls", f"Remove it, or the '{kind}' tool.")
    resolver.verdicts.setdefault(f"tools.{kind}", "honoured" if runs else "ignored")
    return runs


def _names(tool: Tool) -> tuple[str, ...]:
    """What `tool_choice` may call it."""
    if tool.kind == "server":
        return tool.name, vendor_type(tool)
    if tool.namespace:
        return tool.name, tool.namespace, f"{tool.namespace}.{tool.name}"
    return (tool.name,)


def _choose(
    resolver: FieldResolver[Turn],
    choice: ToolChoice,
    sent: list[Tool],
    given: dict[int, Tool],
    rules: CallRules,
) -> dict[int, Tool]:
    """Downgrades the choice to what the backend honours. Returns the tools that it is then given."""
    if choice.mode == "none":
        rules.allowed = set()
        return given if resolver.rule(ROWS["tool_choice.none"]) else {}

    allowed = given
    if choice.names is not None:
        names = set(choice.names)
        if unknown := names.difference(*map(_names, sent)):
            raise invalid(rules.param, f"the tool '{min(unknown)[:256]}' is not in 'tools'.")
        allowed = {key: tool for key, tool in given.items() if not names.isdisjoint(_names(tool))}
        rules.allowed = {key_of(tool) for tool in allowed.values()}
    if choice.mode == "required":
        if not sent or choice.names == []:
            raise invalid(rules.param, "a tool call is required, but no tool is offered.")
        if not allowed:
            way_out = "It forces a vendor's own tool, which nobody here runs. Use 'auto', or a function tool."
            raise resolver.unsupported(rules.param, way_out)
        rules.required = True
        rules.served = {name for tool in allowed.values() if tool.kind == "server" for name in _names(tool)}
        # A vendor's toolset has members whose names only the vendor knows.
        if rules.allowed is None and not (resolver.agent or rules.served):
            rules.allowed = {key_of(tool) for tool in allowed.values()}

    kind = "required" if choice.names is None else "named" if choice.named else "allowed"
    # An upstream would refuse a choice that lists a tool which was withheld from it.
    whole = choice.names is None or not set(choice.names).difference(*map(_names, allowed.values()))
    row = ROWS[f"tool_choice.{kind}"]
    if resolver.rule_checked(row, whole and row.name in resolver.honours):
        return given
    if rules.required and "tool_choice.required" in resolver.honours:
        resolver.withhold("tool_choice", ToolChoice("required"))
    else:
        resolver.withhold("tool_choice")
        if rules.required:
            resolver.instruct("You must answer with a call to one of the tools.")
    return allowed
