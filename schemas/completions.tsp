import "./common.tsp";

using Http;

@service(#{ title: "Completions" })
namespace completions;

@post
@route("/completions")
op create(@body body: CreateCompletion): Completion | Stream<Completion> | ErrorResponse;

model CreateCompletion {
  `model`?: string;
  prompt: TextOrTokens;
  ...Sampling;
  ...ChoiceSettings;
  @minValue(0) max_tokens?: integer;
  @minValue(0) @maxValue(20) logprobs?: integer;
  @minValue(0) @maxValue(20) best_of?: integer;
  echo?: boolean;
  suffix?: string;
  user?: string;
}

/** A whole answer, or one chunk of a stream. */
model Completion {
  object: "text_completion";
  ...ChoiceAnswer;
  choices: Choice[];
  usage?: Usage;
}

model Choice {
  index: integer = 0;
  text: string;
  finish_reason: string | null;
  logprobs: Logprobs | null;
}

/** The first echoed token has no probability, hence the nulls. */
model Logprobs {
  tokens?: string[];
  token_logprobs?: (float64 | null)[];
  top_logprobs?: (Record<float64> | null)[];
  text_offset?: integer[];
}

model Usage { ...ChoiceUsage }
