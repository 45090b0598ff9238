"""The verdict table: a row for every request field, saying what happens when a backend lacks it."""

from functools import cache
from typing import Any, Literal

from msgspec import Struct

Verdict = Literal["honoured", "enforced", "forwarded", "ignored", "refused"]

PROTOCOLS = {
    "responses": "Responses",
    "chat": "Chat",
    "completions": "Completions",
    "messages": "Messages",
    "tgi": "TGI",
    "embeddings": "Embeddings",
    "images": "Images",
}
OPENAI = ("responses", "chat")
# These tell a client which stop sequence matched. If a server does not say, the gateway reads its stream.
NAME_THE_STOP = ("messages", "tgi")


class FieldRow(Struct, frozen=True):
    name: str  # what a backend lists in `honours`
    otherwise: Verdict  # for a backend that does not list it
    wire: dict[str, tuple[str, ...]]  # its spellings, by protocol
    note: str  # for a refusal, the way out
    defaults: tuple[Any, ...] = ()  # values that ask for nothing
    fixed: bool = False  # the verdict is the same for every backend
    portable: bool = False  # it means the same in Responses and Chat
    resource: bool = False  # it names something in the upstream's account
    details: dict[str, Any] | None = None  # of the refusal


def name_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _row(name: str, otherwise: Verdict, where: str, note: str, **more: Any) -> FieldRow:
    """`where` lists `protocol`, if it spells the field as `name`, or else `protocol=spelling|spelling`."""
    places = (place.partition("=") for place in where.split())
    wire = {protocol: tuple((spellings or name).split("|")) for protocol, _, spellings in places}
    return FieldRow(name, otherwise, wire, note, **more)


def _own(name: str, where: str, note: str) -> FieldRow:
    return _row(name, "enforced", where, note, fixed=True)


def _tgi(name: str) -> str:
    return f"tgi=parameters.{name}"


_CHATS = "responses chat messages"
_TEXT = "responses chat completions messages"
_CHOICE = "responses=tool_choice chat=tool_choice|function_call messages=tool_choice"
_SAMPLING = "Sampling is the backend's own."
_CACHE = "It changes cost and speed, not the answer."
_LABEL = "It labels the request and does not change the answer."
_HINT = "A hint to the model."
_NOT_CUT = "Nothing is cut: a prompt that is too long is an error."
_REMOVE = "Remove it, or use a model that supports it."

# fmt: off
GATEWAY = (
    _own("model", f"{_TEXT} tgi embeddings images", "Picks the agent, upstream or simulator."),
    _own("input", "responses chat=messages messages=messages embeddings=input|messages images=prompt",
         "Translated for the backend. See Content."),
    _own("instructions", "responses messages=system", "Given to the backend."),
    _own("stream", f"{_TEXT} tgi images", "Any backend's answer can be streamed, or sent whole."),
    _own("stream_options.include_usage", "responses chat completions", "The stream ends with the usage."),
    _own("store", "responses", "The gateway stores the response. An upstream is told not to."),
    _own("background", "responses", "The gateway runs the turn apart from its request."),
    _own("metadata", "responses", "Stored and echoed."),
    _own("previous_response_id", "responses", "The gateway loads the history. An unknown id is an error."),
    _own("conversation", "responses", "The gateway loads and extends it. An unknown id is an error."),
    _own("response_id", "responses", "The id that a hosting platform chose for the response."),
    _own("agent_reference", "responses",
         "Picks the agent, before `model`, and is echoed. A name that is not served is an error, unless "
         "the server has one model or runs with `--foundry`."),
    _own("agent_session_id", "responses", "The hosting platform's session."),
    _own("generate", "responses", "Over WebSocket, false gives an id to chain from and no output."),
    _own("stream_id", "responses", "Over WebSocket, the lane that the turn runs in."),
    _own("encoding_format", "embeddings", "The gateway encodes the vectors."),
    _own("return_full_text", _tgi("return_full_text"), "The prompt is put before `generated_text`."),
    _own("details", _tgi("details"),
         "The answer has its finish reason and token counts. It lists tokens only with `top_n_tokens`."),
)

OUTPUT = (
    _row("n", "enforced", "chat completions",
         "A model is asked once for each choice, and each time reads the prompt. Refused for an agent that "
         "does not declare it, since an agent has side effects, and outside 1 to 128.", defaults=(1,)),
    _row("max_output_tokens", "enforced",
         "responses chat=max_completion_tokens|max_tokens completions=max_tokens messages=max_tokens "
         + _tgi("max_new_tokens"),
         "An agent's output is cut, by an estimate in its favour. An upstream always gets the cap: if its "
         "profile lacks the field, it is named as ignored. Only below its `least_cap` is it cut here."),
    _row("stop", "enforced", f"chat completions messages=stop_sequences {_tgi('stop')}",
         "The text ends before the first sequence, also across deltas, and the backend is stopped."),
    _row("json_schema", "enforced",
         "responses=text.format chat=response_format messages=output_config.format|output_format",
         "A model is asked for it in the instructions. Unless `strict` is false, the answer is validated."),
    _row("json_object", "enforced", "responses=text.format chat=response_format",
         "As `json_schema`, for any JSON object."),
    _row("logprobs", "refused",
         f"responses=top_logprobs|include chat=logprobs|top_logprobs completions {_tgi('top_n_tokens')}",
         _REMOVE),
    _row("prefill", "refused", "chat=continue_final_message messages=messages",
         "This model does not support assistant message prefill. "
         "The conversation must end with a user message.", defaults=(False,)),
    _row("prompt", "enforced", "completions tgi=inputs", "The backend gets the text as one user message."),
    _row("prompt_tokens", "refused", "completions=prompt", "Send the prompt as text, not as token ids."),
    _row("echo", "enforced", "completions",
         "The prompt is put before the answer. Refused with `logprobs` or token ids.", defaults=(False,)),
    _row("suffix", "refused", "completions", _REMOVE, defaults=("",)),
)

SAMPLING = (
    _row("temperature", "ignored", f"{_TEXT} {_tgi('temperature')}|parameters.do_sample",
         _SAMPLING, defaults=(1,)),
    _row("top_p", "ignored", f"{_TEXT} {_tgi('top_p')}", _SAMPLING, defaults=(1,)),
    _row("top_k", "ignored", f"messages {_tgi('top_k')}", _SAMPLING),
    _row("seed", "ignored", f"chat completions {_tgi('seed')}", _SAMPLING),
    _row("presence_penalty", "ignored", "responses chat completions", _SAMPLING, defaults=(0,)),
    _row("frequency_penalty", "ignored", f"responses chat completions {_tgi('frequency_penalty')}",
         _SAMPLING, defaults=(0,)),
    _row("logit_bias", "refused", "chat completions", _REMOVE, defaults=({},)),
)

REASONING = (
    _row("reasoning_effort", "ignored", "responses=reasoning.effort chat messages=output_config.effort",
         _HINT),
    _row("thinking", "ignored", "messages", "For `enabled` and `adaptive`: the model thinks as it would."),
    _row("thinking.disabled", "enforced", "messages=thinking", "The model's thinking is left out."),
    _row("thinking.between_tools", "refused", "messages=thinking",
         "Use the type 'adaptive' or 'disabled' instead of 'between_tools'."),
    _row("thinking_budget", "ignored", "messages=thinking.budget_tokens", _HINT),
    _row("hide_reasoning", "enforced", "messages=thinking.display",
         "With `omitted`, no thinking text is sent. The signature carries it, sealed, to the next turn.",
         defaults=(False,)),
)

TOOLS = (
    _row("tools", "honoured", "responses chat=tools|functions messages",
         "Given to the backend. A model's call has JSON arguments, mended if need be.", fixed=True),
    _row("tool_choice.none", "enforced", _CHOICE, "No tool is offered, and no call is returned."),
    _row("tool_choice.required", "enforced", _CHOICE,
         "A model is told to call a tool. An answer without a call is an error."),
    _row("tool_choice.named", "enforced", _CHOICE, "Only that tool is offered, and a call is required."),
    _row("tool_choice.allowed", "enforced", "responses=tool_choice chat=tool_choice",
         "Only the allowed tools are offered, and only their calls are returned."),
    _row("parallel_tool_calls", "enforced", "responses chat messages=tool_choice.disable_parallel_tool_use",
         "Only the first call is returned.", defaults=(True,)),
    _row("strict", "enforced", "responses=tools.strict chat=tools.function.strict messages=tools.strict",
         "A call is held until its arguments fit the schema. The backend gets the flag too, unless it would "
         "refuse the schema."),
    _row("grammar", "ignored", "responses=tools.format chat=tools.custom.format",
         "The grammar is added to the tool's description. The call's input is not checked against it."),
    _row("defer_loading", "ignored", "responses=tools.defer_loading messages=tools.defer_loading",
         "The tool is offered at once."),
    _row("server_tools", "ignored", "responses=tools.TYPE messages=tools.TYPE",
         "A vendor's own tool, such as `web_search`, is withheld. Forcing it is refused. A backend that "
         "runs one lists its name or type."),
)

CONTENT = (
    _row("images", "refused", "responses=input chat=messages messages=messages",
         "Remove the images, or use a model that takes them."),
    _row("files", "refused", "responses=input chat=messages messages=messages",
         "Send the file as text/plain, which is inlined, or use a model that takes files."),
    _row("audio", "refused", "responses=input chat=messages",
         "Remove the audio, or use a model that takes it."),
    _row("file_ids", "refused", "responses=input chat=messages messages=messages",
         "For an upstream's own file. Upload it to the gateway's /files, or send it inline.", resource=True),
    _row("tool_result.is_error", "enforced", "messages=messages.content.is_error",
         "An upstream without the flag gets a marker in the result's text.", fixed=True),
    _row("vendor_items", "ignored", "responses=input.TYPE messages=messages.TYPE",
         "A past call of a vendor's own tool is left out. A vendor's own block is given as its text. A "
         "user's new block that has no text, and another server's compaction, are refused."),
    _row("markers", "ignored", "responses=NAME chat=NAME messages=NAME",
         "A field of an item, part or tool that only its own protocol has, such as `cache_control` "
         "or an image's `detail`. A backend that reads one lists its name."),
)

OTHER = (
    _row("service_tier", "ignored", _CHATS, _CACHE, defaults=("auto", "default"), portable=True),
    _row("speed", "ignored", "messages", _CACHE, defaults=("standard",)),
    _row("prediction", "ignored", "chat", _CACHE),
    _row("cache_control", "ignored", "messages", _CACHE),
    _row("prompt_cache_key", "ignored", "responses chat", _CACHE, portable=True),
    _row("prompt_cache_retention", "ignored", "responses chat", _CACHE, portable=True),
    _row("prompt_cache_options", "ignored", "responses chat", _CACHE, defaults=({},), portable=True),
    _row("user", "ignored", "responses chat completions embeddings images", _LABEL, portable=True),
    _row("safety_identifier", "ignored", "responses chat", _LABEL, portable=True),
    _row("metadata", "ignored", "chat messages", _LABEL, defaults=({},)),
    _row("structured_inputs", "ignored", "responses",
         "Foundry's values for an agent, which finds them in `ctx.request.other`.", defaults=({},)),
    _row("client_metadata", "ignored", "responses", _LABEL, defaults=({},)),
    _row("store", "ignored", "chat", "Chat stores nothing. Responses does.", defaults=(False,), fixed=True),
    _row("stream_options.include_obfuscation", "ignored", "responses chat completions",
         "Events are never padded.", defaults=(False,), fixed=True),
    _row("include", "ignored", "responses", "The answer lacks the optional details.", defaults=([],)),
    _row("verbosity", "ignored", "chat", _HINT, defaults=("medium",)),
    _row("text.verbosity", "ignored", "responses", _HINT, defaults=("medium",)),
    _row("personality", "ignored", "responses", _HINT),
    _row("reasoning.summary", "ignored", "responses",
         "The backend's reasoning is sent as it comes.", defaults=("auto",)),
    _row("reasoning.generate_summary", "ignored", "responses", "As `reasoning.summary`.", defaults=("auto",)),
    _row("reasoning.context", "ignored", "responses",
         "The backend gets all earlier reasoning.", defaults=("auto",)),
    _row("reasoning.mode", "ignored", "responses", _HINT, defaults=("standard",)),
    _row("output_config.task_budget", "ignored", "messages", _HINT),
    _row("truncation", "ignored", "responses", _NOT_CUT, defaults=("disabled",)),
    _row("context_management", "ignored", "responses messages",
         "Nothing is cleared or compacted: a prompt that is too long is an error.", defaults=([], {})),
    _row("max_tool_calls", "ignored", "responses",
         "Enforced for tools that the gateway runs. Refused if the backend is given a vendor's own tool."),
    _row("anthropic-beta", "ignored", "messages",
         "A header. The fields that it unlocks have their own rows.", defaults=([],)),
    _row("moderation", "refused", "responses chat", _REMOVE),
    _row("inference_geo", "refused", "messages", _REMOVE, defaults=("global",)),
    _row("web_search_options", "refused", "chat", _REMOVE),
    _row("best_of", "refused", "completions", "Use 'n' and pick a choice yourself.", defaults=(1,)),
    _row("best_of", "refused", _tgi("best_of"), "Ask once for each answer.", defaults=(1,), fixed=True),
    _row("repetition_penalty", "ignored", _tgi("repetition_penalty"), _SAMPLING, defaults=(1,)),
    _row("typical_p", "ignored", _tgi("typical_p"), _SAMPLING, defaults=(1,)),
    _row("truncate", "ignored", _tgi("truncate"), _NOT_CUT, fixed=True),
    _row("watermark", "refused", _tgi("watermark"), "Remove it.", defaults=(False,), fixed=True),
    _row("decoder_input_details", "refused", _tgi("decoder_input_details"),
         "Use 'echo' and 'logprobs' in Completions.", defaults=(False,), fixed=True),
    _row("grammar", "refused", _tgi("grammar"), "Use 'response_format' in Chat Completions.", fixed=True),
    _row("adapter_id", "refused", _tgi("adapter_id"), "Name the adapter in 'model'.", fixed=True),
    _row("modalities", "refused", "chat", "Ask for text only.", defaults=(["text"], [])),
    _row("audio", "refused", "chat", "Ask for text only.", fixed=True),
    _row("thread", "refused", "messages", "Send the whole conversation in 'messages'.", fixed=True,
         details={"error_code": "thread_unsupported_request"}),
    _row("prompt", "refused", "responses", "Send the prompt's text in 'instructions'.", resource=True),
    _row("container", "refused", "messages", _REMOVE, resource=True),
    _row("user_profile_id", "refused", "messages", _REMOVE, resource=True),
    _row("mcp_servers", "refused", "messages",
         "Call the MCP server from the client, and offer its tools in 'tools'.",
         defaults=([],), resource=True),
    _row("quality", "ignored", "images", _HINT, defaults=("auto",)),
    _row("style", "ignored", "images", _HINT, defaults=("vivid",)),
    _row("moderation", "ignored", "images", "The backend filters as it would.", defaults=("auto",)),
    _row("output_compression", "ignored", "images", "It changes the file's size.", defaults=(100,)),
    _row("background", "refused", "images", _REMOVE, defaults=("auto",)),
    _row("response_format", "refused", "images", "Ask for 'b64_json'.", defaults=("b64_json",), fixed=True),
)

EMBEDDING = (_row("dimensions", "refused", "embeddings", _REMOVE),)

IMAGE = (
    _row("images.n", "refused", "images=n", "Ask for one image at a time.", defaults=(1,)),
    _row("size", "refused", "images", _REMOVE, defaults=("auto",)),
    _row("output_format", "refused", "images", _REMOVE, defaults=("png",)),
    _row("partial_images", "ignored", "images", "Only the finished image is sent.", defaults=(0,)),
)
# fmt: on

SECTIONS = {
    "Done by the gateway": GATEWAY,
    "Output": OUTPUT,
    "Tools": TOOLS,
    "Sampling": SAMPLING,
    "Reasoning": REASONING,
    "Content": CONTENT,
    "Embeddings and images": EMBEDDING + IMAGE,
    "Each protocol's own fields": OTHER,
}

TURN_ROWS = {row.name: row for row in OUTPUT + TOOLS + SAMPLING + REASONING + CONTENT}
OTHER_ROWS = {(protocol, row.name): row for row in OTHER for protocol in row.wire}

# Fields of items and parts that answers carry and SDKs send back. They ask for nothing.
ECHOES = name_set("""type id role status phase caller annotations logprobs parsed parsed_arguments index
    created_by toolset_name execution summary content error refusal async async_
    internal_chat_message_metadata_passthrough""")


@cache
def wire_names(protocol: str) -> frozenset[str]:
    """The fields that the protocol has, as it spells them."""
    rows = (row for rows in SECTIONS.values() for row in rows)
    return frozenset(spelling for row in rows for spelling in row.wire.get(protocol, ()))


@cache
def known_names() -> frozenset[str]:
    """The names that mean something in `honours`. Any other is an extra field, a marker or a server tool."""
    return frozenset(row.name for rows in SECTIONS.values() for row in rows) | {"tool_choice", "format"}
