import "./common.tsp";

using Http;
using OpenAPI;

@service(#{ title: "Chat Completions" })
namespace chat;

@post
@route("/chat/completions")
op create(@body body: CreateChatCompletion): ChatCompletion | Stream<ChatCompletionChunk> | ErrorResponse;

// Requests

model CreateChatCompletion {
  `model`?: string;
  @minItems(1) messages: Message[];
  ...ModelSettings;
  ...ChoiceSettings;
  @minValue(1) max_tokens?: integer;
  @minValue(1) max_completion_tokens?: integer;
  logprobs?: boolean;
  tools?: Tool[];
  tool_choice?: ToolChoice;
  parallel_tool_calls?: boolean;
  functions?: Function[];
  function_call?: "none" | "auto" | Named;
  response_format?: Format;
  reasoning_effort?: string;
  verbosity?: Verbosity;
  modalities?: string[];
  audio?: Json;
  prediction?: Json;
  web_search_options?: Json;
}

union Message {
  SystemMessage, DeveloperMessage, UserMessage, AssistantMessage, ToolMessage, FunctionMessage,
}

alias MessageOf<Role, Part> = {
  role: Role;
  content: string | Part[];
  name?: string;
};

/** Model servers disagree on the name. */
alias Thought = {
  reasoning_content?: string;
  reasoning?: string;
};

model SystemMessage { ...MessageOf<"system", TextPart> }
model DeveloperMessage { ...MessageOf<"developer", TextPart> }
model UserMessage { ...MessageOf<"user", Part> }
model ToolMessage { ...MessageOf<"tool", Part>; tool_call_id: string }
model FunctionMessage { role: "function"; content: string | null; name: string }

@extension("x-echoed", #["annotations", "parsed"])
model AssistantMessage {
  role: "assistant";
  content: string | (TextPart | RefusalPart)[] | null;
  name?: string;
  refusal?: string;
  tool_calls?: ToolCall[];
  function_call?: FunctionCall;
  audio?: Json;
  ...Thought;
}

union Part {
  TextPart, ImagePart, AudioPart, FilePart,
}

model TextPart { type: "text"; text: string; ...CacheBreakpoint }
model ImagePart { type: "image_url"; image_url: ImageUrl; ...CacheBreakpoint }
model AudioPart { type: "input_audio"; input_audio: InputAudio; ...CacheBreakpoint }
model FilePart { type: "file"; file: InputFile; ...CacheBreakpoint }
model RefusalPart { type: "refusal"; refusal: string }

model ImageUrl { url: string; detail?: "auto" | "low" | "high" | "original" }
model InputAudio { data: string; format: string }
model InputFile { file_id?: string; file_data?: string; filename?: string }

union ToolCall {
  FunctionToolCall, CustomToolCall,
}

@extension("x-echoed", #["index"])
model FunctionToolCall { type?: "function"; id: string; function: FunctionCall }

@extension("x-echoed", #["index"])
model CustomToolCall { type: "custom"; id: string; custom: CustomCall }

@extension("x-echoed", #["parsed_arguments"])
model FunctionCall { name: string; arguments: string }

model CustomCall { name: string; input: string }

union Tool {
  FunctionTool, CustomTool,
}

model FunctionTool { type: "function"; function: Function }
model CustomTool { type: "custom"; custom: Custom }
model Function { name: string; description?: string; parameters?: Json; strict?: boolean }
model Custom { name: string; description?: string; format?: TextFormat | GrammarFormat }
model GrammarFormat { type: "grammar"; grammar: Grammar }
model Grammar { syntax: "lark" | "regex"; definition: string }

union ToolChoice {
  "none", "auto", "required", FunctionChoice, CustomChoice, AllowedToolsChoice,
}

model FunctionChoice { type: "function"; function: Named }
model CustomChoice { type: "custom"; custom: Named }
model AllowedToolsChoice { type: "allowed_tools"; allowed_tools: AllowedTools }
model AllowedTools { mode: "auto" | "required"; tools: Json[] }
model Named { name: string }

union Format {
  TextFormat, JsonObjectFormat, JsonSchemaFormat,
}

model JsonSchemaFormat { type: "json_schema"; json_schema: JsonSchema }
model JsonSchema { name: string; description?: string; schema?: Json; strict?: boolean }

// Answers

alias Answer<Object, Choice> = {
  object: Object;
  ...ChoiceAnswer;
  choices: Choice[];
  usage?: Usage;
  service_tier?: string;
  moderation?: Json;
};

model ChatCompletion { ...Answer<"chat.completion", Choice>; metadata?: Record<string> }
model ChatCompletionChunk { ...Answer<"chat.completion.chunk", ChunkChoice>; obfuscation?: string }
model Usage { ...ChoiceUsage }

model Choice {
  index: integer = 0;
  message: ResponseMessage;
  finish_reason: string | null;
  logprobs: Logprobs | null;
}

model ResponseMessage {
  role: "assistant";
  content: string | null;
  refusal: string | null;
  tool_calls?: ToolCall[];
  function_call?: FunctionCall;
  annotations?: Annotation[];
  audio?: Json;
  ...Thought;
}

model Annotation { type: "url_citation"; url_citation: UrlCitation }
model UrlCitation { url: string; title: string; start_index: integer; end_index: integer }
model Logprobs { content: Logprob[] | null; refusal: Logprob[] | null }

model ChunkChoice {
  index: integer = 0;
  delta: Delta;
  finish_reason: string | null;
  logprobs?: Logprobs;
}

model Delta {
  role?: string;
  content?: string;
  refusal?: string;
  tool_calls?: ToolCallDelta[];
  function_call?: FunctionCallDelta;
  annotations?: Annotation[];
  ...Thought;
}

model ToolCallDelta {
  index: integer = 0;
  id?: string;
  type?: string;
  function?: FunctionCallDelta;
  custom?: CustomCallDelta;
}

model FunctionCallDelta { name?: string; arguments?: string }
model CustomCallDelta { name?: string; input?: string }
