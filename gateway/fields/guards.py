"""The unknown fields that are not forwarded: misspelled ones, and those that reach past a tenant."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from gateway.fields.schemas import objects_in
from gateway.fields.table import name_set

# Keys under which a vendor's own tools and blocks name something in the upstream's account.
RESOURCES = name_set("""file_id file_ids vector_store_ids container container_id skill_id server_url
    connector_id tunnel_id mcp_server_name library_ids""")

# Any profile may stand before any server, so each guards the fields of all of them.
GUARDED = RESOURCES.union(
    # Another model, adapter or route.
    name_set("""model models model_list fallbacks context_window_fallbacks content_policy_fallbacks route
        provider preset deployment_id engine agent_id agent_reference lora lora_path lora_request adapter_id
        compound_custom"""),
    # Another address, key or account.
    name_set("""api_base base_url api_key api_version custom_llm_provider user_config headers extra_headers
        workspace_id user_profile_id billing_policy fallback_credit_token kv_transfer_params bootstrap_host
        bootstrap_port bootstrap_room"""),
    # Data and tools that the account has, and what the server keeps of other requests.
    name_set("""data_sources datasources plugins mcp_servers cached_content prompt_id store background
        conversation previous_response_id thread resumption session_params id_slot slot_id rid request_id"""),
    # Templates, code and tensors that the server would run or load, and its settings.
    name_set("""chat_template logits_processors custom_logit_processor prompt_embeds image_embeds audio_embeds
        vllm_xargs priority guardrails"""),
    # A second prompt, cap or count, which would overrule the one that the gateway has checked.
    name_set("""prompt messages input input_ids stream n n_cmpl best_of use_beam_search max_tokens
        max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict"""),
)

# vLLM finds cached media by a part's `uuid`, whoever sent it first.
_GUARDED_IN_LISTS = RESOURCES | name_set("uuid model models image_embeds audio_embeds prompt_embeds")

# Servers spread these objects over their own settings.
_SPREAD = ("extra_body", "chat_template_kwargs")

# The fields of messages, parts and tools that a client would miss.
_NAMES_IN_LISTS = name_set("""content tool_calls tool_call_id tool_use_id is_error cache_control description
    parameters input_schema arguments strict detail filename""")

_SEPARATORS = re.compile(r"[_\- ]")


def guarded_key(name: str, value: Any, guarded: frozenset[str]) -> str | None:
    """The key by which a field outside any list reaches past its tenant. Some servers ignore letter case."""
    first = name.partition(".")[0].casefold()
    return first if first in guarded else guarded_setting(first, value, guarded)


def guarded_setting(name: str, value: Any, guarded: frozenset[str]) -> str | None:
    return _key_among(value, guarded) if name in _SPREAD else None


def guarded_key_in_list(fields: dict[str, Any]) -> str | None:
    """The same for the unknown fields of a message, part or tool."""
    return _key_among(fields, _GUARDED_IN_LISTS)


def _key_among(value: Any, guarded: frozenset[str]) -> str | None:
    return next((key for fields in objects_in(value) for key in fields if key.casefold() in guarded), None)


def meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one misses by letter case, separators or one typing error."""
    written = _letters(name)
    return min((each for each in known if each != name and _is_near(written, _letters(each))), default=None)


@lru_cache(maxsize=1024)
def meant_in_list(key: str) -> str | None:
    return meant(key, _NAMES_IN_LISTS)


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name.casefold())


def _is_near(written: str, known: str) -> bool:
    if written == known:
        return True
    if abs(len(written) - len(known)) > 1 or len(known) < 4:
        return False
    start = next((i for i, (a, b) in enumerate(zip(written, known, strict=False)) if a != b), None)
    if start is None:
        return True
    ours, theirs = written[start:], known[start:]
    is_swap = ours[:2] == theirs[1::-1] and ours[2:] == theirs[2:]
    # Short names differ by one letter on purpose: top_a, top_k, top_p.
    is_replaced = len(known) > 5 and ours[1:] == theirs[1:]
    return is_swap or is_replaced or ours[1:] == theirs or ours == theirs[1:]
