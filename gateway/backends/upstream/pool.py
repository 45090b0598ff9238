"""A model's servers and fallbacks, their health, and which of them gets a request. No I/O."""

import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from gateway.backends.upstream.for_server import abilities_of
from gateway.backends.upstream.options import Occasion
from gateway.backends.upstream.server import Server
from gateway.core.backend import Abilities
from gateway.core.errors import OVERLOADED, GatewayError
from gateway.core.items import Message
from gateway.core.turn import Turn
from gateway.protocols.upstream_errors import NO_CREDIT, UNAUTHORIZED

UNREACHABLE = "upstream_unreachable"
TIMED_OUT = "upstream_timeout"
MISADDRESSED = "upstream_not_found"

MAX_CONVERSATIONS = 50_000
MAX_REST_SECONDS = 3600
STRIKES = 3  # one request may be what breaks a server, so a 500 alone does not put it out of use
SPILL = 16  # a server keeps its share and its conversations until it has this many more than twice the least

_DECISIVE = (UNREACHABLE, OVERLOADED, TIMED_OUT, UNAUTHORIZED, NO_CREDIT)


def is_failure(error: GatewayError) -> bool:
    """Whether it is the server's doing, so that another might answer the same request."""
    return error.status >= 500 or error.status in (402, 429)


class ServerKind(Struct, eq=False):
    """What like servers share. A request is judged once for all of them."""

    abilities: Abilities
    defaults: dict[str, Any]
    by_name: Server | None = None  # set if its abilities depend on the model that the client names

    def abilities_for(self, model: str) -> Abilities:
        server = self.by_name
        return abilities_of(server.profile, server.target, model) if server else self.abilities


class OtherModel(Struct, eq=False):
    """A fallback that names another model of this gateway."""

    name: str
    defaults: dict[str, Any]


class Member:
    """A server, or with no `server` another model, which looks after its own health."""

    def __init__(
        self, kind: ServerKind | OtherModel, server: Server | None, tier: int, on: Collection[Occasion]
    ) -> None:
        self.kind = kind
        self.server = server
        self.tier = tier  # 0, or the number of its fallback
        self.on = on
        self.label = server.label if server else ""
        self.weight = server.target.weight if server else 1
        self.window = server.target.context_window if server else None
        self.busy = 0
        self.due = 0.0  # when its weight next gives it a turn, by its pool's count
        self.down = False  # until it answers again
        self._cooldown = server.target.cooldown if server else 0
        self._strikes = 0
        self._cool_until = 0.0
        self._rest_until = 0.0  # its own Retry-After, which no other request's success cuts short

    @property
    def healthy(self) -> bool:
        return not (self.down or self.rests(time.monotonic()))

    def rests(self, now: float) -> bool:
        return now < self._rest_until

    def ready(self, now: float) -> bool:
        return now >= self._cool_until and not self.rests(now)

    def taken(self) -> None:
        self.busy += 1
        if self.down:  # one trial for each cool-down
            self._cool_until = time.monotonic() + self._cooldown

    def answered(self) -> None:
        self.down, self._strikes, self._cool_until = False, 0, 0.0

    def failed(self, error: GatewayError) -> None:
        self._strikes += 1
        if error.retry_after is not None:
            self._rest_until = time.monotonic() + min(error.retry_after, MAX_REST_SECONDS)
        elif error.status == 429 or error.code in _DECISIVE or self._strikes >= STRIKES:
            self.down, self._cool_until = True, time.monotonic() + self._cooldown


class Affinity:
    """Known by the user's opening words, which every later turn repeats in any protocol."""

    def __init__(self, turn: Turn, tenant: str) -> None:
        digest = hashlib.blake2b(tenant.encode(), digest_size=12)
        self.is_new = True
        for item in turn.input:
            if type(item) is not Message or item.role == "assistant":
                self.is_new = False
                break
            if item.role == "user":
                digest.update(item.text[-4096:].encode(errors="replace"))
        self.key = digest.digest()


class ServerPool:
    def __init__(self, tiers: Sequence[Sequence[Member]], retries: int) -> None:
        self._tiers = tiers
        self.members = [member for tier in tiers for member in tier]
        self.balances = any(len(tier) > 1 for tier in tiers)
        self.retries = retries
        self.for_overflow_only = frozenset(member for member in self.members if "failure" not in member.on)
        self._is_weighted = [len({member.weight for member in tier}) > 1 for tier in tiers]
        self._clocks = [0.0] * len(tiers)
        self._homes: OrderedDict[bytes, Member] = OrderedDict()
        self._turns = 0

    def choose(
        self, conversation: Affinity | None, excluded: Collection[Member], is_first: bool
    ) -> Member | None:
        """A server that is cooling down is still better than none, but no retry breaks a Retry-After."""
        if len(self.members) == 1:
            return None if excluded else self.members[0]
        now = time.monotonic()
        tiers = [[member for member in tier if member not in excluded] for tier in self._tiers]
        for tier in tiers:
            if fit := [member for member in tier if member.ready(now)]:
                return self._among(fit, conversation)
        for tier in tiers:
            if fit := [member for member in tier if not member.rests(now)]:
                return self._among(fit, conversation)
        return next((self._among(tier, conversation) for tier in tiers if tier and is_first), None)

    def _among(self, fit: list[Member], conversation: Affinity | None) -> Member:
        if len(fit) == 1 and conversation is None:
            return fit[0]
        self._turns += 1
        start = self._turns % len(fit)
        idlest = min(fit[start:] + fit[:start], key=_load)
        if conversation and not conversation.is_new:
            chosen = self._homes.get(conversation.key)
            if chosen is None or chosen not in fit:
                chosen = max(fit, key=lambda member: _rendezvous_score(conversation.key, member))
        else:
            chosen = self._by_weight(fit) if self._is_weighted[idlest.tier] else idlest
        if conversation:
            self._homes[conversation.key] = chosen
            self._homes.move_to_end(conversation.key)
            if len(self._homes) > MAX_CONVERSATIONS:
                self._homes.popitem(last=False)
        return chosen if chosen.busy <= 2 * _load(idlest) * chosen.weight + SPILL else idlest

    def _by_weight(self, fit: list[Member]) -> Member:
        """Stride scheduling. A server that was away gets no turns for that time."""
        chosen = min(fit, key=lambda member: member.due)
        now = self._clocks[chosen.tier] = max(self._clocks[chosen.tier], chosen.due)
        chosen.due = now + 1 / chosen.weight
        return chosen


def _load(member: Member) -> float:
    return member.busy / member.weight


def _rendezvous_score(key: bytes, member: Member) -> float:
    """Replicas that did not see a conversation's start agree on the highest, in proportion to weights."""
    digest = hashlib.blake2b(key + member.label.encode(), digest_size=6).digest()
    return -member.weight / math.log((int.from_bytes(digest) + 0.5) / 2**48)
