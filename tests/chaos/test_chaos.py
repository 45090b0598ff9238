import shutil

import pytest

from tests.chaos.run import run
from tests.chaos.with_examples import SUPPORT_AGENTS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed"),
]


async def test_nothing_acknowledged_is_lost(tmp_path, postgres):
    faults, tally = await run(tmp_path, postgres, seed=1, responses=400, kills=5)
    assert faults == []
    assert (
        tally["resumed"]
        and tally["failed"]
        and tally["cancelled"]
        and tally["steps"]
        and tally["completed"] > 250
    )


async def test_the_examples_keep_their_carts_and_pauses_and_repeat_no_finished_step(tmp_path, postgres):
    faults, tally = await run(tmp_path, postgres, seed=1, responses=200, kills=1, examples=True)
    assert faults == []
    assert all(tally[name] for name in [*SUPPORT_AGENTS, "research", "examples' refunds", "webhooks"])


async def test_rolling_restart_fails_no_request_behind_nginx_or_a_balancer_that_polls(tmp_path, postgres):
    faults, tally = await run(tmp_path, postgres, seed=1, responses=0, kills=0, deploys=1)
    assert faults == []
    assert tally["in deploys behind nginx"] > 50 and tally["in deploys behind poller"] > 50


@pytest.mark.parametrize(
    "kills, expected",
    [
        (2, {"acknowledge_early": "acknowledged response"}),
        # In one run, to save time. Each strikes other responses.
        (
            3,
            {
                "cancel_orphans": "nobody asked",
                "give_up_early": "it was given up after",
                "deny_commits": "heard that it failed, and it is completed",
            },
        ),
        (
            0,
            {
                "forget_steps": "ran again",
                "lose_pauses": "pause was lost",
                "ignore_refusals": "ran unapproved",
            },
        ),
    ],
    ids=["commits", "recovery", "durable agents"],
)
async def test_checker_catches_each_sabotage(tmp_path, postgres, kills, expected):
    """A sabotage strikes by chance, so one that a run has missed gets further runs."""
    missed = expected
    for seed in range(1, 5):
        (folder := tmp_path / str(seed)).mkdir()
        faults, _ = await run(folder, postgres, seed, 100 if kills else 300, kills, sabotages=missed)
        missed = {name: words for name, words in missed.items() if not any(words in each for each in faults)}
        if not missed:
            break
    assert missed == {}
