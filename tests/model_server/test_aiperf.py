"""The real `aiperf` profiles the simulator, with its server metrics and GPU telemetry on.

It must be on the PATH, from an environment of its own. The video case also needs `ffmpeg`.
"""

import json
import shutil
import subprocess

import pytest

from gateway.backends.simulator.words import WORDS
from gateway.tokens import load_tokenizer
from tests.isolation import isolated

pytestmark = [pytest.mark.skipif(not shutil.which("aiperf"), reason="needs aiperf"), pytest.mark.timeout(300)]

REQUESTS, OSL = 8, 16
COUNTED = "--tokenizer ./tokenizer"
TEXT = f"{COUNTED} --isl 60 --isl-stddev 12"
CAPPED = f"{TEXT} --osl {OSL} --extra-inputs ignore_eos:true"
IMAGE = "--image-width-mean 32 --image-height-mean 32"
PASSAGES = f"{COUNTED} --rankings-passages-mean 3 --rankings-passages-stddev 2"

# Every endpoint type but `raw` and `template`, whose requests the user writes.
CASES = {
    "chat": f"chat --streaming {CAPPED}",
    "chat_with_video": f"chat {CAPPED} --video-width 32 --video-height 32 --video-duration 1 --video-fps 2",
    "completions": f"completions --streaming {CAPPED}",
    "responses": f"responses --streaming {CAPPED}",
    "messages": f"messages --streaming {CAPPED}",
    "generate": f"huggingface_generate {CAPPED}",
    "generate_stream": f"huggingface_generate --streaming {CAPPED}",
    "embeddings": f"embeddings {TEXT}",
    "nim_embeddings": f"nim_embeddings {TEXT}",
    "chat_embeddings": f"chat_embeddings {TEXT}",
    "nim_rankings": f"nim_rankings {PASSAGES}",
    "cohere_rankings": f"cohere_rankings {PASSAGES}",
    "hf_tei_rankings": f"hf_tei_rankings {PASSAGES}",
    "image_generation": f"image_generation {TEXT}",
    "image_edit": f"image_edit {TEXT} {IMAGE}",
    "image_retrieval": f"image_retrieval {IMAGE}",
    "audio_transcription": "audio_transcription --audio-length-mean 1",
    "video_generation": f"video_generation {TEXT} --download-video-content",
    "solido_rag": f"solido_rag {TEXT}",
}
PROMPT_FIELDS = {"messages", "content", "text", "prompt", "input", "inputs", "query"}
PROMPT_FIELDS |= {"documents", "passages", "texts"}


def write_tokenizer(folder):
    """One that needs no download: a token for each of the simulator's words, and else for each byte."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    tokens = [*letters, *WORDS, *(f"Ġ{word}" for word in WORDS), "<end>"]
    vocab = {token: id for id, token in enumerate(tokens)}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "ignore_merges": True}
    whole = {
        "version": "1.0",
        "added_tokens": [],
        "model": model,
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
    }
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return load_tokenizer(str(folder))


def texts_in(value):
    if isinstance(value, dict):
        if value.get("type") == "video_url":
            return ["\n<video>"]
        return texts_in([member for name, member in value.items() if name in PROMPT_FIELDS])
    return [value] if isinstance(value, str) else [text for each in value for text in texts_in(each)]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@isolated()
@pytest.mark.parametrize("case", CASES)
def test_a_profile_has_no_error_and_agrees_with_the_recorder(case, spawn, tmp_path):
    if case == "chat_with_video" and not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    tokenizer, out = write_tokenizer(tmp_path / "tokenizer"), tmp_path / "out"
    server = spawn("--store", "memory", *COUNTED.split(), "--record-requests", "rows.jsonl", "-t", 30)
    url = server.url
    flags = f"""--url {url} --model fake --endpoint-type {CASES[case]} --request-count {REQUESTS}
        --num-dataset-entries {REQUESTS} --concurrency 2 --random-seed 1 --workers-max 1 --record-processors 1
        --ui none --artifact-dir out --server-metrics {url}/vllm/metrics {url}/sglang/metrics
        --gpu-telemetry {url}/dcgm1/metrics {url}/dcgm2/metrics"""
    subprocess.run(["aiperf", "profile", *flags.split()], cwd=tmp_path, check=True)
    assert server.terminate() == 0

    result = json.loads((out / "profile_export_aiperf.json").read_text())
    assert (result["error_summary"], result["request_count"]["avg"]) == ([], REQUESTS)
    hosts = result["telemetry_data"]["endpoints"].values()
    assert [gpu["gpu_name"] for host in hosts for gpu in host["gpus"].values()] == ["NVIDIA H200"] * 4

    rows = lines(tmp_path / "rows.jsonl")
    sent = [each["payloads"][0] for each in json.loads((out / "inputs.json").read_text())["data"]]
    lengths = sorted(row["isl"] for row in rows)
    assert lengths == sorted(sum(map(tokenizer.count, texts_in(payload))) for payload in sent)
    if "--osl" in flags:
        measured = [
            each["metrics"]["output_sequence_length"]["value"] for each in lines(out / "profile_export.jsonl")
        ]
        assert [row["requested_osl"] for row in rows] == measured == [OSL] * REQUESTS

    scraped = json.loads((out / "server_metrics_export.json").read_text())["metrics"]
    for name, total in (("vllm:request_success", REQUESTS), ("sglang:prompt_tokens", sum(lengths))):
        assert scraped[name]["series"][0]["stats"]["total"] == total
