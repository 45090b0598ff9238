// A model server's rarer routes. Their answers are the backend's own, and pass through as they are.
// Servers differ in what they take, so a nested value is free-form here.
import "./common.tsp";
import "./tgi.tsp";

using Http;

@service(#{ title: "Model server" })
namespace model_server;

alias Answer = { @body body: unknown } | ErrorResponse;

model Form<Parts> {
  @header contentType: "multipart/form-data";
  @multipartBody body: Parts;
}

@post @route("/rerank") op rerank(@body body: Rerank): Answer;
@post @route("/v2/rerank") op rerankV2(@body body: Rerank): Answer;
@post @route("/ranking") op ranking(@body body: Ranking): Answer;
@post @route("/moderations") op moderate(@body body: Moderation): Answer;
@post @route("/audio/speech") op speak(@body body: Speech): Answer;
@post @route("/audio/transcriptions") op transcribe(...Form<Transcription>): Answer;
@post @route("/audio/translations") op translate(...Form<Transcription>): Answer;
@post @route("/images/edits") op editImage(...Form<ImageEdit>): Answer;
@post @route("/tokenize") op tokenize(@body body: Tokenize): Answer;
@post @route("/detokenize") op detokenize(@body body: Detokenize): Answer;
@post @route("/videos") op createVideo(...Form<CreateVideo>): Video | ErrorResponse;
@get @route("/videos/{id}") op getVideo(@path id: string): Video | ErrorResponse;
@get @route("/videos/{id}/content") op downloadVideo(@path id: string): Answer;
@post @route("/infer") op infer(@body body: ImageRetrieval): Answer;
@post @route("/rag/api/prompt") op rag(@body body: RagPrompt): Answer;

/** Cohere's and Jina's request has `documents`. That of Text Embeddings Inference has `texts`. */
model Rerank {
  `model`?: string;
  query: string | Json;
  documents?: string | Json | (string | Json)[];
  texts?: string[];
  @minValue(0) top_n?: integer;
  return_documents?: boolean;
  return_text?: boolean;
}

/** NVIDIA NIM's. */
model Ranking {
  `model`?: string;
  query: Json;
  passages: Json[];
  truncate?: string;
}

model Moderation {
  `model`?: string;
  input: string | (string | Json)[];
}

model Speech {
  `model`?: string;
  input: string;
  voice?: string | Json;
  instructions?: string;
  response_format?: string;
  speed?: float64;
  stream_format?: string;
  stream?: boolean;
}

model Transcription {
  `model`?: HttpPart<string>;
  file: HttpPart<unknown>;
  language?: HttpPart<string>;
  prompt?: HttpPart<string>;
  response_format?: HttpPart<string>;
  temperature?: HttpPart<float64>;
  stream?: HttpPart<boolean>;
  include?: HttpPart<unknown>;
  timestamp_granularities?: HttpPart<unknown>;
  chunking_strategy?: HttpPart<unknown>;
  known_speaker_names?: HttpPart<unknown>;
  known_speaker_references?: HttpPart<unknown>;
}

@minValue(1) @maxValue(10) scalar ImageCount extends integer;
@minValue(0) @maxValue(3) scalar PreviewCount extends integer;

/** The picture is a file in `image`, or an address in `url`. As JSON, the request has `images`. */
model ImageEdit {
  `model`?: HttpPart<string>;
  prompt: HttpPart<string>;
  image?: HttpPart<unknown>;
  images?: HttpPart<unknown>;
  url?: HttpPart<unknown>;
  mask?: HttpPart<unknown>;
  n?: HttpPart<ImageCount>;
  size?: HttpPart<string>;
  quality?: HttpPart<string>;
  background?: HttpPart<string>;
  input_fidelity?: HttpPart<string>;
  response_format?: HttpPart<string>;
  output_format?: HttpPart<string>;
  output_compression?: HttpPart<integer>;
  stream?: HttpPart<boolean>;
  partial_images?: HttpPart<PreviewCount>;
  user?: HttpPart<string>;
}

/** vLLM and SGLang read `prompt` or `messages`, llama.cpp `content`, and Hugging Face's servers `inputs`. */
model Tokenize {
  `model`?: string;
  prompt?: string | string[];
  messages?: Json[];
  tools?: Json[];
  content?: string | (string | integer)[];
  inputs?: string | string[];
}

model Detokenize {
  `model`?: string;
  tokens: integer[] | integer[][];
}

model CreateVideo {
  `model`?: HttpPart<string>;
  prompt: HttpPart<string>;
  seconds?: HttpPart<string | integer>;
  size?: HttpPart<string>;
  input_reference?: HttpPart<unknown>;
}

model Video {
  object: "video";
  id: string;
  `model`: string;
  status: "in_progress" | "completed";
  progress: integer;
  created_at: integer;
  completed_at: integer | null;
  expires_at: integer | null;
  seconds: string;
  size: string;
  prompt: string | null;
  remixed_from_video_id: string | null;
  error: Json | null;
}

/** NVIDIA NIM's. Each input has a `type` and a `url`. */
model ImageRetrieval {
  `model`?: string;
  @minItems(1) input: Json[];
}

/** Solido's. */
model RagPrompt {
  inference_model?: string;
  @minItems(1) query: string[];
  filters?: Json;
}
