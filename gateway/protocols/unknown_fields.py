"""Ties a request's unknown fields to the items, parts and tools that they were found in.

A translation reorders, splits and joins those, so a field's path in the request cannot say where it goes.
"""

from collections.abc import Iterable, Iterator, Sequence

from gateway.core.items import UNKNOWN, Carrier
from gateway.core.turn import Turn
from gateway.models.decode import UnknownType

# A path in the request, and what the core made of the object there.
Place = tuple[str, Carrier]

_LONGEST_PLACE = 100  # beyond it a path is the client's own key, which may be of any length


def numbered(path: str, carriers: Sequence[Carrier]) -> Iterator[Place]:
    return ((f"{path}[{index}]", carrier) for index, carrier in enumerate(carriers))


def has_fields_in_lists(turn: Turn) -> bool:
    return any("[" in path for path in turn.extra)


def tie_unknown_fields(turn: Turn, places: Iterable[Place]) -> None:
    """Each goes to the innermost place that holds it. Those of unknown types move to `unknown_types`."""
    carriers = dict(places)
    fields = {}
    for path, value in turn.extra.items():
        if isinstance(value, UnknownType):
            turn.unknown_types[path] = value.error.message
            value = value.fields["type"]
        else:
            fields[path] = value
        end = _LONGEST_PLACE
        while (end := path.rfind("].", 0, end)) > 0:
            if (carrier := carriers.get(path[: end + 1])) is not None:
                carrier.native = carrier.native or {}
                carrier.native.setdefault(UNKNOWN, {})[path] = [path[end + 2 :], value]
                break
    turn.extra = fields
