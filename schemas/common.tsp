// What several protocols share. docs/codegen.md says how each construct reaches Python.
import "@typespec/http";
import "@typespec/openapi";

using Http;
using OpenAPI;

alias Json = Record<unknown>;

/** An answer that is a stream of these events when the request asks for one. */
model Stream<Event> {
  @header contentType: "text/event-stream";
  @body event: Event;
}

@maxLength(512)
scalar MetadataValue extends string;

@extension("maxProperties", 16)
@extension("propertyNames", #{ type: "string", maxLength: 64 })
model Metadata is Record<MetadataValue>;

@maxItems(256)
model StopSequences is string[];

model ErrorDetail {
  message: string;
  type: string;
  param: string | null;
  code: string | null;
}

@error
model ErrorResponse {
  error: ErrorDetail;
}

model StreamOptions {
  include_usage?: boolean;
  include_obfuscation?: boolean;
}

model Logprob {
  ...TopLogprob;
  top_logprobs: TopLogprob[] = #[];
}

model TopLogprob {
  token: string;
  logprob: float64;
  bytes: integer[] | null;
}

model TextFormat {
  type: "text";
}

model JsonObjectFormat {
  type: "json_object";
}

alias Sampling = {
  @minValue(0) @maxValue(2) temperature?: float64;
  @minValue(0) @maxValue(1) top_p?: float64;
  @minValue(-2) @maxValue(2) frequency_penalty?: float64;
  @minValue(-2) @maxValue(2) presence_penalty?: float64;
};

alias PromptCaching = {
  prompt_cache_key?: string;
  prompt_cache_retention?: string;
  prompt_cache_options?: Json;
};

alias CacheBreakpoint = {
  prompt_cache_breakpoint?: Json;
};

/** Settings that Responses and Chat share. */
alias ModelSettings = {
  ...Sampling;
  ...PromptCaching;
  @minValue(0) @maxValue(20) top_logprobs?: integer;
  metadata?: Metadata;
  moderation?: Json;
  safety_identifier?: string;
  service_tier?: string;
  store?: boolean;
  user?: string;
};

/** Settings that Chat and Completions share. */
alias ChoiceSettings = {
  @minValue(1) @maxValue(128) n?: integer;
  logit_bias?: Record<float64>;
  seed?: integer;
  stop?: string | StopSequences;
  stream?: boolean;
  stream_options?: StreamOptions;
};

alias Verbosity = "low" | "medium" | "high";

/** Text, texts, token ids or lists of token ids. A list that mixes these decodes, so its reader must refuse it. */
alias TextOrTokens = string | string[] | integer[] | integer[][];

alias ChoiceUsage = {
  prompt_tokens: integer = 0;
  completion_tokens: integer = 0;
  total_tokens: integer = 0;
  prompt_tokens_details?: PromptTokensDetails;
  completion_tokens_details?: CompletionTokensDetails;
};

model PromptTokensDetails {
  cached_tokens?: integer;
  cache_write_tokens?: integer;
  audio_tokens?: integer;
  image_tokens?: integer;
  text_tokens?: integer;
}

model CompletionTokensDetails {
  reasoning_tokens?: integer;
  audio_tokens?: integer;
  text_tokens?: integer;
  accepted_prediction_tokens?: integer;
  rejected_prediction_tokens?: integer;
}

/** The defaults admit a model server that leaves these out. */
alias ChoiceAnswer = {
  id: string = "";
  created: integer = 0;
  `model`: string = "";
  system_fingerprint?: string;
};
