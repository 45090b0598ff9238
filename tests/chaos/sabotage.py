"""Faults that a replica can be given on purpose. The checker must find each."""

import asyncio
import zlib

from msgspec.structs import replace

from gateway.runtime.durable import answers
from gateway.store.database import StoreUnavailable
from gateway.store.orphans import Orphans
from gateway.store.pauses import Pauses
from gateway.store.runs import Runs
from gateway.store.steps import Journals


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
        if not record.background and record.response_template["model"] == "fragile" and record.id[-1] < "8":
            raise StoreUnavailable

    Runs.finish = denied


def forget_steps():
    read = Journals.read

    async def some(self, *args):
        return [step for step in await read(self, *args) if step.name != "reserve"]

    Journals.read = some


def lose_pauses():
    get = Pauses.get

    async def most(self, tenant, id):
        return None if zlib.crc32(id.encode()) % 4 == 0 else await get(self, tenant, id)

    Pauses.get = most


def ignore_refusals():
    """Of a tool that needs approval."""
    checked = answers._checked

    def approved(answer, question):
        given = checked(answer, question)
        return replace(given, value=True) if question.tool else given

    answers._checked = approved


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


SABOTAGES = {
    each.__name__: each
    for each in (
        *(acknowledge_early, cancel_orphans, give_up_early, deny_commits),
        *(forget_steps, lose_pauses, ignore_refusals),
    )
}
