import "./common.tsp";

using Http;

@service(#{ title: "Images" })
namespace images;

@post
@route("/images/generations")
op generate(@body body: CreateImage): ImagesResponse | Stream<StreamEvent> | ErrorResponse;

model CreateImage {
  `model`?: string;
  prompt: string;
  @minValue(1) @maxValue(10) n?: integer;
  size?: string;
  quality?: "auto" | "low" | "medium" | "high" | "standard" | "hd";
  background?: "auto" | "opaque" | "transparent";
  style?: "natural" | "vivid";
  moderation?: "auto" | "low";
  response_format?: "url" | "b64_json";
  output_format?: "png" | "jpeg" | "webp";
  @minValue(0) @maxValue(100) output_compression?: integer;
  stream?: boolean;
  @minValue(0) @maxValue(3) partial_images?: integer;
  user?: string;
}

model ImagesResponse {
  created: integer;
  data: Image[];
  size?: string;
  quality?: string;
  background?: string;
  output_format?: string;
  usage?: Usage;
}

model Image {
  b64_json?: string;
  url?: string;
  revised_prompt?: string;
}

model Usage {
  input_tokens: integer;
  output_tokens: integer;
  total_tokens: integer;
  input_tokens_details: TokensDetails;
  output_tokens_details?: TokensDetails;
}

model TokensDetails {
  text_tokens: integer = 0;
  image_tokens: integer = 0;
}

union StreamEvent {
  PartialImage, ImageCompleted,
}

alias Event<Type> = {
  type: Type;
  b64_json: string;
  created_at: integer;
  size: string = "auto";
  quality: string = "auto";
  background: string = "auto";
  output_format: string = "png";
};

model PartialImage { ...Event<"image_generation.partial_image">; partial_image_index: integer }
model ImageCompleted { ...Event<"image_generation.completed">; usage: Usage }
