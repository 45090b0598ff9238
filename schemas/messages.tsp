import "./common.tsp";

using Http;
using OpenAPI;

@service(#{ title: "Messages" })
namespace messages;

@route("/messages")
interface Messages {
  @post create(@body body: CreateMessage): Message | Stream<StreamEvent> | ErrorResponse;
  @post @route("count_tokens") countTokens(@body body: CountTokens): TokenCount | ErrorResponse;
}

// Requests, with the beta fields

alias Cached = {
  cache_control?: CacheControl;
};

model CountTokens {
  `model`?: string;
  @minItems(1) messages: InputMessage[];
  system?: string | TextBlock[];
  tools?: Tool[];
  tool_choice?: ToolChoice;
  thinking?: Thinking;
  output_config?: OutputConfig;
  output_format?: JsonSchemaFormat;
  context_management?: Json;
  mcp_servers?: Json[];
  speed?: string;
  thread?: Thread;
  ...Cached;
}

model CreateMessage {
  ...CountTokens;
  @minValue(0) max_tokens: integer;
  stop_sequences?: StopSequences;
  stream?: boolean;
  @minValue(0) @maxValue(1) temperature?: float64;
  @minValue(0) @maxValue(1) top_p?: float64;
  @minValue(0) top_k?: integer;
  metadata?: RequestMetadata;
  container?: string | Json;
  inference_geo?: string;
  service_tier?: string;
  user_profile_id?: string;
}

model InputMessage {
  role: "user" | "assistant" | "system";
  content: string | Block[];
  output_config?: OutputConfig;
}

model CacheControl { type: "ephemeral"; ttl?: string; scope?: string }
model RequestMetadata { user_id?: string }
model Thread { type: string; previous_message_id?: string }
model OutputConfig { effort?: string; format?: JsonSchemaFormat; task_budget?: Json }
model JsonSchemaFormat { type: "json_schema"; schema: Json }

union Thinking {
  ThinkingEnabled, ThinkingAdaptive, ThinkingBetweenTools, ThinkingDisabled,
}

model ThinkingEnabled { type: "enabled"; @minValue(1024) budget_tokens: integer; display?: string }
model ThinkingAdaptive { type: "adaptive"; display?: string }
model ThinkingBetweenTools { type: "between_tools" }
model ThinkingDisabled { type: "disabled" }

/** The caller's own tool when `type` is absent or "custom", else one of the vendor's versioned tools. */
model Tool {
  type?: string;
  name?: string;
  description?: string;
  input_schema?: Json;
  input_examples?: Json[];
  strict?: boolean;
  defer_loading?: boolean;
  eager_input_streaming?: boolean;
  allowed_callers?: string[];
  ...Cached;

  // Settings of versioned tools
  allowed_domains?: string[];
  blocked_domains?: string[];
  caching?: Json;
  citations?: Json;
  configs?: Json;
  default_config?: Json;
  display_height_px?: integer;
  display_number?: integer;
  display_width_px?: integer;
  enable_zoom?: boolean;
  max_characters?: integer;
  max_content_tokens?: integer;
  max_uses?: integer;
  mcp_server_name?: string;
  `model`?: string;
  use_cache?: boolean;
  user_location?: Json;
}

union ToolChoice {
  AutoChoice, AnyChoice, NamedChoice, NoneChoice,
}

model AutoChoice { type: "auto"; disable_parallel_tool_use?: boolean }
model AnyChoice { type: "any"; disable_parallel_tool_use?: boolean }
model NamedChoice { type: "tool"; name: string; disable_parallel_tool_use?: boolean }
model NoneChoice { type: "none" }

// Blocks: one model serves as input and as output

union Block {
  TextBlock, ImageBlock, DocumentBlock, SearchResultBlock, ThinkingBlock, RedactedThinkingBlock,
  ToolUseBlock, ToolResultBlock, ServerToolUseBlock, ServerResultBlock,
  McpToolUseBlock, McpToolResultBlock, ContainerUploadBlock, CompactionBlock,
}

union ResultBlock {
  TextBlock, ImageBlock, DocumentBlock, SearchResultBlock, ToolReferenceBlock,
}

alias BlockOf<Type> = {
  type: Type;
  ...Cached;
};

alias Caller = {
  caller: Json = #{ type: "direct" };
};

alias Use = {
  id: string;
  name: string;
  input: Json;
};

@extension("x-echoed", #["parsed_output"])
model TextBlock { ...BlockOf<"text">; text: string; citations?: Json[] }

model ImageBlock { ...BlockOf<"image">; source: Base64Source | UrlSource | FileSource }
model DocumentBlock { ...BlockOf<"document">; source: Source; title?: string; context?: string; citations?: Json }
model SearchResultBlock { ...BlockOf<"search_result">; source: string; title: string; content: TextBlock[]; citations?: Json }
model ThinkingBlock { ...BlockOf<"thinking">; thinking: string; signature: string = "" }
model RedactedThinkingBlock { ...BlockOf<"redacted_thinking">; data: string }
model ToolUseBlock { ...BlockOf<"tool_use">; ...Use; ...Caller }
model ToolResultBlock { ...BlockOf<"tool_result">; tool_use_id: string; content?: string | ResultBlock[]; is_error?: boolean }
model ToolReferenceBlock { ...BlockOf<"tool_reference">; tool_name: string }
model ServerToolUseBlock { ...BlockOf<"server_tool_use">; ...Use; ...Caller }
model McpToolUseBlock { ...BlockOf<"mcp_tool_use">; ...Use; server_name: string }
model McpToolResultBlock { ...BlockOf<"mcp_tool_result">; tool_use_id: string; content?: unknown; is_error?: boolean }
model ContainerUploadBlock { ...BlockOf<"container_upload">; file_id: string }
model CompactionBlock { ...BlockOf<"compaction">; content: string | null; encrypted_content: string | null }

model ServerResultBlock {
  type:
    | "advisor_tool_result" | "bash_code_execution_tool_result" | "code_execution_tool_result"
    | "text_editor_code_execution_tool_result" | "tool_search_tool_result"
    | "web_fetch_tool_result" | "web_search_tool_result";
  tool_use_id: string;
  content: unknown;
  caller?: Json;
  ...Cached;
}

union Source {
  Base64Source, TextSource, ContentSource, UrlSource, FileSource,
}

model Base64Source { type: "base64"; media_type: string; data: string }
model TextSource { type: "text"; media_type: string = "text/plain"; data: string }
model ContentSource { type: "content"; content: string | (TextBlock | ImageBlock)[] }
model UrlSource { type: "url"; url: string }
model FileSource { type: "file"; file_id: string }

// Answers

model Message {
  type: "message";
  id: string;
  role: "assistant" = "assistant";
  `model`: string;
  content: Block[] = #[];
  ...Stop;
  usage: Usage;
  context_management: Json | null;
}

model Stop {
  stop_reason: string | null;
  stop_sequence: string | null;
  stop_details: Json | null;
  container: Json | null;
}

alias Counts = {
  output_tokens: integer = 0;
  output_tokens_details: OutputTokensDetails | null;
  cache_creation_input_tokens: integer | null;
  cache_read_input_tokens: integer | null;
  server_tool_use: Json | null;
  iterations: Json[] | null;
};

model OutputTokensDetails {
  thinking_tokens: integer = 0;
}

model Usage {
  input_tokens: integer = 0;
  ...Counts;
  cache_creation: Json | null;
  inference_geo: string | null;
  service_tier: string | null;
  speed: string | null;
}

model DeltaUsage {
  input_tokens: integer | null;
  ...Counts;
}

model TokenCount {
  input_tokens: integer;
  context_management: Json | null;
}

@error
model ErrorResponse {
  type: "error";
  error: ErrorDetail;
  request_id: string | null;
}

model ErrorDetail { type: string; message: string; details?: Json }

// Events

union StreamEvent {
  MessageStart, MessageDelta, MessageStop, ContentBlockStart, ContentBlockDelta, ContentBlockStop, Ping, ErrorEvent,
}

model MessageStart { type: "message_start"; message: Message }
model MessageDelta { type: "message_delta"; delta: Stop; usage: DeltaUsage; context_management: Json | null }
model MessageStop { type: "message_stop" }
model ContentBlockStart { type: "content_block_start"; index: integer; content_block: Block }
model ContentBlockDelta { type: "content_block_delta"; index: integer; delta: Delta }
model ContentBlockStop { type: "content_block_stop"; index: integer }
model Ping { type: "ping" }
model ErrorEvent { type: "error"; error: ErrorDetail }

union Delta {
  TextDelta, InputJsonDelta, ThinkingDelta, SignatureDelta, CitationsDelta, CompactionDelta,
}

model TextDelta { type: "text_delta"; text: string }
model InputJsonDelta { type: "input_json_delta"; partial_json: string }
model ThinkingDelta { type: "thinking_delta"; thinking: string }
model SignatureDelta { type: "signature_delta"; signature: string }
model CitationsDelta { type: "citations_delta"; citation: Json }
model CompactionDelta { type: "compaction_delta"; content: string | null; encrypted_content: string | null }
