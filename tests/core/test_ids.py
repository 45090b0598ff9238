import subprocess
import sys
from uuid import RFC_4122, UUID

from gateway.core.ids import item_ids, new_id, new_uuid, response_of


def test_uuids_are_distinct_and_of_version_4():
    ids = {new_uuid() for _ in range(1000)}
    assert len(ids) == 1000
    assert {(UUID(id).version, UUID(id).variant, str(UUID(id)) == id) for id in ids} == {(4, RFC_4122, True)}


def test_an_items_id_leads_to_its_response():
    id = new_id("resp")
    make = item_ids(id)
    assert {response_of(make("msg")) for _ in range(70_000)} == {id}


def test_a_forked_worker_does_not_repeat_its_parents_ids():
    script = "import os; from gateway.core.ids import random_hex as r; r();"
    script += " os.fork(); os.write(1, r().encode() + b' ')"
    assert len(set(subprocess.check_output([sys.executable, "-c", script]).split())) == 2
