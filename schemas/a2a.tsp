// A2A 1.0 as ProtoJSON, less push notifications and the parts of a card that the gateway does not write.
import "./common.tsp";

using Http;
using OpenAPI;

@service(#{ title: "A2A" })
namespace a2a;

alias Agent = {
  @path `model`: string;
};

alias Versioned = {
  ...Agent;
  @header("A2A-Version") version: "1.0";
};

@get
@route("/a2a/{model}/.well-known/agent-card.json")
op card(...Agent): AgentCard | RestError;

/** Every operation below, by its name in the A2A specification. */
@post
@route("/a2a/{model}")
op call(...Versioned, @body body: RpcRequest): RpcResponse | Stream<RpcResponse>;

@post
@route("/a2a/{model}/message:send")
op sendMessage(...Versioned, @body body: SendMessageRequest): SendMessageResponse | RestError;

@post
@route("/a2a/{model}/message:stream")
op sendStreamingMessage(...Versioned, @body body: SendMessageRequest): Stream<StreamResponse> | RestError;

@get
@route("/a2a/{model}/tasks")
op listTasks(
  ...Versioned,
  @query contextId?: string,
  @query status?: TaskState,
  @query pageSize?: integer,
  @query pageToken?: string,
  @query historyLength?: integer,
  @query statusTimestampAfter?: string,
  @query includeArtifacts?: boolean,
): ListTasksResponse | RestError;

@get
@route("/a2a/{model}/tasks/{id}")
op getTask(...Versioned, @path id: string, @query historyLength?: integer): Task | RestError;

@post
@route("/a2a/{model}/tasks/{id}:cancel")
op cancelTask(...Versioned, @path id: string): Task | RestError;

@get
@route("/a2a/{model}/tasks/{id}:subscribe")
op subscribeToTask(...Versioned, @path id: string): Stream<StreamResponse> | RestError;

// Requests. Their field `tenant` is left out, and so is named as ignored: a card of ours sets none.

alias HistoryLength = {
  @minValue(0) historyLength?: integer;
};

model SendMessageRequest {
  message: Message;
  configuration?: SendMessageConfiguration;
  metadata?: Json;
}

model SendMessageConfiguration {
  acceptedOutputModes?: string[];
  taskPushNotificationConfig?: Json;
  ...HistoryLength;
  returnImmediately?: boolean;
}

@extension("x-request", true)
model GetTaskRequest {
  @minLength(1) id: string;
  ...HistoryLength;
}

/** Of CancelTask and SubscribeToTask. */
@extension("x-request", true)
model TaskRequest {
  @minLength(1) id: string;
}

@extension("x-request", true)
model ListTasksRequest {
  contextId?: string;
  status?: TaskState;
  @minValue(1) @maxValue(100) pageSize?: integer;
  pageToken?: string;
  ...HistoryLength;
  statusTimestampAfter?: string;
  includeArtifacts?: boolean;
}

// Tasks. The members of an enum are in the order of their numbers, which a client may send instead.

union Role {
  "ROLE_UNSPECIFIED",
  "ROLE_USER",
  "ROLE_AGENT",
}

union TaskState {
  "TASK_STATE_UNSPECIFIED",
  "TASK_STATE_SUBMITTED",
  "TASK_STATE_WORKING",
  "TASK_STATE_COMPLETED",
  "TASK_STATE_FAILED",
  "TASK_STATE_CANCELED",
  "TASK_STATE_INPUT_REQUIRED",
  "TASK_STATE_REJECTED",
  "TASK_STATE_AUTH_REQUIRED",
}

/** It has exactly one of its first four fields. */
model Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  metadata?: Json;
  filename?: string;
  mediaType?: string;
}

model Message {
  @minLength(1) messageId: string;
  contextId?: string;
  taskId?: string;
  role: Role;
  @minItems(1) parts: Part[];
  metadata?: Json;
  extensions?: string[];
  referenceTaskIds?: string[];
}

model Artifact {
  artifactId: string;
  name?: string;
  @minItems(1) parts: Part[];
}

model TaskStatus {
  state: TaskState;
  message?: Message;
  timestamp: string;
}

model Task {
  id: string;
  contextId: string;
  status: TaskStatus;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: Json;
}

model TaskStatusUpdateEvent {
  taskId: string;
  contextId: string;
  status: TaskStatus;
}

model TaskArtifactUpdateEvent {
  taskId: string;
  contextId: string;
  artifact: Artifact;
  append: boolean;
  lastChunk: boolean;
}

model SendMessageResponse {
  task: Task;
}

/** It has exactly one field. */
model StreamResponse {
  task?: Task;
  statusUpdate?: TaskStatusUpdateEvent;
  artifactUpdate?: TaskArtifactUpdateEvent;
}

model ListTasksResponse {
  tasks: Task[];
  nextPageToken: string;
  pageSize: integer;
  totalSize: integer;
}

// The card

model AgentCard {
  name: string;
  description: string;
  supportedInterfaces: AgentInterface[];
  version: string;
  capabilities: AgentCapabilities;
  securitySchemes?: Record<SecurityScheme>;
  securityRequirements?: SecurityRequirement[];
  defaultInputModes: string[];
  defaultOutputModes: string[];
  skills: AgentSkill[];
}

model AgentInterface {
  url: string;
  protocolBinding: string;
  protocolVersion: string;
}

model AgentCapabilities {
  streaming: boolean;
  pushNotifications: boolean;
  extendedAgentCard: boolean;
}

model AgentSkill {
  id: string;
  name: string;
  description: string;
  tags: string[];
}

model SecurityScheme {
  httpAuthSecurityScheme: HttpAuthSecurityScheme;
}

model HttpAuthSecurityScheme {
  scheme: string;
}

model SecurityRequirement {
  schemes: Record<Json>;
}

// The two bindings

model RpcRequest {
  jsonrpc: "2.0";
  id: string | integer | float64;
  method: string;
  params?: unknown;
}

model RpcResponse {
  jsonrpc: "2.0";
  id: string | integer | float64 | null;
  result?: unknown;
  error?: {
    code: integer;
    message: string;
    data: Json[];
  };
}

@error
model RestError {
  error: {
    code: integer;
    status: string;
    message: string;
    details: Json[];
  };
}
