import "./common.tsp";

using Http;

@service(#{ title: "Embeddings" })
namespace embeddings;

@post
@route("/embeddings")
op create(@body body: CreateEmbedding): EmbeddingList | ErrorResponse;

model CreateEmbedding {
  `model`?: string;
  input?: TextOrTokens;

  /** In place of `input`, one conversation in Chat's shape, as vLLM takes it. */
  messages?: Json[];

  encoding_format?: "float" | "base64";
  @minValue(1) dimensions?: integer;
  user?: string;
}

model EmbeddingList {
  object: "list";
  `model`: string;
  data: Embedding[];
  usage: Usage;
}

model Embedding {
  object: "embedding";
  index: integer;

  /** A string holds little-endian float32 values in base64. */
  embedding: float64[] | string;
}

model Usage {
  prompt_tokens: integer = 0;
  total_tokens: integer = 0;
}
