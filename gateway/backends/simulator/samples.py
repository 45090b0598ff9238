"""Makes up a value that fits a JSON schema: a guided guess, which a validator then has to accept."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from random import Random
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import jsonschema_rs

from gateway.backends.simulator.budget import Budget, NoFit, TooLarge
from gateway.backends.simulator.patterns import text_matching
from gateway.backends.simulator.words import WORDS
from gateway.fields.schemas import MAX_PATTERN_BYTES

Schema = dict[str, Any]

_ATTEMPTS = 40
_TRIES = 12  # for one part of a value
_MAX_DEPTH = 64
_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_KEYWORD_TYPES = {
    **dict.fromkeys(("properties", "required", "additionalProperties", "minProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "contains"), "array"),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), "number"),
}
# Hosts and addresses are those reserved for examples: a client's tool may well fetch them.
_FORMATS = {
    "date": "2025-03-{day}",
    "date-time": "2025-03-{day}T12:00:00Z",
    "time": "12:{day}:00Z",
    "duration": "P{day}D",
    "ipv4": "192.0.2.{day}",
    "ipv6": "2001:db8::{day}",
    "uuid": "{uuid}",
    "json-pointer": "/{word}",
    "relative-json-pointer": "0/{word}",
    **dict.fromkeys(("email", "idn-email"), "{word}@example.com"),
    **dict.fromkeys(("hostname", "idn-hostname"), "{word}.example"),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference", "iri-reference"), "https://{word}.example/"),
    "uri-template": "https://{word}.example/",
}


def sample(schema: Schema, random: Random, as_object: bool = False) -> Any:
    validator = _validator(schema)
    budget = Budget()
    problem = "no guess passed it"
    for attempt in range(_ATTEMPTS):
        # The first guess is full, and may be too large; the next is as small as can be; the rest vary.
        allowance = Budget(2000) if attempt == 0 else budget
        guesser = _Guesser(schema, random, allowance, lean=attempt % 2 == 1, wild=attempt > 3)
        try:
            value = guesser.value([schema, {"type": "object"}] if as_object else [schema], ())
        except NoFit as error:
            problem = str(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError):
            problem = "it uses a keyword in a way that the simulator does not know"
        else:
            if validator.is_valid(value):
                return value
    raise NoFit(problem)


def _validator(schema: Schema) -> Any:
    # Unlike the gateway's own check this takes lookarounds, which tools that are not strict often have.
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000, size_limit=MAX_PATTERN_BYTES)
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, pattern_options=patterns, validate_formats=True
        )
    except ValueError as error:
        raise NoFit(str(error).partition("\n")[0][:200]) from None


class _Guesser:
    """Works on lists of schemas, all of which the value has to fit. `path` has the $ref of each level."""

    def __init__(self, root: Schema, random: Random, budget: Budget, lean: bool, wild: bool) -> None:
        self._root = root
        self._random = random
        self._budget = budget
        self._lean = lean
        self._wild = wild

    def value(self, schemas: list[Any], path: tuple[str, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise NoFit("it nests too deeply")
        problem = NoFit("it allows no value")
        for plain, refs in self._branches(schemas, [], (), path):
            try:
                return self._plain(plain, (*path, " ".join(refs)))
            except TooLarge:
                raise
            except NoFit as error:
                problem = error
        raise problem

    def _branches(
        self, pending: list[Any], plain: list[Schema], refs: tuple[str, ...], path: tuple[str, ...]
    ) -> Iterator[tuple[list[Schema], tuple[str, ...]]]:
        """Each way to choose among the alternatives, with references and conjunctions spelled out."""
        pending, plain = list(pending), list(plain)
        while pending:
            self._budget.spend()
            schema = pending.pop()
            if schema is False:
                return
            if schema is True:
                continue
            if choice := next((key for key in ("anyOf", "oneOf", "if") if key in schema), None):
                self._budget.spend(len(schema) + len(pending) + len(plain))
                rest = {key: value for key, value in schema.items() if key != choice}
                for option in self._options(schema, choice):
                    yield from self._branches([*pending, rest, option], plain, refs, path)
                return
            plain.append(schema)
            pending += schema.get("allOf", ())
            if (ref := schema.get("$ref") or schema.get("$dynamicRef")) and ref not in refs:
                if sum(ref in level.split(" ") for level in path) > (not self._lean):
                    return
                refs += (ref,)
                pending.append(self._resolve(ref))
        yield plain, refs

    def _options(self, schema: Schema, keyword: str) -> list[Any]:
        if keyword == "if":
            options = [{"allOf": [schema["if"], schema.get("then", True)]}, schema.get("else", True)]
        else:
            options = list(schema[keyword])
        self._budget.spend(len(options) / 16)
        self._random.shuffle(options)
        return options if self._wild else sorted(options, key=lambda option: option == {"type": "null"})

    def _resolve(self, ref: str) -> Any:
        base, _, fragment = unquote(ref).partition("#")
        found = self._find("$id", base) if base else self._root
        if fragment and not fragment.startswith("/"):
            return self._find("$anchor", fragment)
        keys = [key.replace("~1", "/").replace("~0", "~") for key in fragment.split("/")[1:]]
        return reduce(lambda node, key: node[int(key) if isinstance(node, list) else key], keys, found)

    def _find(self, keyword: str, name: str) -> Any:
        nodes: list[Any] = [self._root]
        for node in nodes:
            self._budget.spend()
            if isinstance(node, dict) and node.get(keyword) == name:
                return node
            children = node.values() if isinstance(node, dict) else node
            nodes += [child for child in children if isinstance(child, (dict, list))]
        raise NoFit(f"'{name[:100]}' is not in it")

    def _plain(self, schemas: list[Schema], path: tuple[str, ...]) -> Any:
        types = [kind for kind in _TYPES if all(_allows(s["type"], kind) for s in schemas if "type" in s)]
        if listed := [[value] for value in _all(schemas, "const")] + _all(schemas, "enum"):
            self._budget.spend(math.prod(map(len, listed)) / 256)
            values = [v for v in listed[0] if _type_of(v) in types and all(v in more for more in listed[1:])]
            if not values:
                raise NoFit("none of its listed values fits")
            value = self._random.choice(values)
            self._budget.spend_on_text(len(str(value)))
            return value
        if not types:
            raise NoFit("its types exclude each other")
        hinted = [kind for key, kind in _KEYWORD_TYPES.items() if kind in types and _all(schemas, key)]
        kind = self._random.choice(types) if self._wild and self._lean else (hinted or types)[0]
        if kind == "object":
            return self._object(schemas, path)
        if kind == "array":
            return self._array(schemas, path)
        if kind == "string":
            return self._string(schemas)
        if kind in ("integer", "number"):
            return self._number(schemas, whole="number" not in types)
        return self._random.random() < 0.5 if kind == "boolean" else None

    def _object(self, schemas: list[Schema], path: tuple[str, ...]) -> dict[str, Any]:
        required = dict.fromkeys(name for names in _all(schemas, "required") for name in names)
        declared = dict.fromkeys(name for names in _all(schemas, "properties") for name in names)
        self._budget.spend((len(declared) + len(required)) * len(schemas) / 16)
        least, most = _range(schemas, "Properties")
        wanted = least if self._lean or len(path) > 3 else most
        value: dict[str, Any] = {}
        for name in declared | required:
            if name in required:
                value[name] = self._property(schemas, name, path)
            elif len(required) < wanted and (len(required) < least or self._random.random() < 0.5):
                found = self._maybe(self._property_schemas(schemas, name), path)
                if found:
                    value[name] = found[0]
                    required[name] = None
        for needs in _all(schemas, "dependentRequired"):
            for name in [more for present in value for more in needs.get(present, ()) if more not in value]:
                value[name] = self._property(schemas, name, path)
        while len(value) < least:
            patterns = [pattern for by in _all(schemas, "patternProperties") for pattern in by]
            names = [{"pattern": self._random.choice(patterns)}] if patterns else []
            name = self.value([{"type": "string"}, *names, *_all(schemas, "propertyNames")], path)
            value[name] = self._property(schemas, name, path)
        return value

    def _property(self, schemas: list[Schema], name: str, path: tuple[str, ...]) -> Any:
        self._budget.spend_on_text(len(name))
        return self.value(self._property_schemas(schemas, name), path)

    def _property_schemas(self, schemas: list[Schema], name: str) -> list[Any]:
        found = []
        for schema in schemas:
            by_pattern = schema.get("patternProperties", {})
            self._budget.spend(20 * len(by_pattern))
            own = [
                part
                for pattern, part in by_pattern.items()
                if _validator({"pattern": pattern}).is_valid(name)
            ]
            if name in schema.get("properties", ()):
                own.append(schema["properties"][name])
            found += own or [schema.get("additionalProperties", True)]
        return found

    def _maybe(self, schemas: list[Any], path: tuple[str, ...]) -> list[Any]:
        """A value that may be left out: a list of it, or an empty one."""
        try:
            return [self.value(schemas, path)]
        except TooLarge:
            raise
        except NoFit:
            return []

    def _array(self, schemas: list[Schema], path: tuple[str, ...]) -> list[Any]:
        least, most = _range(schemas, "Items")
        contained = [
            s["contains"]
            for s in schemas
            if "contains" in s
            for _ in range(min(s.get("minContains", 1), 1000))
        ]
        least = max(least, len(contained))
        usual = max([self._random.randint(1, 2), *map(len, _all(schemas, "prefixItems"))])
        length = least if self._lean else min(max(least, usual), most)
        unique = any(_all(schemas, "uniqueItems"))
        values: list[Any] = []
        seen = set()
        repeats = 0
        while len(values) < length and repeats < _TRIES * length:
            index = len(values)
            fits = [_item_schema(schema, index) for schema in schemas] + contained[index : index + 1]
            found = [self.value(fits, path)] if index < least else self._maybe(fits, path)
            if not found:
                break
            if unique and repr(found) in seen:
                repeats += 1
            else:
                seen.add(repr(found) if unique else "")
                values += found
        return values

    def _string(self, schemas: list[Schema]) -> str:
        least, most = _range(schemas, "Length")
        random = self._random
        form = next((_FORMATS[name] for name in _all(schemas, "format") if name in _FORMATS), None)
        patterns = _all(schemas, "pattern")
        if form and not (patterns and self._lean):
            uuid = UUID(int=random.getrandbits(128), version=4)
            return form.format(word=random.choice(WORDS), day=random.randint(10, 28), uuid=uuid)
        if patterns:
            return text_matching(random.choice(patterns), random, self._budget, least, most)
        self._budget.spend_on_text(least)
        return " ".join(random.choices(WORDS, k=2 + least // 3))[: min(most, max(least, 12))]

    def _number(self, schemas: list[Schema], whole: bool) -> int | float:
        steps = [Fraction(str(step)) for step in _all(schemas, "multipleOf")] + [Fraction(1)] * whole
        if steps:
            numerator = math.lcm(*(step.numerator for step in steps))
            steps = [Fraction(numerator, math.gcd(*(step.denominator for step in steps)))]
        for step in steps or [Fraction(1, 10**places) for places in (0, 1, 2, 4, 8, 15)]:
            lows = [math.ceil(bound / step) for bound in _bounds(schemas, "minimum")]
            lows += [math.floor(bound / step) + 1 for bound in _bounds(schemas, "exclusiveMinimum")]
            highs = [math.floor(bound / step) for bound in _bounds(schemas, "maximum")]
            highs += [math.ceil(bound / step) - 1 for bound in _bounds(schemas, "exclusiveMaximum")]
            # As near to the small positive numbers as the bounds allow.
            spread = 1000 if self._wild else 9
            high = min([max([1, *lows]) + spread, *highs])
            low = max([high - spread, *lows])
            if low <= high:
                number = self._random.randint(low, high) * step
                return int(number) if number.denominator == 1 else float(number)
        raise NoFit("its bounds leave no number")


def _all(schemas: list[Schema], keyword: str) -> list[Any]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def _range(schemas: list[Schema], of: str) -> tuple[int, int]:
    least, most = int(max([0, *_all(schemas, "min" + of)])), int(min([2**63, *_all(schemas, "max" + of)]))
    if least > most:
        raise NoFit(f"min{of} is above max{of}")
    return least, most


def _bounds(schemas: list[Schema], keyword: str) -> list[Fraction]:
    return [Fraction(str(bound)) for bound in _all(schemas, keyword) if not isinstance(bound, bool)]


def _allows(allowed: str | list[str], kind: str) -> bool:
    names = [allowed] if isinstance(allowed, str) else allowed
    return kind in names or (kind == "integer" and "number" in names)


def _type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return {str: "string", int: "integer", bool: "boolean", dict: "object", list: "array"}.get(
        type(value), "null"
    )


def _item_schema(schema: Schema, index: int) -> Any:
    first, rest = schema.get("prefixItems", ()), schema.get("items", True)
    if isinstance(rest, list):  # drafts before 2020
        first, rest = rest, schema.get("additionalItems", True)
    return first[index] if index < len(first) else rest
