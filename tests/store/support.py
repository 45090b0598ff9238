"""Stored responses, made without a run."""

import time

from gateway.core.ids import new_id
from gateway.core.items import user_message
from gateway.store.records import Record

DAY = 86400


def record(text="x", age=0, **fields):
    fields = {"status": "completed", "input": [user_message(text)]} | fields
    return Record(tenant="t", id=new_id("resp"), created_at=time.time() - age, response_template={}, **fields)


async def saved(store, **fields):
    await store.runs.save(made := record(**fields))
    return made.id
