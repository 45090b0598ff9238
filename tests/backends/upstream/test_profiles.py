"""A user's changes to a profile, and the rules for single models."""

import pytest

from gateway.backends.upstream.profiles import PROFILES, load_profile
from gateway.config.settings import SettingsError


@pytest.mark.parametrize(
    ("model", "sampling", "effort", "forced", "binds"),
    [
        ("claude-3-7-sonnet-20250219", True, False, True, False),
        ("claude-sonnet-4-20250514", True, False, True, False),
        ("claude-haiku-4-5-20251001", True, False, True, False),
        ("claude-opus-4-5", True, True, True, False),
        ("claude-sonnet-4-6", True, True, True, False),
        ("us.anthropic.claude-opus-4-7", False, True, True, False),
        ("claude-opus-5", False, True, True, False),
        ("claude-haiku-5-5", False, True, True, True),
        ("claude-fable-5-1", False, True, False, True),
        ("a-name-of-the-operators", True, True, True, False),
    ],
)
def test_claude_models_differ(model, sampling, effort, forced, binds):
    profile = load_profile("anthropic").for_model(model)
    found = [name in profile.honours for name in ("temperature", "reasoning_effort", "tool_choice.required")]
    assert [*found, profile.binds_thinking] == [sampling, effort, forced, binds]


def test_a_users_changes_overrule_the_built_in_rules_for_a_model():
    assert (
        "temperature" in load_profile({"base": "openai", "honours": ["temperature"]}).for_model("o3").honours
    )
    assert "stop" not in load_profile({"base": "openai", "lacks": ["stop"]}).for_model("gpt-4o").honours


def test_a_user_has_rules_for_single_models():
    profile = load_profile({"base": "vllm", "models": {"^tiny": {"lacks": ["images"], "max_stops": 1}}})
    tiny, other = profile.for_model("tiny-1"), profile.for_model("big")
    assert ("images" in tiny.honours, tiny.limits.max_stops) == (False, 1)
    assert ("images" in other.honours, other.limits.max_stops) == (True, 256)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"models": {"(": {}}}, "not a regular expression"),
        ({"call_id_pattern": "["}, "not a regular expression"),
        ({"models": {"a": {"lack": []}}}, "did you mean 'lacks'"),
        ({"models": {"a": {"protocol": "messages"}}}, "whole server"),
        ({"honours": ["guided_regex"]}, "extra_fields"),
    ],
)
def test_a_mistake_is_named_at_the_start(table, words):
    with pytest.raises(SettingsError, match=words):
        load_profile(table)


@pytest.mark.parametrize("name", PROFILES)
def test_the_built_in_rules_for_models_are_valid(name):
    assert (
        load_profile({"base": name, "models": PROFILES[name].models}).models.keys()
        == PROFILES[name].models.keys()
    )
