"""The simulator's settings. Those that AIPerf's mock server has keep its names and defaults."""

from typing import Annotated

from msgspec import Meta, Struct


class SimulatorOptions(Struct, kw_only=True, frozen=True):
    ttft: Annotated[float, Meta(description="milliseconds to the first token", ge=0)] = 20.0
    itl: Annotated[float, Meta(description="milliseconds between tokens", ge=0)] = 5.0
    fast: Annotated[bool, Meta(description="answer with no simulated latency")] = False
    error_rate: Annotated[float, Meta(description="percent of requests that fail with 500", ge=0, le=100)] = (
        0.0
    )
    random_seed: Annotated[int, Meta(description="seed for injected errors and jitter")] | None = None
    tokenizer: Annotated[
        str, Meta(description="builtin, a Hugging Face name, or a tokenizer.json or its folder", min_length=1)
    ] = "builtin"
    no_tokenizer: Annotated[bool, Meta(description="load no tokenizer: count with the built-in one")] = False
    default_model: Annotated[str, Meta(description="the name that /models lists for the simulator")] = (
        "mock-model"
    )
    tool_rounds: Annotated[int, Meta(description="tool calls before the simulator answers in text", ge=0)] = 1

    ttft_jitter_cv: Annotated[float, Meta(description="standard deviation of TTFT over its mean", ge=0)] = 0.0
    itl_jitter_cv: Annotated[float, Meta(description="standard deviation of ITL over its mean", ge=0)] = 0.0
    ttft_per_isl_token_ms: Annotated[float, Meta(description="added to TTFT for each input token", ge=0)] = (
        0.0
    )
    ttft_concurrency_quad_ms: Annotated[
        float, Meta(description="added to TTFT, times the square of the requests in flight", ge=0)
    ] = 0.0
    itl_per_osl_token_ms: Annotated[float, Meta(description="added to ITL for each output token", ge=0)] = 0.0
    itl_concurrency_lin_ms: Annotated[
        float, Meta(description="added to ITL for each request in flight", ge=0)
    ] = 0.0

    embedding_base_latency: Annotated[
        float, Meta(description="milliseconds for an embeddings request", ge=0)
    ] = 10.0
    embedding_per_input_latency: Annotated[
        float, Meta(description="milliseconds added for each input to embed", ge=0)
    ] = 2.0

    scheduler_enabled: Annotated[
        bool, Meta(description="take latency from a batching scheduler instead of TTFT and ITL")
    ] = False
    scheduler_step_ms: Annotated[float, Meta(description="milliseconds of one scheduler step", gt=0)] = 5.0
    scheduler_max_batch_size: Annotated[
        int, Meta(description="requests that get a token in a step", ge=1)
    ] = 256
    scheduler_max_prefill_chunks_per_step: Annotated[
        int, Meta(description="prompt chunks that are read in a step", ge=1)
    ] = 8
    scheduler_prefill_chunk_tokens: Annotated[int, Meta(description="tokens in a prompt chunk", ge=1)] = 512
    scheduler_goodput_collapse_enabled: Annotated[
        bool, Meta(description="shrink the batch under overload")
    ] = False
    scheduler_goodput_collapse_threshold: Annotated[
        float, Meta(description="decoding requests over batch size at which the batch starts to shrink", ge=0)
    ] = 1.5
    scheduler_goodput_collapse_slope: Annotated[
        float, Meta(description="share of the batch lost for each unit of overload past the threshold", ge=0)
    ] = 0.5
    scheduler_goodput_collapse_floor: Annotated[
        float, Meta(description="share of the batch that always remains", ge=0, le=1)
    ] = 0.3
