import "./common.tsp";

using Http;

@service(#{ title: "Models" })
namespace listing;

/** Anthropic's list only. */
alias Page = {
  @query @minValue(1) @maxValue(1000) limit?: integer = 20;
  @query after_id?: string;
  @query before_id?: string;
};

/** Anthropic's shapes answer a request that has its version header, OpenAI's any other. */
@route("/models")
interface Models {
  @get list(@header("anthropic-version") version?: string, ...Page): ModelList | AnthropicModelList | ErrorResponse;
  @get get(@path model_id: string, @header("anthropic-version") version?: string): Model | AnthropicModel | ErrorResponse;
}

model ModelList {
  object: "list";
  data: Model[];
}

model Model {
  object: "model";
  id: string;
  created: integer = 0;
  owned_by: string = "";
  shutdown_date?: string;
}

model AnthropicModelList {
  data: AnthropicModel[];
  first_id: string | null;
  last_id: string | null;
  has_more: boolean = false;
}

model AnthropicModel {
  type: "model";
  id: string;
  display_name: string;

  /** RFC 3339. */
  created_at: string;

  max_input_tokens: integer | null;
  max_tokens: integer | null;
  capabilities: Json | null;
}
