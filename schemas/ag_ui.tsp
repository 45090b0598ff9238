import "./common.tsp";

using Http;

@service(#{ title: "AG-UI" })
namespace ag_ui;

@route("/ag-ui/{model}")
interface Threads {
  @post run(@path `model`: string, @body body: RunAgentInput): Stream<Event> | ErrorResponse;

  @post
  @route("{chat}/cancel")
  cancel(@path `model`: string, @path chat: string): NoContentResponse | ErrorResponse;
}

model RunAgentInput {
  threadId: string;
  runId: string;
  protocolVersion?: string;
  parentRunId?: string;
  state?: unknown;
  messages: Message[];
  tools?: Tool[];
  context?: Context[];
  forwardedProps?: unknown;
  resume?: ResumeEntry[];
}

model Tool {
  name: string;
  description?: string;
  parameters?: Json;
}

model Context {
  description: string;
  value: string;
}

model ResumeEntry {
  interruptId: string;
  status: "resolved" | "cancelled";
  payload?: unknown;
}

union Message {
  Instruction,
  UserMessage,
  AssistantMessage,
  ToolMessage,
  ReasoningMessage,
  ActivityMessage,
}

model Instruction {
  role: "system" | "developer";
  id: string;
  content: string;
}

model UserMessage {
  role: "user";
  id: string;
  content: string | Part[];
}

model AssistantMessage {
  role: "assistant";
  id: string;
  content?: string;
  toolCalls?: ToolCall[];
}

model ToolMessage {
  role: "tool";
  id: string;
  toolCallId: string;
  content: string | Part[];
  error?: string;
}

model ReasoningMessage {
  role: "reasoning";
  id: string;
  content: string;
}

model ActivityMessage {
  role: "activity";
  id: string;
  activityType: string;
  content: Json;
}

model ToolCall {
  type?: "function";
  id: string;
  function: FunctionCall;
}

model FunctionCall {
  name: string;
  arguments: string;
}

union Part {
  TextPart,
  MediaPart,
}

model TextPart {
  type: "text";
  text: string;
}

model MediaPart {
  type: "image" | "audio" | "video" | "document";
  source: Source;
  metadata?: unknown;
}

model Source {
  /** `data`, `url` or `file`. */
  type: string;

  value: string;
  mimeType?: string;
}

union Outcome {
  Success,
  Interrupted,
  Cancelled,
}

model Success {
  type: "success";
  pendingToolCallIds?: string[];
}

model Interrupted {
  type: "interrupt";
  interrupts: Interrupt[];
}

model Cancelled {
  type: "cancelled";
}

model Interrupt {
  id: string;
  reason: string;
  message: string;
  responseSchema: Json;
  toolCallId?: string;
}

model TokenUsage {
  inputTokens: integer;
  outputTokens: integer;
  totalTokens: integer;
  reasoningTokens: integer;
  cachedInputTokens: integer;
}

union Event {
  RunStarted,
  RunFinished,
  RunError,
  StepStarted,
  StepFinished,
  TextMessageStart,
  TextMessageContent,
  TextMessageEnd,
  ReasoningStart,
  ReasoningMessageStart,
  ReasoningMessageContent,
  ReasoningMessageEnd,
  ReasoningEnd,
  ToolCallStart,
  ToolCallArgs,
  ToolCallEnd,
  ToolCallResult,
  ActivitySnapshot,
  StateSnapshot,
  MessagesSnapshot,
}

model RunStarted {
  type: "RUN_STARTED";
  threadId: string;
  runId: string;
}

model RunFinished {
  type: "RUN_FINISHED";
  threadId: string;
  runId: string;
  outcome: Outcome;
  usage?: TokenUsage[];
}

model RunError {
  type: "RUN_ERROR";
  message: string;
  code?: string;
}

model StepStarted {
  type: "STEP_STARTED";
  stepName: string;
}

model StepFinished {
  type: "STEP_FINISHED";
  stepName: string;
}

model TextMessageStart {
  type: "TEXT_MESSAGE_START";
  messageId: string;
  role: string = "assistant";
}

model TextMessageContent {
  type: "TEXT_MESSAGE_CONTENT";
  messageId: string;
  delta: string;
}

model TextMessageEnd {
  type: "TEXT_MESSAGE_END";
  messageId: string;
}

model ReasoningStart {
  type: "REASONING_START";
  messageId: string;
}

model ReasoningMessageStart {
  type: "REASONING_MESSAGE_START";
  messageId: string;
  role: string = "reasoning";
}

model ReasoningMessageContent {
  type: "REASONING_MESSAGE_CONTENT";
  messageId: string;
  delta: string;
}

model ReasoningMessageEnd {
  type: "REASONING_MESSAGE_END";
  messageId: string;
}

model ReasoningEnd {
  type: "REASONING_END";
  messageId: string;
}

model ToolCallStart {
  type: "TOOL_CALL_START";
  toolCallId: string;
  toolCallName: string;
  parentMessageId: string;
}

model ToolCallArgs {
  type: "TOOL_CALL_ARGS";
  toolCallId: string;
  delta: string;
}

model ToolCallEnd {
  type: "TOOL_CALL_END";
  toolCallId: string;
}

model ToolCallResult {
  type: "TOOL_CALL_RESULT";
  messageId: string;
  toolCallId: string;
  content: string;
}

model ActivitySnapshot {
  type: "ACTIVITY_SNAPSHOT";
  messageId: string;
  activityType: string;
  content: Json;
}

model StateSnapshot {
  type: "STATE_SNAPSHOT";
  snapshot: Json;
}

model MessagesSnapshot {
  type: "MESSAGES_SNAPSHOT";
  messages: Message[];
}
