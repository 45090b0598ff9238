"""The built-in profiles. Each table has the keys in which it differs from the defaults of `Profile`."""

from typing import Any

from gateway.fields.table import name_set

Table = dict[str, Any]


# What every known server does, refuses aloud, or is caught leaving undone by the gateway's own checks.
_COMMON = name_set("""max_output_tokens temperature top_p presence_penalty frequency_penalty seed stop
    logprobs json_schema tool_choice.required images prompt dimensions images.n size""")
_PENALTIES = name_set("presence_penalty frequency_penalty")
_CHOICES = name_set("tool_choice.none tool_choice.named")

_ENGINE = _COMMON | name_set("top_k logit_bias prefill prompt_tokens reasoning_effort thinking")
_ENGINE_FIELDS = name_set("min_p ignore_eos chat_template_kwargs")
_ENGINE_KEYS: Table = {
    "thinking_body": {"chat_template_kwargs": {"enable_thinking": True}},
    "no_thinking_body": {"chat_template_kwargs": {"enable_thinking": False}},
    "counts_with": "messages",
    "signed_fields": (),
}

# A hosted API has no raw prompts, unless its profile says so, and checks a history strictly.
_HOSTED = _COMMON - name_set("prompt images.n size") | _CHOICES | name_set("json_object reasoning_effort")
_HOSTED_KEYS: Table = {
    "reasoning_fields": (),
    "signed_fields": (),
    "needs_results": True,
    "least_cap": 16,
    "call_id_pattern": ".+",
    "tool_schemas": "complete",
}

_OPENAI: Table = _HOSTED_KEYS | {
    "honours": _COMMON - {"stop"}
    | _CHOICES
    | name_set("""n json_object tool_choice.allowed parallel_tool_calls strict grammar logit_bias
        reasoning_effort files audio file_ids prompt_tokens echo suffix best_of service_tier prediction
        prompt_cache_key prompt_cache_retention prompt_cache_options user safety_identifier verbosity
        text.verbosity reasoning.summary reasoning.generate_summary reasoning.context reasoning.mode
        truncation context_management max_tool_calls moderation web_search_options quality style
        background output_format output_compression partial_images"""),
    "cap_field": "max_completion_tokens",
    "developer_role": True,
    "late_system": True,
    "continues_last": False,
    "custom_tools": True,
    "max_stops": 4,
    "strict_schemas": "openai",
    "call_id_pattern": ".{1,40}",
    "models": {
        # The models that do not reason take stop sequences, and no effort.
        r"^(ft:)?(gpt-[34]|chatgpt-4|davinci|babbage)": {"honours": ["stop"], "lacks": ["reasoning_effort"]},
        r"^(ft:)?(o\d|gpt-5($|-(?!chat)))": {"lacks": ["temperature", "top_p", *_PENALTIES]},
    },
}

_CLAUDE_4 = r"3|(opus|sonnet)-4($|@|-0|-2\d{7})"  # and earlier
_CLAUDE_MODELS = {
    rf"claude-({_CLAUDE_4})": {"lacks": ["json_schema", "strict"], "one_sampler": False},
    rf"claude-({_CLAUDE_4}|opus-4-1|(sonnet|haiku)-4-5)": {"lacks": ["reasoning_effort"]},
    rf"claude-({_CLAUDE_4}|\w+-4-[15])": {"thinking_modes": {"adaptive": ""}},
    r"claude-opus-4-5": {"efforts": {"xhigh": "high", "max": "high"}},
    r"claude-\w+-4-6": {"efforts": {"xhigh": "high"}},
    r"claude-(opus-4-[7-9]|[a-z]+-[5-9])": {
        "lacks": ["temperature", "top_p", "top_k", "thinking_budget"],
        "thinking_modes": {"enabled": "adaptive"},
    },
    r"claude-(fable|mythos|opus-5-[5-9]|sonnet-5-[6-9])": {"thinking_modes": {"disabled": ""}},
    r"claude-((fable|mythos)-5-[1-9]|(opus|sonnet)-5-[5-9])": {
        "lacks": ["tool_choice.required", "tool_choice.named"]
    },
    r"claude-((fable|mythos)-5-[1-9]|[a-z]+-5-[5-9]|[a-z]+-[6-9])": {"binds_thinking": True},
}

TABLES: dict[str, Table] = {
    "generic": {"honours": _COMMON, "trims": True, "vendor": None, "least_cap": 16},
    "vllm": _ENGINE_KEYS
    | {
        "honours": _ENGINE | _CHOICES | name_set("n json_object echo audio"),
        "extra_fields": _ENGINE_FIELDS
        | name_set("""min_tokens repetition_penalty stop_token_ids skip_special_tokens bad_words
            structured_outputs priority cache_salt mm_processor_kwargs"""),
        "reasoning_fields": ("reasoning", "reasoning_content"),
        "continues_last": False,
        "prefill_body": {"continue_final_message": True, "add_generation_prompt": False},
        "names_stop": True,
    },
    "sglang": _ENGINE_KEYS
    | {
        "honours": _ENGINE - {"seed"} | _CHOICES | name_set("n json_object echo audio"),
        "extra_fields": _ENGINE_FIELDS
        | name_set("min_tokens repetition_penalty stop_token_ids skip_special_tokens regex ebnf priority"),
        "reasoning_fields": ("reasoning_content",),
        "continues_last": False,
        "prefill_body": {"continue_final_message": True},
        "names_stop": True,
    },
    "llama.cpp": _ENGINE_KEYS
    | {
        # Not `n`: it refuses more choices than it has slots, and its usage counts only the first.
        "honours": _ENGINE - name_set("reasoning_effort dimensions images.n size") | {"audio"},
        "extra_fields": _ENGINE_FIELDS
        | name_set("""repeat_penalty repeat_last_n typical_p cache_prompt mirostat mirostat_tau mirostat_eta
            dry_multiplier dry_base xtc_probability xtc_threshold samplers"""),
        "reasoning_fields": ("reasoning_content",),
        "streams_tool_logprobs": False,
    },
    "ollama": {
        # Not `reasoning_effort`: it refuses that for a model which cannot think, and coding agents send it.
        "honours": _COMMON - {"tool_choice.required"} | name_set("json_object suffix"),
        "reasoning_fields": ("reasoning",),
        "signed_fields": (),
        "efforts": {"minimal": "low", "xhigh": "max"},
        "trims": True,
    },
    "openai": _OPENAI,
    "azure": _OPENAI | {"key_header": "api-key", "base_path": "/openai/v1"},
    "anthropic": _HOSTED_KEYS
    | {
        "protocol": "messages",
        "honours": _COMMON
        | _CHOICES
        | name_set("""parallel_tool_calls strict files file_ids service_tier speed inference_geo
            context_management output_config.task_budget container mcp_servers user_profile_id"""),
        "efforts": {"none": "low", "minimal": "low"},
        "blank_stops": False,
        "max_temperature": 1,
        "one_sampler": True,
        "strict_schemas": "anthropic",
        "tool_schemas": "object",
        "models": _CLAUDE_MODELS,
    },
    "gemini": _HOSTED_KEYS
    | {
        "honours": _HOSTED - _PENALTIES - name_set("seed logprobs") | name_set("audio images.n size"),
        "base_path": "/v1beta/openai",
        "efforts": {"xhigh": "high", "max": "high"},
        "max_stops": 5,
        "blank_text": False,
        "message_fields": ("name",),
        "signed_fields": ("extra_content",),
        # Google's value for a call that Gemini did not make, or whose signature the client did not keep.
        "first_call_defaults": {
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    },
    "openrouter": _HOSTED_KEYS
    | {
        "honours": _HOSTED
        | name_set("""prompt top_k logit_bias parallel_tool_calls strict files audio prefill modalities user
            prediction prompt_cache_key service_tier thinking"""),
        "extra_fields": name_set("min_p top_a repetition_penalty"),
        "base_path": "/api/v1",
        "reasoning_fields": ("reasoning",),
        "signed_fields": ("reasoning_details",),
        "call_id_pattern": "[A-Za-z0-9_-]{1,40}",  # what both OpenAI and Anthropic take, behind it
        "max_stops": 4,
        "thinking_body": {"reasoning": {"enabled": True}},
    },
    "mistral": _HOSTED_KEYS
    | {
        # Not `reasoning_effort`: it refuses that for most of its models, and coding agents send it.
        "honours": _HOSTED - name_set("reasoning_effort logprobs dimensions")
        | name_set("n parallel_tool_calls strict prediction"),
        "renames": {"seed": "random_seed"},
        "stream_usage": False,  # it has no `stream_options`, and sends the usage unasked
        "max_temperature": 1.5,
        "call_id_pattern": "[A-Za-z0-9]{9}",
        "user_after_tool": False,
        "blank_text": False,
        "message_fields": ("prefix",),
    },
    "groq": _HOSTED_KEYS
    | {
        "honours": _HOSTED - _PENALTIES - name_set("logprobs json_schema reasoning_effort dimensions")
        | name_set("parallel_tool_calls user"),
        "base_path": "/openai/v1",
        "cap_field": "max_completion_tokens",
        "reasoning_fields": ("reasoning",),
        "max_stops": 4,
        "message_fields": (),
        "strict_schemas": "openai",
        "models": {
            "gpt-oss": {
                "honours": ["reasoning_effort", "json_schema"],
                "efforts": {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"},
            }
        },
    },
    "deepseek": _HOSTED_KEYS
    | {
        # It thinks by default, and then refuses a forced call.
        "honours": name_set("""max_output_tokens temperature top_p stop logprobs json_object tool_choice.none
            reasoning_effort thinking"""),
        "reasoning_fields": ("reasoning_content",),
        "caller_defaults": {"reasoning_content": ""},
        "efforts": {"none": "low"},
        "max_stops": 16,
        "thinking_body": {"thinking": {"type": "enabled"}},
        "no_thinking_body": {"thinking": {"type": "disabled"}},
        "models": {"vision": {"honours": ["images"]}},
    },
}

# Each vendor's own server, and the variable whose key is sent there by default, and nowhere else.
HOMES = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
}
