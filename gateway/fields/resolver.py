"""What was decided about a request, and the record kept while deciding it."""

from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import Abilities
from gateway.core.errors import GatewayError
from gateway.core.items import Tool, ToolCall
from gateway.core.turn import Turn, Work
from gateway.fields.table import FieldRow, known_names

W = TypeVar("W", bound=Work)

# Says what is wrong with a JSON text, or None.
Validate = Callable[[str], str | None]

# A tool's namespace and name.
ToolKey = tuple[str | None, str]


def key_of(tool: Tool | ToolCall) -> ToolKey:
    return tool.namespace, tool.name


class CallRules(Struct):
    param: str
    allowed: set[ToolKey] | None = None  # what `tool_choice` leaves of the tools. None: any name will do
    required: bool = False
    single: bool = False
    strict: dict[ToolKey, Validate] = {}
    served: set[str] = set()  # the server tools whose use meets `required`


class FormatRules(Struct):
    param: str
    validate: Validate
    request: str  # the format in words, for a model
    prefill: str = ""
    promised: bool = True  # if not, an answer that does not fit is delivered


class OutputConstraints(Struct):
    """What the enforcers must make true."""

    agent: bool
    stop: list[str] = []
    cap: int | None = None
    calls: CallRules | None = None
    mends_arguments: bool = False  # those that are not JSON are mended, or else rejected
    think_tags: bool = False  # a leading <think> element is reasoning
    format: FormatRules | None = None
    logprobs: str | None = None  # the field that asked for them
    hide_reasoning: bool = False
    drop_reasoning: bool = False
    echo: str = ""  # to put before the answer
    echoed: int = 0  # the characters that the backend puts there itself


class ResolvedRequest(Struct, Generic[W]):
    work: W  # what the backend is given
    verdicts: dict[str, str]  # by wire name
    constraints: OutputConstraints | None = None


class FieldResolver(Generic[W]):
    """Collects the verdicts on one request's fields, for one backend."""

    __slots__ = ("_constraints", "abilities", "agent", "changes", "honours", "ignore", "verdicts", "work")

    def __init__(self, work: W, abilities: Abilities, ignore: Collection[str]) -> None:
        self.work = work
        self.abilities = abilities
        self.honours = abilities.honours
        self.agent = abilities.kind == "agent"
        self.ignore = ignore
        self.changes: dict[str, Any] = {}
        self.verdicts: dict[str, str] = {}
        self._constraints: OutputConstraints | None = None

    @property
    def constraints(self) -> OutputConstraints:
        if self._constraints is None:
            self._constraints = OutputConstraints(self.agent)
        return self._constraints

    @property
    def native(self) -> bool:
        """Whether the backend speaks the client's protocol."""
        return self.abilities.protocol == self.work.protocol

    @property
    def upstream(self) -> bool:
        return self.abilities.kind == "upstream"

    @property
    def understands(self) -> bool:
        """Whether the backend reads this protocol's own fields."""
        if not self.upstream or self.native:
            return True
        if self.work.protocol in ("completions", "tgi"):
            return "prompt" in self.honours
        return not isinstance(self.work, Turn)

    @property
    def input_field(self) -> str:
        return "messages" if self.work.protocol in ("chat", "messages") else "input"

    @property
    def may_name_resources(self) -> bool:
        """Only an upstream has an account that tenants share."""
        return self.abilities.named_resources or not self.upstream

    def declares(self, part_type: str) -> bool:
        """Whether an agent or a simulator lists a kind of content part that the core has no word for."""
        return not self.upstream and part_type in self.honours and part_type not in known_names()

    def spell(self, row: FieldRow) -> str:
        """The field as this client wrote it."""
        spellings = row.wire.get(self.work.protocol)
        if spellings is None:
            return row.name
        return next((spelling for spelling in spellings if spelling in self.work.spelled), spellings[0])

    def rule(self, row: FieldRow, honoured: bool | None = None) -> bool:
        """Give the row's verdict on a field that was sent. Returns whether the backend honours it."""
        if honoured is None:
            honoured = row.name in self.honours
        name = self.spell(row)
        if honoured:
            self.verdicts[name] = "honoured"
        elif row.otherwise != "refused":
            self.verdicts[name] = row.otherwise
        elif name in self.ignore or row.name in self.ignore:
            self.verdicts[name] = "ignored"
        else:
            raise self.unsupported(name, row.note, row.details)
        return honoured

    def rule_checked(self, row: FieldRow, honoured: bool | None = None) -> bool:
        """As `rule`, for a field that only a check on the answer can make true."""
        honoured = self.rule(row, honoured)
        if not (honoured or self.abilities.enforces):
            self.verdicts[self.spell(row)] = "ignored"
        return honoured

    def withhold(self, attribute: str, blank: Any = None) -> None:
        """Keep a setting from a model, which would be sent all that it is given. An agent may still look."""
        if not self.agent:
            self.changes[attribute] = blank

    def instruct(self, sentence: str) -> None:
        """Ask a model in words for what it has no field for."""
        earlier = self.changes.get("instructions") or getattr(self.work, "instructions", None)
        self.withhold("instructions", f"{earlier}\n\n{sentence}" if earlier else sentence)

    def unsupported(self, param: str, way_out: str, details: dict[str, Any] | None = None) -> GatewayError:
        who = f"the {'agent' if self.agent else 'model'} '{self.work.model[:256]}'"
        message = f"Unsupported parameter: '{param}', as sent, is not supported with {who}. {way_out}"
        return GatewayError(message, code="unsupported_parameter", param=param, details=details)

    def resolved(self) -> ResolvedRequest[W]:
        work = replace(self.work, **self.changes) if self.changes else self.work
        return ResolvedRequest(work, self.verdicts, self._constraints)


def invalid(param: str, why: str) -> GatewayError:
    return GatewayError(f"Invalid value for '{param}': {why}", code="invalid_value", param=param)
