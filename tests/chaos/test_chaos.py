import shutil

import pytest

from tests.chaos.run import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed"),
]


async def test_nothing_acknowledged_is_lost(tmp_path, postgres):
    faults, tally = await run(tmp_path, postgres, seed=1, responses=600, kills=10)
    assert faults == []
    assert tally["resumed"] and tally["failed"] and tally["cancelled"] and tally["completed"] > 400


async def test_checker_catches_an_acknowledgement_before_its_commit(tmp_path, postgres):
    faults, _ = await run(tmp_path, postgres, seed=1, responses=100, kills=3, sabotage=True)
    assert any("acknowledged response" in fault for fault in faults)
