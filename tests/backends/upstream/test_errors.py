"""Vendors' errors, in their own words: who is at fault, and what is tried next."""

import json
import random
from contextlib import closing

import pytest

from gateway import Gateway
from gateway.protocols.upstream_errors import upstream_error
from gateway.testing import running
from tests.backends.upstream.clients import Client
from tests.backends.upstream.scripted import Scripted, anthropic_saying, failing, frame, plain, saying, stream
from tests.support import Server


@pytest.fixture(scope="module")
def _pair():
    with closing(Scripted()) as first, closing(Scripted()) as spare:
        app = Gateway(store="memory", drain=0)
        app.upstream("alone", first.url)
        app.upstream("backed", first.url, cooldown=0, fallbacks=[spare.url])
        with running(app) as url:
            yield first, spare, Server(url), app.models.find("backed").backend


def error(status, message, **fields):
    return plain({"error": {"message": message, **fields}}, status)


NO_CREDIT = [
    (error(429, "You exceeded your current quota.", code="insufficient_quota"), 429),
    (error(429, "No credits remain.", type="insufficient_quota", code="credit_balance_exhausted"), 429),
    (error(400, "Billing hard limit has been reached", code="billing_hard_limit_reached"), 402),
    (error(400, "Your credit balance is too low to access the Anthropic API."), 402),
    (error(400, "You have reached your specified workspace API usage limits."), 402),
    (
        error(
            429, "Paused.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
        ),
        402,
    ),
    (error(402, "Insufficient Balance"), 402),
    (error(403, "Key limit exceeded (monthly limit).", code=403), 402),
    (stream(frame({"error": {"code": 402, "message": "Insufficient credits"}})), 402),
]


@pytest.mark.parametrize(("reply", "status"), NO_CREDIT)
def test_no_credit_is_tried_once_goes_to_the_fallback_and_keeps_its_meaning(_pair, reply, status):
    first, _, server, backend = _pair
    first.will(reply)
    response = Client(server, "chat", False).post("alone")
    assert (response.status_code, response.json()["error"]["code"]) == (status, "insufficient_quota")
    assert (len(first.requests), response.headers["x-should-retry"]) == (1, "false")
    response = Client(server, "messages", True).post("alone")
    assert (response.status_code, response.json()["error"]["type"]) == (402, "billing_error")
    assert Client(server, "chat", False).post("backed").headers["x-gateway-upstream"] == "backed/fallback1/1"
    assert not backend.health()[0][1]


FLAGGED = {"reasons": ["violence"], "flagged_input": "…", "provider_name": "OpenAI"}
RAW = json.dumps({"error": {"message": "tools[0].name is not valid", "param": "tools"}})


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        (error(403, "It requires moderation.", code=403, metadata=FLAGGED), 403, "requires moderation"),
        (error(403, "Request blocked: prompt injection patterns detected"), 403, "prompt injection"),
        (error(400, "Provider returned error", metadata={"raw": RAW}), 400, "tools[0].name is not valid"),
        (error(400, "Provider returned error", metadata={"raw": "in plain words"}), 400, "in plain words"),
        (error(400, "Unknown role 'Your credit balance is too low', or a spend limit"), 400, "Unknown role"),
    ],
)
def test_the_clients_own_error_goes_no_further_and_rests_no_server(_pair, reply, status, words):
    first, spare, server, backend = _pair
    first.will(reply)
    spare.will(saying())
    response = Client(server, "chat", False).post("backed")
    assert response.status_code == status and words in response.json()["error"]["message"]
    assert (len(first.requests), spare.requests, backend.health()[0][1]) == (1, [], True)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (429, "You exceeded your current quota, please check your plan and billing.", "rate_limit_exceeded"),
        (400, "API key not valid. Please pass a valid API key.", "upstream_unauthorized"),
        (403, "Your API key does not have permission to use the resource.", "upstream_unauthorized"),
    ],
)
def test_errors_that_look_like_others(status, message, code):
    assert upstream_error([{"error": {"code": status, "message": message}}], status).code == code


@pytest.mark.parametrize(
    ("code", "status"),
    [
        *[(code, 400) for code in ("invalid_image", "image_too_large", "bio_policy", "empty_image_file")],
        *[(code, 400) for code in ("invalid_prompt", "data_residency_mismatch", "failed_to_download_image")],
        ("server_error", 502),
        ("rate_limit_exceeded", 429),
        ("vector_store_timeout", 504),
    ],
)
def test_a_failed_response_has_the_status_of_its_cause(gateway, upstream, code, status):
    failed = {"status": "failed", "output": [], "error": {"code": code, "message": "why"}}
    upstream.will(stream(frame({"type": "response.failed", "response": failed})))
    assert Client(gateway, "responses", True).post("responses").status_code == status


def test_any_json_at_all_is_some_error():
    rng = random.Random(15)
    keys = ["error", "message", "code", "type", "metadata", "raw", "details", "error_code", "param", "n_ctx"]

    def value(depth):
        if depth and rng.random() < 0.7:
            return {key: value(depth - 1) for key in rng.sample(keys, 4)}
        return rng.choice(
            [None, True, 402, 1.5, "", "[]", '{"error":7}', "9" * 5000 + " tokens > 1", [], [[]]]
        )

    for _ in range(1000):
        assert upstream_error(json.dumps(value(3)).encode(), rng.choice([200, 400, 403, 429, 500])).message


@pytest.mark.parametrize(
    "words",
    [
        "The input token count (1521) exceeds the maximum number of tokens allowed (1024).",
        "Prompt contains 1521 tokens and 0 draft tokens, too large for model with 1024 maximum "
        "context length",
        "This model's maximum prompt length is 1024 but the request contains 1521 tokens.",
        "Please reduce the length of the messages or completion. Current length is 1521 while limit is 1024",
        "This endpoint's maximum context length is 1024 tokens. However, you requested about 1621 tokens "
        "(1500 of text input, 21 of tool input, 100 in the output).",
        "This model's maximum context length is 1024 tokens. However, you requested 100 output "
        "tokens and your "
        "prompt contains at least 1521 input tokens, for a total of at least 1621 tokens.",
    ],
)
def test_a_real_overflow_in_each_vendors_words(gateway, upstream, words):
    nested = error(
        400, "Provider returned error", metadata={"raw": json.dumps({"error": {"message": words}})}
    )
    for reply in (failing(400, words), nested):
        upstream.will(reply)
        message = Client(gateway, "messages", False).post().json()["error"]["message"]
        assert (message, len(upstream.requests)) == ("prompt is too long: 1521 tokens > 1024 maximum", 1)


@pytest.mark.parametrize(
    "words",
    [
        "The input token count exceeds the maximum number of tokens allowed 1048576.",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
    ],
)
def test_an_overflow_without_numbers(words):
    assert upstream_error({"message": words}, 400).code == "context_length_exceeded"


WINDOW = 16000
# How each server says that a prompt and a cap do not fit together.
SUMS = {
    "old vllm": "This model's maximum context length is {window} tokens. However, you "
    "requested {total} tokens "
    "({prompt} in the messages, {cap} in the completion). Please reduce the length of the messages.",
    "vllm": "'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum "
    "context length is "
    "{window} tokens and your request has {prompt} input tokens ({cap} > {window} - {prompt}).",
    "vllm, which stops counting": "This model's maximum context length is {window} tokens. However, you "
    "requested {cap} output tokens and your prompt contains at least {least} input tokens.",
    "sglang": "Requested token count exceeds the model's maximum context length of {window} "
    "tokens. You requested "
    "a total of {total} tokens: {prompt} tokens from the input messages and {cap} tokens for the completion.",
    "anthropic": "input length and `max_tokens` exceed context limit: {prompt} + {cap} > "
    "{window}, decrease it",
    "tgi": "`inputs` tokens + `max_new_tokens` must be <= {window}. Given: {prompt} `inputs` "
    "tokens and {cap}",
}


def with_a_window(words, prompt):
    def reply(request):
        cap = request.body["max_tokens"]
        if cap > WINDOW and "at least" in words:
            return failing(
                400, f"max_tokens={cap}cannot be greater than max_model_len=max_total_tokens={WINDOW}."
            )
        numbers = {"window": WINDOW, "prompt": prompt, "cap": cap, "least": WINDOW - cap + 1}
        return (
            failing(400, words.format(**numbers, total=prompt + cap)) if prompt + cap > WINDOW else saying()
        )

    return reply


@pytest.mark.parametrize("server", SUMS)
@pytest.mark.parametrize("prompt", [9, 11000])
def test_a_cap_that_does_not_fit_is_lowered_openly(gateway, upstream, server, prompt):
    upstream.will(with_a_window(SUMS[server], prompt))
    response = Client(gateway, "messages", True).post("vllm", max_tokens=32000)
    cap = upstream.sent["max_tokens"]
    assert (response.status_code, response.headers["x-gateway-lowered"]) == (200, f"max_tokens={cap}")
    assert cap > (WINDOW - prompt) // 2 if "stops" in server else cap == WINDOW - prompt


@pytest.mark.parametrize("server", SUMS)
def test_a_prompt_that_leaves_no_room_is_still_too_long(gateway, upstream, server):
    upstream.will(with_a_window(SUMS[server], WINDOW - 20))
    response = Client(gateway, "chat", False).post("vllm", max_tokens=32000)
    assert response.json()["error"]["code"] == "context_length_exceeded" and len(upstream.requests) <= 7
    assert "x-gateway-lowered" not in response.headers


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens.",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for claude",
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` "
        "is less than the "
        "`context_window` for this model",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    ],
)
def test_a_cap_over_the_models_own_limit_is_lowered_to_it(gateway, upstream, words):
    upstream.will(failing(400, words), saying())
    response = Client(gateway, "responses", False).post(max_output_tokens=32000)
    assert (response.headers["x-gateway-lowered"], upstream.sent["max_tokens"]) == (
        "max_output_tokens=8192",
        8192,
    )
    upstream.will(failing(400, words))
    response = Client(gateway, "messages", False).post(max_tokens=32000)
    assert (response.json()["error"]["message"], len(upstream.requests)) == (words, 2)


def test_a_thinking_budget_stays_below_a_lowered_cap(gateway, upstream):
    words = "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for claude"
    upstream.will(failing(400, words), anthropic_saying())
    thinking = {"type": "enabled", "budget_tokens": 31999}
    Client(gateway, "messages", True).ask("anthropic", max_tokens=32000, thinking=thinking)
    assert (upstream.sent["max_tokens"], upstream.sent["thinking"]["budget_tokens"]) == (8192, 4096)
