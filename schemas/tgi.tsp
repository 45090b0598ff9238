import "./common.tsp";

using Http;

@service(#{ title: "Text Generation Inference" })
namespace tgi;

@post
@route("/generate")
op generate(@body body: Generate): Generation | Stream<StreamEvent> | Failure;

@post
@route("/generate_stream")
op generateStream(@body body: Generate): Stream<StreamEvent> | Failure;

model Generate {
  /** TGI serves one model, and has no such field. */
  `model`?: string;

  inputs: string;
  parameters?: Parameters;
  stream?: boolean;
}

model Parameters {
  @minValue(1) max_new_tokens?: integer;
  stop?: StopSequences;
  do_sample?: boolean;
  @minValue(0) temperature?: float64;
  @minValue(0) @maxValue(1) top_p?: float64;
  @minValue(1) top_k?: integer;
  @minValue(0) @maxValue(1) typical_p?: float64;
  @minValue(0) seed?: integer;
  @minValue(-2) @maxValue(2) frequency_penalty?: float64;
  @minValue(0) repetition_penalty?: float64;
  return_full_text?: boolean;
  details?: boolean;
  decoder_input_details?: boolean;
  @minValue(0) @maxValue(20) top_n_tokens?: integer;
  @minValue(1) best_of?: integer;
  @minValue(1) truncate?: integer;
  watermark?: boolean;
  grammar?: Json;
  adapter_id?: string;
}

model Generation {
  generated_text: string;
  details?: Details;
}

model Details {
  finish_reason: FinishReason;
  generated_tokens: integer;
  seed: integer | null;
  prefill: Token[];
  tokens: Token[];
  top_tokens?: Token[][];
}

alias FinishReason = "length" | "eos_token" | "stop_sequence";

model Token {
  id: integer = 0;
  text: string;
  logprob: float64 | null;
  special: boolean = false;
}

/** Only the last has `generated_text` and `details`. */
model StreamEvent {
  index: integer;
  token: Token;
  top_tokens?: Token[];
  generated_text: string | null;
  details: StreamDetails | null;
}

model StreamDetails {
  finish_reason: FinishReason;
  generated_tokens: integer;
  input_length: integer;
  seed: integer | null;
}

@error
model Failure {
  error: string;
  error_type: string;
}
