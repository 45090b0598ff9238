"""Holds each request to the limits of its key and of its tenant."""

from collections.abc import Iterable, Sequence

from gateway.core.errors import RATE_LIMITED, GatewayError
from gateway.core.rates import RateLeft
from gateway.core.run_request import User
from gateway.core.turn import Work
from gateway.runtime.accounting.allowance import Allowance, rates_left
from gateway.runtime.capacity import Reservation
from gateway.store.accounts.directory import Directory
from gateway.store.accounts.records import key_scope, tenant_scope
from gateway.store.database import Database, StoreUnavailable
from gateway.tokens import estimate_prompt

LATE_SECONDS = 0.5  # tokens reach the store's bucket with the next batch, so it empties this much later
HOLD_SAMPLES = 16  # a rough estimate will do for a prompt, since its real count replaces it when the run ends


def scopes_of(user: User) -> list[str]:
    return [*([key_scope(user.key_id)] if user.key_id else []), tenant_scope(user.tenant)]


class Limiter:
    def __init__(self, database: Database, directory: Directory) -> None:
        self._database = database
        self._directory = directory
        self._allowances: dict[str, Allowance] = {}

    @property
    def has_limits(self) -> bool:
        return bool(self._directory.limits)

    def allowances_of(self, user: User) -> list[Allowance]:
        if not self.has_limits:
            return []
        found = []
        for scope in scopes_of(user):
            if limits := self._directory.limits.get(scope):
                allowance = self._allowances.get(scope)
                if allowance is None or allowance.limits != limits:
                    allowance = Allowance(scope, limits, self._database, self._directory)
                found.append(allowance)
                self._allowances[scope] = allowance
        return found

    async def admit(self, user: User, work: Sequence[Work], reservation: Reservation) -> list[RateLeft]:
        """Count a client's request, or refuse it. Returns what is left."""
        if not (allowances := self.allowances_of(user)):
            return []
        try:
            await self.check_budgets(user)
            _hold_prompts([each for each in allowances if each.tokens], work, reservation)
            await _take_request(each for each in allowances if each.requests)
        except GatewayError as error:
            error.rates = rates_left(allowances)
            raise
        return rates_left(allowances)

    async def check_budgets(self, user: User) -> None:
        for allowance in self.allowances_of(user):
            await allowance.refresh()
            if (budget := allowance.limits.budget) is None:
                continue
            if not allowance.was_read:
                raise StoreUnavailable(
                    "The store is unavailable, so the budget cannot be checked. Try again."
                )
            if round(allowance.spent, 9) >= budget:
                message = (
                    f"This {_kind(allowance)} has spent its budget of ${budget:,.10g} for this month."
                    " Ask the operator to raise it, or wait for the next month."
                )
                # Not 429, which clients retry.
                raise GatewayError(message, status=402, code="insufficient_quota")


def _hold_prompts(allowances: list[Allowance], work: Sequence[Work], reservation: Reservation) -> None:
    """A prompt counts from now on, so that a burst of requests cannot all pass before the first one ends."""
    for allowance in allowances:
        assert allowance.tokens
        if wait := allowance.tokens.seconds_until_room(allowance.prompts.used + 1):
            raise _over_limit(allowance, f"{allowance.tokens.limit} tokens", wait + LATE_SECONDS)
    tokens = sum(estimate_prompt(each, HOLD_SAMPLES) for each in work) if allowances else 0
    for allowance in allowances:
        reservation.take(allowance.prompts, tokens, force=True)


async def _take_request(allowances: Iterable[Allowance]) -> None:
    """From all of them, or from none."""
    taken = []
    try:
        for allowance in allowances:
            assert allowance.requests
            if not await allowance.take_request():
                requests = allowance.requests
                raise _over_limit(allowance, f"{requests.limit} requests", requests.seconds_until_room(1))
            taken.append(allowance)
    except BaseException:
        for allowance in taken:
            allowance.permits += 1
        raise


def _over_limit(allowance: Allowance, limit: str, wait: float) -> GatewayError:
    message = f"This {_kind(allowance)} is over its limit of {limit} a minute."
    return GatewayError(message, status=429, code=RATE_LIMITED, retry_after=max(1, wait))


def _kind(allowance: Allowance) -> str:
    return allowance.scope.partition(":")[0]
