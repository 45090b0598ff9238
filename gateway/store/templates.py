"""Leaves the usual values out of a stored response template. They are a third of a small response's row."""

from typing import Any

import msgspec

# Stored rows rest on these values, so they must never change, whatever becomes of the protocol's defaults.
_USUAL_JSON = b"""{
    "object": "response", "id": "", "created_at": 0, "completed_at": null, "status": "queued", "model": "",
    "output": [], "error": null, "incomplete_details": null, "usage": null, "instructions": null,
    "previous_response_id": null, "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
    "text": {"format": {"type": "text"}}, "reasoning": null, "truncation": "disabled", "temperature": 1,
    "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "top_logprobs": 0, "max_output_tokens": null,
    "max_tool_calls": null, "store": true, "background": false, "service_tier": "default", "metadata": {},
    "safety_identifier": null, "prompt_cache_key": null
}"""
_USUAL: dict[str, Any] = msgspec.json.decode(_USUAL_JSON)
_IS_SHORTENED = "$shortened"


def shortened(template: dict[str, Any]) -> dict[str, Any]:
    """One that lacks a usual field stays whole."""
    if not _USUAL.keys() <= template.keys():
        return template
    unusual = {
        name: value
        for name, value in template.items()
        # The types too, since Python holds 1, 1.0 and True to be equal.
        if name not in _USUAL or type(value) is not type(_USUAL[name]) or value != _USUAL[name]
    }
    return unusual | {_IS_SHORTENED: True}


def restored(stored: dict[str, Any]) -> dict[str, Any]:
    if _IS_SHORTENED not in stored:
        return stored
    template: dict[str, Any] = msgspec.json.decode(_USUAL_JSON) | stored  # anew, so that no value is shared
    del template[_IS_SHORTENED]
    return template
