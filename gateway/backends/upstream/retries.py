"""One request's way through a pool: which member is next after a failure, and which error is told. No I/O."""

import math
import random
import time

from gateway.backends.upstream.pool import MISADDRESSED, TIMED_OUT, Affinity, Member, ServerPool
from gateway.core.errors import GatewayError
from gateway.protocols.upstream_errors import NO_CREDIT, UNAUTHORIZED

MAX_WAIT_SECONDS = 2  # a longer Retry-After is passed to the client
BACKOFF_SECONDS = 0.1

_FUTILE = (TIMED_OUT, MISADDRESSED, UNAUTHORIZED, NO_CREDIT, "output_too_large")


class Retries:
    """Each member that can serve the request is tried once, and then `retries` more tries are made in all."""

    def __init__(self, pool: ServerPool, conversation: Affinity | None) -> None:
        self.error: GatewayError | None = None  # for the client, if no member is left
        self._pool = pool
        self._conversation = conversation
        self._not_before: dict[Member, float] = {}  # of those that have failed
        self._unfit: set[Member] = set()
        self._reserved = pool.for_overflow_only
        self._repeats = 0

    def next(self) -> tuple[Member, float] | None:
        """The member to try and the seconds to wait first, if there is one."""
        failed = self._not_before
        excluded = self._unfit.union(failed, self._reserved)
        if untried := self._pool.choose(self._conversation, excluded, is_first=not failed):
            return untried, 0
        member = min(failed.keys() - self._unfit, key=failed.__getitem__, default=None)
        if member is None or self._repeats >= self._pool.retries:
            return None
        self._repeats += 1
        wait = failed[member] - time.monotonic()
        return (member, wait) if wait <= MAX_WAIT_SECONDS else None

    def failed(self, member: Member, error: GatewayError) -> None:
        backoff = min(BACKOFF_SECONDS * 2**self._repeats * random.uniform(1, 2), MAX_WAIT_SECONDS)
        is_futile = error.code in _FUTILE or not member.server  # another model has made its own retries
        wait = math.inf if is_futile else max(backoff, error.retry_after or 0)
        self._not_before[member] = time.monotonic() + wait
        self.error = error

    def pass_over(self, member: Member, refusal: GatewayError | None = None) -> None:
        """It cannot serve this request. That says nothing of the request if another member has failed."""
        self._unfit.add(member)
        self.error = self.error or refusal

    def overflowed(self, member: Member, error: GatewayError) -> None:
        """A fallback's smaller window must not make a client compact what the model itself can read."""
        self._reserved = frozenset()
        for other in self._pool.members:
            if other.tier == member.tier:
                is_fit = bool(member.window and other.window and other.window > member.window)
            else:
                is_fit = bool(member.tier or "overflow" in other.on)
            if not is_fit:
                self._unfit.add(other)
        if not (member.tier and self._not_before):
            self.error = error
