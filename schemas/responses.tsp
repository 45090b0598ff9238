import "./common.tsp";

using Http;
using OpenAPI;

@service(#{ title: "Responses" })
namespace responses;

// Routes

alias Include = {
  @query(#{ explode: true }) include?: string[];
};

alias Replay = {
  @query stream?: boolean;
  @query starting_after?: integer;
  @query include_obfuscation?: boolean;
};

alias Page = {
  @query @minValue(1) @maxValue(100) limit?: integer = 20;
  @query order?: "asc" | "desc" = "desc";
  @query after?: string;
  ...Include;
};

@route("/responses")
interface Responses {
  @post create(@body body: CreateResponse): Response | Stream<StreamEvent> | ErrorResponse;
  @get get(@path response_id: string, ...Replay, ...Include): Response | Stream<StreamEvent> | ErrorResponse;
  @delete delete(@path response_id: string): DeletedResponse | ErrorResponse;
  @post @route("{response_id}/cancel") cancel(@path response_id: string): Response | ErrorResponse;
  @get @route("{response_id}/input_items") inputItems(@path response_id: string, ...Page): ItemList | ErrorResponse;
  @post @route("input_tokens") inputTokens(@body body: CountInputTokens): InputTokens | ErrorResponse;
  @post @route("compact") compact(@body body: Compact): CompactedResponse | ErrorResponse;
}

@route("/conversations")
interface Conversations {
  @post create(@body body: CreateConversation): Conversation | ErrorResponse;
  @get list(
    @query @minValue(1) @maxValue(100) limit?: integer = 20,
    @query order?: "asc" | "desc" = "desc",
    @query after?: string,
  ): ConversationList | ErrorResponse;
  @get get(@path conversation_id: string): Conversation | ErrorResponse;
  @post update(@path conversation_id: string, @body body: UpdateConversation): Conversation | ErrorResponse;
  @delete delete(@path conversation_id: string): DeletedConversation | ErrorResponse;
}

@route("/conversations/{conversation_id}/items")
interface ConversationItems {
  @post create(@path conversation_id: string, ...Include, @body body: CreateConversationItems): ItemList | ErrorResponse;
  @get list(@path conversation_id: string, ...Page): ItemList | ErrorResponse;
  @get get(@path conversation_id: string, @path item_id: string, ...Include): Item | ErrorResponse;
  @delete delete(@path conversation_id: string, @path item_id: string): Conversation | ErrorResponse;
}

// Requests

alias Prompting = {
  `model`?: string;
  input?: string | (string | Item)[];
  instructions?: string;
  previous_response_id?: string;
};

alias Shaping = {
  conversation?: string | ConversationRef;
  tools?: Tool[];
  tool_choice?: ToolChoice;
  parallel_tool_calls?: boolean;
  text?: TextConfig;
  reasoning?: ReasoningConfig;
  truncation?: "auto" | "disabled";
};

/** Added by Azure AI Foundry. */
alias Foundry = {
  response_id?: string;
  agent_reference?: AgentReference;
};

model CreateResponse {
  ...Prompting;
  ...Shaping;
  ...ModelSettings;
  ...Foundry;
  agent_session_id?: string;
  structured_inputs?: Json;
  background?: boolean;
  stream?: boolean;
  stream_options?: StreamOptions;
  include?: string[];
  @minValue(1) max_output_tokens?: integer;
  @minValue(1) max_tool_calls?: integer;
  prompt?: Json;
  context_management?: Json[];
  client_metadata?: Json;
}

model CountInputTokens {
  ...Prompting;
  ...Shaping;
  personality?: string;
}

model Compact {
  ...Prompting;
  ...PromptCaching;
  service_tier?: string;
}

model CreateConversation {
  @maxItems(20) items?: Item[];
  metadata?: Metadata;
}

model UpdateConversation {
  metadata: Metadata | null;
}

model CreateConversationItems {
  @maxItems(20) items: Item[];
}

/** What a client sends over the WebSocket. */
@extension("x-request", true)
union ClientFrame {
  CreateFrame,
  SteerFrame,
}

model CreateFrame {
  type: "response.create";
  ...CreateResponse;
  generate?: boolean;
  stream_id?: string;
}

model SteerFrame {
  type: "response.steer";
  previous_response_id: string;
  input: string | Item[];
}

model ConversationRef {
  id: string;
}

model AgentReference {
  type: "agent_reference";
  @pattern("\\S") name: string;
  version?: string;
}

model ReasoningConfig {
  effort: string | null;
  summary: "auto" | "concise" | "detailed" | null;
  generate_summary?: "auto" | "concise" | "detailed";
  context?: string;
  mode?: string;
}

model TextConfig {
  format?: Format;
  verbosity?: Verbosity;
}

union Format {
  TextFormat,
  JsonObjectFormat,
  JsonSchemaFormat,
}

model JsonSchemaFormat {
  type: "json_schema";
  name: string;
  schema: Json;
  description?: string;
  strict?: boolean;
}

// Tools

union Tool {
  FunctionTool, CustomTool, NamespaceTool, ToolSearchTool,
  WebSearchTool, FileSearchTool, McpTool, CodeInterpreterTool, ImageGenerationTool,
  ComputerUseTool, ShellTool, ApplyPatchTool, BuiltinTool,
}

alias Callers = {
  allowed_callers?: string[];
};

model FunctionTool {
  type: "function";
  name: string;
  description: string | null;
  parameters: Json | null;
  strict: boolean | null;
  output_schema?: Json;
  defer_loading?: boolean;
  ...Callers;
}

model CustomTool {
  type: "custom";
  name: string;
  description?: string;
  format?: TextFormat | GrammarFormat;
  defer_loading?: boolean;
  ...Callers;
}

model GrammarFormat {
  type: "grammar";
  syntax: "lark" | "regex";
  definition: string;
}

model NamespaceTool {
  type: "namespace";
  name: string;
  description: string = "";
  tools: (FunctionTool | CustomTool)[];
}

model ToolSearchTool {
  type: "tool_search";
  execution?: "server" | "client";
  description?: string;
  parameters?: Json;
}

model WebSearchTool {
  type: "web_search" | "web_search_2025_08_26" | "web_search_preview" | "web_search_preview_2025_03_11";
  external_web_access?: boolean;
  filters?: Json;
  user_location?: Json;
  search_context_size?: string;
  search_content_types?: string[];
}

model FileSearchTool {
  type: "file_search";
  vector_store_ids: string[];
  max_num_results?: integer;
  ranking_options?: Json;
  filters?: Json;
}

model McpTool {
  type: "mcp";
  server_label: string;
  server_url?: string;
  server_description?: string;
  connector_id?: string;
  tunnel_id?: string;
  authorization?: string;
  headers?: Json;
  allowed_tools?: unknown;
  require_approval?: unknown;
  defer_loading?: boolean;
  ...Callers;
}

model CodeInterpreterTool {
  type: "code_interpreter";
  container: unknown;
  ...Callers;
}

model ImageGenerationTool {
  type: "image_generation";
  `model`?: string;
  action?: string;
  background?: string;
  input_fidelity?: string;
  input_image_mask?: Json;
  moderation?: string;
  output_compression?: integer;
  output_format?: string;
  partial_images?: integer;
  quality?: string;
  size?: string;
}

model ComputerUseTool {
  type: "computer_use_preview";
  environment: string;
  display_width: integer;
  display_height: integer;
}

model ShellTool {
  type: "shell";
  environment?: Json;
  ...Callers;
}

model ApplyPatchTool {
  type: "apply_patch";
  ...Callers;
}

model BuiltinTool {
  type: "computer" | "local_shell" | "programmatic_tool_calling";
}

union ToolChoice {
  "none", "auto", "required",
  FunctionChoice, CustomChoice, AllowedToolsChoice, McpChoice, BuiltinChoice,
}

model FunctionChoice {
  type: "function";
  name: string;
}

model CustomChoice {
  type: "custom";
  name: string;
}

model AllowedToolsChoice {
  type: "allowed_tools";
  mode: "none" | "auto" | "required" = "auto";
  tools: Json[];
}

model McpChoice {
  type: "mcp";
  server_label: string;
  name?: string;
}

model BuiltinChoice {
  type:
    | "apply_patch" | "code_interpreter" | "computer" | "computer_use" | "computer_use_preview"
    | "file_search" | "image_generation" | "programmatic_tool_calling" | "shell"
    | "web_search" | "web_search_preview" | "web_search_preview_2025_03_11";
}

// Content

union Content {
  InputText, InputImage, InputFile, InputVideo, OutputText, Refusal, SummaryText, ReasoningText,
}

model InputText {
  type: "input_text";
  text: string;
  ...CacheBreakpoint;
}

model InputImage {
  type: "input_image";
  image_url: string | null;
  file_id?: string;
  detail: "auto" | "low" | "high" | "original" = "auto";
  ...CacheBreakpoint;
}

model InputFile {
  type: "input_file";
  file_id?: string;
  file_url?: string;
  file_data?: string;
  filename?: string;
  detail?: "auto" | "low" | "high";
  ...CacheBreakpoint;
}

model InputVideo {
  type: "input_video";
  video_url: string;
}

@extension("x-echoed", #["parsed"])
model OutputText {
  type: "output_text";
  text: string;
  annotations: Annotation[] = #[];
  logprobs: Logprob[] = #[];
}

model Refusal {
  type: "refusal";
  refusal: string;
}

model SummaryText {
  type: "summary_text";
  text: string;
}

model ReasoningText {
  type: "reasoning_text";
  text: string;
}

union Annotation {
  UrlCitation, FileCitation, ContainerFileCitation, FilePath,
}

alias Span = {
  start_index: integer;
  end_index: integer;
};

model UrlCitation {
  type: "url_citation";
  url: string;
  title: string;
  ...Span;
}

model FileCitation {
  type: "file_citation";
  file_id: string;
  filename: string;
  index: integer;
}

model ContainerFileCitation {
  type: "container_file_citation";
  container_id: string;
  file_id: string;
  filename: string;
  ...Span;
}

model FilePath {
  type: "file_path";
  file_id: string;
  index: integer;
}

// Items: one model serves as input and as output

union Item {
  Message, FunctionCall, FunctionCallOutput, CustomToolCall, CustomToolCallOutput, Reasoning,
  ItemReference, Compaction, CompactionTrigger, AdditionalTools, ToolSearchCall, ToolSearchOutput,
  WebSearchCall, FileSearchCall, ImageGenerationCall, CodeInterpreterCall,
  ComputerCall, ComputerCallOutput, LocalShellCall, LocalShellCallOutput, ShellCall, ShellCallOutput,
  ApplyPatchCall, ApplyPatchCallOutput, McpCall, McpListTools, McpApprovalRequest, McpApprovalResponse,
  Program, ProgramOutput,
}

alias ItemOf<Type> = {
  type: Type;
  ...ItemFields;
};

alias ItemFields = {
  id?: string;
  status?: string;
  created_by?: string;
  ...Foundry;
  internal_chat_message_metadata_passthrough?: Json;
};

alias Call = {
  call_id: string;
  caller?: Json;
};

alias ToolOutput = string | (InputText | InputImage | InputFile | InputVideo)[];

model Message {
  type?: "message";
  role: "user" | "assistant" | "system" | "developer";
  content: string | Content[];
  phase?: string;
  ...ItemFields;
}

model ItemReference {
  type?: "item_reference";
  id: string;
}

@extension("x-echoed", #["parsed_arguments"])
model FunctionCall {
  ...ItemOf<"function_call">;
  ...Call;
  name: string;
  `namespace`?: string;
  arguments: string;
}

model FunctionCallOutput {
  ...ItemOf<"function_call_output">;
  ...Call;
  name?: string;
  `namespace`?: string;
  output: ToolOutput;
}

model CustomToolCall {
  ...ItemOf<"custom_tool_call">;
  ...Call;
  name: string;
  `namespace`?: string;
  input: string;
}

model CustomToolCallOutput {
  ...ItemOf<"custom_tool_call_output">;
  ...Call;
  name?: string;
  output: ToolOutput;
}

model Reasoning {
  ...ItemOf<"reasoning">;
  summary: SummaryText[] = #[];
  content?: ReasoningText[];
  encrypted_content?: string;
}

model Compaction {
  ...ItemOf<"compaction">;
  encrypted_content: string;
}

model CompactionTrigger {
  ...ItemOf<"compaction_trigger">;
}

model AdditionalTools {
  ...ItemOf<"additional_tools">;
  role: string;
  tools: Tool[];
}

alias ToolSearch = {
  call_id: string | null;
  execution: "server" | "client" = "server";
};

model ToolSearchCall {
  ...ItemOf<"tool_search_call">;
  ...ToolSearch;
  arguments: unknown;
}

model ToolSearchOutput {
  ...ItemOf<"tool_search_output">;
  ...ToolSearch;
  tools: Tool[];
}

// Items of tools that the gateway only carries along: nested values stay free-form

model WebSearchCall {
  ...ItemOf<"web_search_call">;
  action?: Json;
}

model FileSearchCall {
  ...ItemOf<"file_search_call">;
  queries: string[];
  results?: Json[];
}

model ImageGenerationCall {
  ...ItemOf<"image_generation_call">;
  result: string | null;
  action?: string;
  background?: string;
  output_format?: string;
  quality?: string;
  revised_prompt?: string;
  size?: string;
}

model CodeInterpreterCall {
  ...ItemOf<"code_interpreter_call">;
  container_id: string;
  code: string | null;
  outputs: Json[] | null;
}

model ComputerCall {
  ...ItemOf<"computer_call">;
  call_id: string;
  action?: Json;
  actions?: Json[];
  pending_safety_checks: Json[] = #[];
}

model ComputerCallOutput {
  ...ItemOf<"computer_call_output">;
  call_id: string;
  output: Json;
  acknowledged_safety_checks?: Json[];
}

model LocalShellCall {
  ...ItemOf<"local_shell_call">;
  call_id: string;
  action: Json;
}

model LocalShellCallOutput {
  ...ItemOf<"local_shell_call_output">;
  call_id?: string;
  output: string;
}

model ShellCall {
  ...ItemOf<"shell_call">;
  ...Call;
  action: Json;
  environment: Json | null;
}

model ShellCallOutput {
  ...ItemOf<"shell_call_output">;
  ...Call;
  output: Json[];
  max_output_length: integer | null;
}

model ApplyPatchCall {
  ...ItemOf<"apply_patch_call">;
  ...Call;
  operation: Json;
}

model ApplyPatchCallOutput {
  ...ItemOf<"apply_patch_call_output">;
  ...Call;
  output?: string;
}

alias McpRequest = {
  server_label: string;
  name: string;
  arguments: string;
};

model McpCall {
  ...ItemOf<"mcp_call">;
  ...McpRequest;
  output?: string;
  error?: unknown;
  approval_request_id?: string;
}

model McpListTools {
  ...ItemOf<"mcp_list_tools">;
  server_label: string;
  tools: Json[];
  error?: string;
}

model McpApprovalRequest {
  ...ItemOf<"mcp_approval_request">;
  ...McpRequest;
}

model McpApprovalResponse {
  ...ItemOf<"mcp_approval_response">;
  approval_request_id: string;
  approve: boolean;
  reason?: string;
}

model Program {
  ...ItemOf<"program">;
  call_id: string;
  code: string;
  fingerprint: string;
}

model ProgramOutput {
  ...ItemOf<"program_output">;
  call_id: string;
  result: string;
}

// Answers

union Status {
  "queued", "in_progress", "completed", "incomplete", "failed", "cancelled",
}

model Response {
  object: "response";
  id: string;
  created_at: integer;
  completed_at: integer | null;
  status: Status;
  `model`: string;
  output: Item[] = #[];
  error: ResponseError | null;
  incomplete_details: IncompleteDetails | null;
  usage: Usage | null;
  instructions: string | null;
  previous_response_id: string | null;
  conversation?: ConversationRef;
  tools: Tool[] = #[];
  tool_choice: ToolChoice = "auto";
  parallel_tool_calls: boolean = true;
  text: TextConfig;
  reasoning: ReasoningConfig | null;
  truncation: "auto" | "disabled" = "disabled";
  temperature: float64 = 1;
  top_p: float64 = 1;
  frequency_penalty: float64 = 0;
  presence_penalty: float64 = 0;
  top_logprobs: integer = 0;
  max_output_tokens: integer | null;
  max_tool_calls: integer | null;
  store: boolean = true;
  background: boolean = false;
  service_tier: string = "default";
  metadata: Record<string> = #{};
  safety_identifier: string | null;
  prompt_cache_key: string | null;
  prompt_cache_retention?: string;
  prompt_cache_options?: Json;
  prompt?: Json;
  moderation?: Json;
  user?: string;
  ...Foundry;
  agent_session_id?: string;
}

model ResponseError {
  /** The class of the error, as in an HTTP error's body. The AI SDK needs it. */
  type?: string;
  code: string;
  message: string;
}

model IncompleteDetails {
  reason: string;
}

model Usage {
  input_tokens: integer;
  output_tokens: integer;
  total_tokens: integer;
  input_tokens_details: InputTokensDetails | null;
  output_tokens_details: OutputTokensDetails | null;
}

model InputTokensDetails {
  cached_tokens: integer = 0;
  cache_write_tokens: integer = 0;
}

model OutputTokensDetails {
  reasoning_tokens: integer = 0;
}

model DeletedResponse {
  object: "response";
  id: string;
  deleted: boolean = true;
}

model ItemList {
  object: "list";
  data: Item[];
  first_id: string | null;
  last_id: string | null;
  has_more: boolean;
}

model InputTokens {
  object: "response.input_tokens";
  input_tokens: integer;
}

model CompactedResponse {
  object: "response.compaction";
  id: string;
  created_at: integer;
  output: Item[];
  usage: Usage;
}

model Conversation {
  object: "conversation";
  id: string;
  created_at: integer;
  metadata: Record<string> = #{};
}

/** The gateway's own: OpenAI lists no conversations. */
model ConversationList {
  object: "list";
  data: ListedConversation[];
  first_id: string | null;
  last_id: string | null;
  has_more: boolean;
}

model ListedConversation {
  ...Conversation;

  /** The turn that is running, if there is one. */
  active_response_id: string | null;
}

model DeletedConversation {
  object: "conversation.deleted";
  id: string;
  deleted: boolean = true;
}

// Events

union StreamEvent {
  ResponseCreated, ResponseQueued, ResponseInProgress, ResponseCompleted, ResponseIncomplete, ResponseFailed,
  OutputItemAdded, OutputItemDone, ContentPartAdded, ContentPartDone,
  OutputTextDelta, OutputTextDone, OutputTextAnnotationAdded, RefusalDelta, RefusalDone,
  FunctionCallArgumentsDelta, FunctionCallArgumentsDone, CustomToolCallInputDelta, CustomToolCallInputDone,
  ReasoningSummaryPartAdded, ReasoningSummaryPartDone, ReasoningSummaryTextDelta, ReasoningSummaryTextDone,
  ReasoningTextDelta, ReasoningTextDone, ImageGenerationPartialImage,
  SteerAccepted, SteerPending, SteerFailed, ErrorEvent,
}

alias Event<Type> = {
  type: Type;
  sequence_number: integer;
  stream_id?: string;
};

alias ResponseEvent<Type> = { ...Event<Type>; response: Response };
alias ItemEvent<Type> = { ...Event<Type>; output_index: integer; item: Item };
alias BodyEvent<Type> = { ...Event<Type>; item_id: string; output_index: integer };
alias ContentEvent<Type> = { ...BodyEvent<Type>; content_index: integer };
alias SummaryEvent<Type> = { ...BodyEvent<Type>; summary_index: integer };

model ResponseCreated { ...ResponseEvent<"response.created"> }
model ResponseQueued { ...ResponseEvent<"response.queued"> }
model ResponseInProgress { ...ResponseEvent<"response.in_progress"> }
model ResponseCompleted { ...ResponseEvent<"response.completed"> }
model ResponseIncomplete { ...ResponseEvent<"response.incomplete"> }
model ResponseFailed { ...ResponseEvent<"response.failed"> }
model OutputItemAdded { ...ItemEvent<"response.output_item.added"> }
model OutputItemDone { ...ItemEvent<"response.output_item.done"> }
model ContentPartAdded { ...ContentEvent<"response.content_part.added">; part: Content }
model ContentPartDone { ...ContentEvent<"response.content_part.done">; part: Content }
model OutputTextDelta { ...ContentEvent<"response.output_text.delta">; delta: string; logprobs: Logprob[] = #[] }
model OutputTextDone { ...ContentEvent<"response.output_text.done">; text: string; logprobs: Logprob[] = #[] }
model OutputTextAnnotationAdded { ...ContentEvent<"response.output_text.annotation.added">; annotation_index: integer; annotation: Annotation }
model RefusalDelta { ...ContentEvent<"response.refusal.delta">; delta: string }
model RefusalDone { ...ContentEvent<"response.refusal.done">; refusal: string }
model FunctionCallArgumentsDelta { ...BodyEvent<"response.function_call_arguments.delta">; delta: string }
model FunctionCallArgumentsDone { ...BodyEvent<"response.function_call_arguments.done">; name: string = ""; arguments: string }
model CustomToolCallInputDelta { ...BodyEvent<"response.custom_tool_call_input.delta">; delta: string }
model CustomToolCallInputDone { ...BodyEvent<"response.custom_tool_call_input.done">; input: string }
model ReasoningSummaryPartAdded { ...SummaryEvent<"response.reasoning_summary_part.added">; part: SummaryText }
model ReasoningSummaryPartDone { ...SummaryEvent<"response.reasoning_summary_part.done">; part: SummaryText; status?: string }
model ReasoningSummaryTextDelta { ...SummaryEvent<"response.reasoning_summary_text.delta">; delta: string }
model ReasoningSummaryTextDone { ...SummaryEvent<"response.reasoning_summary_text.done">; text: string }
model ReasoningTextDelta { ...ContentEvent<"response.reasoning_text.delta">; delta: string }
model ReasoningTextDone { ...ContentEvent<"response.reasoning_text.done">; text: string }
model ImageGenerationPartialImage { ...BodyEvent<"response.image_generation_call.partial_image">; partial_image_index: integer; partial_image_b64: string }
model SteerAccepted { ...Event<"response.steer.accepted">; steer: Steer }
model SteerPending { ...Event<"response.steer.pending">; steer: Steer; reason: string; required_input: Json[] }
model SteerFailed { ...Event<"response.steer.failed">; steer: Steer; error: ErrorDetail }

/** OpenAI puts the error's fields on the event, Open Responses under `error`. */
model ErrorEvent {
  ...Event<"error">;
  message: string = "";
  code: string | null;
  param: string | null;
  error?: ErrorDetail;
}

/** A refused WebSocket frame. */
model ErrorFrame {
  type: "error";
  status: integer;
  error: ErrorDetail;
  stream_id?: string;
}

model Steer {
  id?: string;
  previous_response_id: string;
  input?: string | Item[];
}
