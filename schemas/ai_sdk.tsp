import "./common.tsp";

using Http;

@service(#{ title: "AI SDK" })
namespace ai_sdk;

@route("/ai-sdk/{model}")
interface Chats {
  @post send(@path `model`: string, @body body: SendMessages): Stream<Chunk> | ErrorResponse;

  @get
  @route("{chat}/stream")
  resume(@path `model`: string, @path chat: string): Stream<Chunk> | NoContentResponse | ErrorResponse;

  @get
  @route("{chat}/messages")
  list(@path `model`: string, @path chat: string): UIMessage[] | ErrorResponse;

  @post
  @route("{chat}/cancel")
  cancel(@path `model`: string, @path chat: string): NoContentResponse | ErrorResponse;
}

/** Any other field is the app's own, and an agent finds it in `ctx.metadata`. */
model SendMessages {
  id: string;
  messages: UIMessage[];
  trigger?: "submit-message" | "regenerate-message";
  messageId?: string;

  /** The page's own tools, by name. */
  tools?: Record<FrontEndTool>;
}

model FrontEndTool {
  description?: string;
  parameters?: Json;
}

model UIMessage {
  id: string;
  role: string;
  parts: Part[];
  metadata?: unknown;
}

/** One model for all parts, since the type of a tool's part holds the tool's name. */
model Part {
  type: string;
  id?: string;
  state?: string;
  text?: string;
  url?: string;
  mediaType?: string;
  filename?: string;
  sourceId?: string;
  title?: string;
  toolCallId?: string;
  input?: unknown;
  output?: unknown;
  errorText?: string;
  providerExecuted?: boolean;
  approval?: ToolApproval;
}

model ToolApproval {
  id: string;
  approved?: boolean;
  reason?: string;
}

union Chunk {
  Start,
  Finish,
  Abort,
  Error,
  StartStep,
  FinishStep,
  TextStart,
  TextDelta,
  TextEnd,
  ReasoningStart,
  ReasoningDelta,
  ReasoningEnd,
  ToolInputStart,
  ToolInputDelta,
  ToolInputAvailable,
  ToolInputError,
  ToolOutputAvailable,
  ToolOutputError,
  ToolOutputDenied,
  ToolApprovalRequest,
  SourceUrl,
  File,
  Progress,
}

model Start {
  type: "start";
  messageId: string;
}

model Finish {
  type: "finish";
  finishReason: "stop" | "length" | "content-filter" | "tool-calls" | "other";
  messageMetadata?: Json;
}

model Abort {
  type: "abort";
}

model Error {
  type: "error";
  errorText: string;
}

model StartStep {
  type: "start-step";
}

model FinishStep {
  type: "finish-step";
}

model TextStart {
  type: "text-start";
  id: string;
}

model TextDelta {
  type: "text-delta";
  id: string;
  delta: string;
}

model TextEnd {
  type: "text-end";
  id: string;
}

model ReasoningStart {
  type: "reasoning-start";
  id: string;
}

model ReasoningDelta {
  type: "reasoning-delta";
  id: string;
  delta: string;
}

model ReasoningEnd {
  type: "reasoning-end";
  id: string;
}

model ToolInputStart {
  type: "tool-input-start";
  toolCallId: string;
  toolName: string;
}

model ToolInputDelta {
  type: "tool-input-delta";
  toolCallId: string;
  inputTextDelta: string;
}

model ToolInputAvailable {
  type: "tool-input-available";
  toolCallId: string;
  toolName: string;
  input: unknown;
  providerExecuted?: boolean;
}

model ToolInputError {
  type: "tool-input-error";
  toolCallId: string;
  toolName: string;
  input: unknown;
  errorText: string;
  providerExecuted?: boolean;
}

model ToolOutputAvailable {
  type: "tool-output-available";
  toolCallId: string;
  output: unknown;
}

model ToolOutputError {
  type: "tool-output-error";
  toolCallId: string;
  errorText: string;
}

model ToolOutputDenied {
  type: "tool-output-denied";
  toolCallId: string;
}

model ToolApprovalRequest {
  type: "tool-approval-request";
  approvalId: string;
  toolCallId: string;
}

model SourceUrl {
  type: "source-url";
  sourceId: string;
  url: string;
  title?: string;
}

model File {
  type: "file";
  url: string;
  mediaType: string;
  filename?: string;
}

model Progress {
  type: "data-progress";
  data: Json;
  transient: boolean;
}
