from collections import Counter

import pytest

from tests.backends.adapters.capped.kits import Chain, approvals, items, prompt_of
from tests.durable.support import Replicas, text_of


@pytest.fixture
def sim(gateway_simulator):
    gateway_simulator.say()
    return gateway_simulator


@pytest.fixture
def served(app, serve):
    def served(agent, **options):
        app.agent("a", **options)(agent)
        return Chain(serve(app))

    return served


@pytest.fixture
def replicas(tmp_path):
    """replicas(build) serves a newly built agent on each replica."""

    def replicas(build, store=f"sqlite:///{tmp_path}/store.db"):
        return Replicas(store, lambda app: app.agent("a", resumable=True)(build()))

    return replicas


@pytest.fixture
def compare(sim, served):
    """Runs `build(effects)` directly and through the gateway. Prompts, answers and effects must be equal."""

    def compare(kit, build, prompts, script, approve=True):
        sim.say(*script)
        direct_effects, effects = [], []
        expected = kit.direct_answers(build(direct_effects), prompts, approve)
        direct_prompts = [prompt_of(turn) for turn in sim.asked]
        assert len(direct_prompts) == len(script)
        sim.say(*script)
        chain, answers = served(build(effects)), []
        for prompt in prompts:
            answers.append(text_of(chain.say(prompt)))
            while items(chain.last, "mcp_approval_request"):
                answers[-1] += text_of(chain.say(approvals(chain.last, approve)))
        assert [prompt_of(turn) for turn in sim.asked[len(script) :]] == direct_prompts
        assert (answers, Counter(effects)) == (expected, Counter(direct_effects))
        return answers, effects

    return compare
