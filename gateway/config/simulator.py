"""The simulator's settings. Those that AIPerf's mock server has keep its names and defaults."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

GPUName = Literal["rtx6000", "a100", "h100", "h100-sxm", "h200", "b200", "gb200"]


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
    tokenizer_revision: Annotated[
        str, Meta(description="a Hugging Face tokenizer's branch, tag or commit", min_length=1)
    ] = "main"
    no_tokenizer: Annotated[bool, Meta(description="load no tokenizer: count with the built-in one")] = False
    default_model: Annotated[str, Meta(description="the name that /models lists for the simulator")] = (
        "mock-model"
    )
    tool_rounds: Annotated[int, Meta(description="tool calls before the simulator answers in text", ge=0)] = 1
    disable_models_endpoint: Annotated[bool, Meta(description="answer /models with 404")] = False
    models_ready_delay_seconds: Annotated[
        float, Meta(description="seconds after the start in which /models is empty", ge=0)
    ] = 0.0
    inference_ready_delay_seconds: Annotated[
        float, Meta(description="seconds after the start in which the simulator answers 503", ge=0)
    ] = 0.0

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
    ranking_base_latency: Annotated[float, Meta(description="milliseconds for a ranking request", ge=0)] = (
        10.0
    )
    ranking_per_passage_latency: Annotated[
        float, Meta(description="milliseconds added for each passage to rank", ge=0)
    ] = 1.0
    image_retrieval_base_latency: Annotated[
        float, Meta(description="milliseconds for an image retrieval request", ge=0)
    ] = 10.0
    image_retrieval_per_image_latency: Annotated[
        float, Meta(description="milliseconds added for each image to search", ge=0)
    ] = 5.0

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

    dcgm_gpu_name: Annotated[GPUName, Meta(description="the simulated GPU")] = "h200"
    dcgm_num_gpus: Annotated[int, Meta(description="GPUs on each DCGM route", ge=1, le=8)] = 2
    dcgm_hostname: Annotated[str, Meta(description="the host that GPU metrics name")] = "localhost"
    dcgm_seed: Annotated[int, Meta(description="seed for the noise in GPU metrics")] | None = None
    dcgm_auto_load: Annotated[bool, Meta(description="the GPUs' load follows the throughput")] = True
    dcgm_initial_load: Annotated[
        float, Meta(description="the GPUs' load if it does not follow the throughput", ge=0, le=1)
    ] = 0.7
    dcgm_min_throughput: Annotated[
        int, Meta(description="the least tokens a second that count as full load", ge=1)
    ] = 100
    dcgm_window_sec: Annotated[
        float, Meta(description="seconds over which the throughput is measured", ge=0.1, le=60)
    ] = 1.0

    @property
    def tokenizer_name(self) -> str:
        return "builtin" if self.no_tokenizer else self.tokenizer
