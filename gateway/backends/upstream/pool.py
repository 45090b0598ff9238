"""Which server gets a request, and which gets it next after a failure. No I/O."""

import hashlib
import random
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence

from gateway.backends.upstream.server import Server
from gateway.core.errors import OVERLOADED, GatewayError
from gateway.core.items import Message
from gateway.core.turn import Turn

UNREACHABLE = "upstream_unreachable"
TIMED_OUT = "upstream_timeout"
MISADDRESSED = "upstream_not_found"

MAX_CONVERSATIONS = 50_000
MAX_WAIT_SECONDS = 2  # a longer Retry-After is passed to the client
MAX_REST_SECONDS = 3600
BACKOFF_SECONDS = 0.1
STRIKES = 3  # one request may be what breaks a server, so a 500 alone does not put it out of use
SPILL = 16  # conversations that open alike share a server, until it has this many more than twice the least

_FUTILE = (TIMED_OUT, MISADDRESSED, "upstream_unauthorized", "insufficient_quota", "output_too_large")
_DECISIVE = (UNREACHABLE, OVERLOADED, TIMED_OUT, "upstream_unauthorized")


class Member:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.busy = 0
        self.down = False  # until it answers again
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
            self._cool_until = time.monotonic() + self.server.target.cooldown

    def answered(self) -> None:
        self.down, self._strikes, self._cool_until = False, 0, 0.0

    def failed(self, error: GatewayError) -> None:
        self._strikes += 1
        if error.retry_after is not None:
            self._rest_until = time.monotonic() + min(error.retry_after, MAX_REST_SECONDS)
        elif error.status == 429 or error.code in _DECISIVE or self._strikes >= STRIKES:
            self.down, self._cool_until = True, time.monotonic() + self.server.target.cooldown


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
    def __init__(self, tiers: Sequence[Sequence[Server]], retries: int) -> None:
        self._tiers = [[Member(server) for server in tier] for tier in tiers]
        self.members = [member for tier in self._tiers for member in tier]
        self.balances = any(len(tier) > 1 for tier in tiers)
        self.retries = retries
        self._homes: OrderedDict[bytes, Member] = OrderedDict()
        self._turns = 0

    def choose(self, conversation: Affinity | None, tried: Collection[Member] = ()) -> Member | None:
        """A server that is cooling down is still better than none, but no retry breaks a Retry-After."""
        if len(self.members) == 1:
            return None if tried else self.members[0]
        now = time.monotonic()
        untried = [[member for member in tier if member not in tried] for tier in self._tiers]
        for tier in untried:
            if fit := [member for member in tier if member.ready(now)]:
                return self._among(fit, conversation)
        for tier in untried:
            if fit := [member for member in tier if not member.rests(now)]:
                return self._among(fit, conversation)
        if not tried:
            return self._among(untried[0], conversation)
        return None

    def _among(self, fit: list[Member], conversation: Affinity | None) -> Member:
        self._turns += 1
        start = self._turns % len(fit)
        chosen = min(fit[start:] + fit[:start], key=lambda member: member.busy)
        if conversation is None:
            return chosen
        key = conversation.key
        home = self._homes.pop(key, None)
        if conversation.is_new:
            home = chosen
        elif home is None or home not in fit:
            # By rendezvous hashing, so that replicas which did not see its start agree.
            home = max(fit, key=lambda member: hashlib.blake2b(key + member.server.label.encode()).digest())
        self._homes[key] = home
        if len(self._homes) > MAX_CONVERSATIONS:
            self._homes.popitem(last=False)
        return home if home.busy <= 2 * chosen.busy + SPILL else chosen


class Attempts:
    """One request's failures. Each server is tried once, and then `retries` more tries are made in all."""

    def __init__(self, pool: ServerPool, conversation: Affinity | None) -> None:
        self._pool = pool
        self._conversation = conversation
        self._not_before: dict[Member, float] = {}
        self._repeats = 0

    def after(self, failed: Member, error: GatewayError) -> tuple[Member, float] | None:
        """The server to try next and the seconds to wait first, if there is one."""
        now = time.monotonic()
        backoff = min(BACKOFF_SECONDS * 2**self._repeats * random.uniform(1, 2), MAX_WAIT_SECONDS)
        wait = float("inf") if error.code in _FUTILE else max(backoff, error.retry_after or 0)
        self._not_before[failed] = now + wait
        if untried := self._pool.choose(self._conversation, self._not_before):
            return untried, 0
        member = min(self._not_before, key=self._not_before.__getitem__)
        if self._repeats >= self._pool.retries or self._not_before[member] > now + MAX_WAIT_SECONDS:
            return None
        self._repeats += 1
        return member, self._not_before[member] - now
