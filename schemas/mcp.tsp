import "./common.tsp";

using Http;
using OpenAPI;

@service(#{ title: "MCP" })
namespace mcp;

@post
@route("/mcp")
op send(@body body: ClientMessage):
  | Reply
  | Stream<Reply | ProgressNotification | ElicitRequest>
  | AcceptedResponse
  | Failure;

/** Goes on with a stream that broke, in the revisions before 2026-07-28. */
@get
@route("/mcp")
op resume(@header("Last-Event-ID") lastEventId: string):
  | Stream<Reply | ProgressNotification | ElicitRequest>
  | NoContentResponse
  | Failure;

alias RequestId = string | integer;

/** A JSON-RPC request or notification, or the answer to an `elicitation/create`. */
model ClientMessage {
  jsonrpc: "2.0";
  id?: RequestId;
  method?: string;
  params?: Json;
  result?: Json;
  error?: Json;
}

@extension("x-request", true)
model Params {
  _meta?: Json;
}

@extension("x-request", true)
model InitializeParams {
  ...Params;
  protocolVersion: string;
  capabilities: Json;
  clientInfo?: Json;
}

@extension("x-request", true)
model ListToolsParams {
  ...Params;
  cursor?: string;
}

@extension("x-request", true)
model CallToolParams {
  ...Params;
  name: string;
  arguments?: Json;
  inputResponses?: Record<ElicitResult>;
  requestState?: string;
}

@extension("x-request", true)
model CancelledParams {
  ...Params;
  requestId?: RequestId;
  reason?: string;
}

@extension("x-request", true)
model ElicitResult {
  ...Params;
  action: "accept" | "decline" | "cancel";
  content?: Json;
}

model Reply {
  jsonrpc: "2.0" = "2.0";
  id: RequestId;

  /** One of the models whose names end in `Result`, or an empty object for a `ping`. */
  result: unknown;
}

@error
model Failure {
  jsonrpc: "2.0";
  id?: RequestId;
  error: {
    code: integer;
    message: string;
    data?: Json;
  };
}

/** The revisions before 2026-07-28 have no `resultType`. */
alias ResultFields = {
  resultType?: string;
  _meta?: Json;
};

alias CacheHints = {
  ttlMs?: integer;
  cacheScope?: "private" | "public";
};

model InitializeResult {
  protocolVersion: string;
  capabilities: Json;
  serverInfo: Json;
}

model DiscoverResult {
  ...ResultFields;
  ...CacheHints;
  supportedVersions: string[];
  capabilities: Json;
}

model ListToolsResult {
  ...ResultFields;
  ...CacheHints;
  tools: Tool[];
}

model Tool {
  name: string;
  description: string;
  inputSchema: Json;
}

model CallToolResult {
  ...ResultFields;
  content: Content[];
  isError: boolean;
}

model InputRequiredResult {
  ...ResultFields;
  inputRequests: Record<InputRequest>;
  requestState: string;
}

union Content {
  TextContent,
  ImageContent,
  AudioContent,
  ResourceLink,
  EmbeddedResource,
}

model TextContent {
  type: "text";
  text: string;
}

model ImageContent {
  type: "image";
  data: string;
  mimeType: string;
}

model AudioContent {
  type: "audio";
  data: string;
  mimeType: string;
}

model ResourceLink {
  type: "resource_link";
  uri: string;
  name: string;
  mimeType?: string;
}

model EmbeddedResource {
  type: "resource";
  resource: ResourceContents;
}

model ResourceContents {
  uri: string;
  mimeType: string;
  text?: string;
  blob?: string;
}

model InputRequest {
  method: "elicitation/create" = "elicitation/create";
  params: ElicitParams;
}

model ElicitRequest {
  jsonrpc: "2.0" = "2.0";
  id: string;
  ...InputRequest;
}

model ElicitParams {
  message: string;
  requestedSchema: Json;
}

model ProgressNotification {
  jsonrpc: "2.0" = "2.0";
  method: "notifications/progress" = "notifications/progress";
  params: ProgressParams;
}

model ProgressParams {
  progressToken: RequestId;
  progress: integer;
  message: string;
}
