"""Faults that a replica can be given on purpose. The checker must find each."""

import asyncio

from gateway.store.database import StoreUnavailable
from gateway.store.orphans import Orphans
from gateway.store.runs import Runs


def acknowledge_early():
    commits = set()

    def late(commit):
        async def later(*args, **keywords):
            await asyncio.sleep(0.3)
            await commit(*args, **keywords)

        async def at_once(*args, **keywords):
            commits.add(asyncio.create_task(later(*args, **keywords)))

        return at_once

    Runs.save, Runs.finish = late(Runs.save), late(Runs.finish)


def cancel_orphans():
    _change_claims(1, lambda claim: setattr(claim, "stop", "cancelled"))


def give_up_early():
    _change_claims(0, lambda claim: setattr(claim, "crashes", claim.crashes + 3))


def deny_commits():
    """Some foreground streams are committed, and then hear that the store refused."""
    finish = Runs.finish

    async def denied(self, lease, record, *rest, **keywords):
        await finish(self, lease, record, *rest, **keywords)
        if not record.background and record.response_template["model"] == "fragile" and record.id[-1] < "4":
            raise StoreUnavailable

    Runs.finish = denied


def _change_claims(parity, change):
    """Of half of all orphans."""
    claim = Orphans.claim

    async def changed(self, orphans):
        claims = await claim(self, orphans)
        for each in claims:
            if int(each.lease.id[-1], 16) % 2 == parity:
                change(each)
        return claims

    Orphans.claim = changed


SABOTAGES = {each.__name__: each for each in (acknowledge_early, cancel_orphans, give_up_early, deny_commits)}
