"""The recorder as an observer: what reaches the disk, and when."""

import asyncio
import fcntl
import json
import stat
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest
import tokenizers

from gateway.core.items import user_message
from gateway.core.observer import RequestInfo
from gateway.core.turn import EmbeddingTask, ImageTask, Turn
from gateway.observe.recorder import recorder as module
from gateway.observe.recorder.command import summarise
from gateway.observe.recorder.recorder import Recorder
from gateway.observe.recorder.summary import summary_of
from gateway.tokens import BUILTIN

CHAT = "/v1/chat/completions"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "requests.jsonl"


@asynccontextmanager
async def recording(path, tokenizer="builtin"):
    recorder = Recorder(str(path), tokenizer)
    await recorder.start()
    yield recorder
    await recorder.close()


def chat(text="one two", **fields):
    return Turn(protocol="chat", model="m", input=[user_message(text)], **fields)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def vocab(path, endpoint=CHAT):
    return summary_of(str(path)).per_endpoint[endpoint].vocab_distribution


async def ask_and_flush(recorder, id, *work):
    recorder.request_started(RequestInfo("POST", "/chat/completions", {}, 0))
    await recorder.asked(id, work)
    await recorder.flush()


async def test_a_row_has_the_thirteen_columns_and_is_there_when_the_answer_ends(path):
    turn = chat(
        stream=True,
        reasoning_effort="low",
        spelled={"max_tokens": 9, "max_completion_tokens": 7},
        extra={"min_tokens": 3, "ignore_eos": True},
    )
    async with recording(path) as recorder:
        await ask_and_flush(recorder, "chatcmpl-1", turn)
        (row,) = rows(path)
    assert list(row.items()) == [
        ("ts", pytest.approx(time.time(), abs=60)),
        ("request_id", "chatcmpl-1"),
        ("endpoint", CHAT),
        ("model", "m"),
        ("isl", 2),
        ("requested_osl", 7),
        ("max_tokens", 9),
        ("max_completion_tokens", 7),
        ("min_tokens", 3),
        ("ignore_eos", True),
        ("reasoning_effort", "low"),
        ("stream", True),
        ("tokenization_mode", "tokenizer_call"),
    ]


async def test_embeddings_and_images_leave_the_columns_that_they_lack_null(path):
    async with recording(path) as recorder:
        await recorder.asked("emb-1", [EmbeddingTask(protocol="embeddings", inputs=["a b", "c"])])
        await recorder.asked("img-1", [ImageTask(protocol="images", prompt="a cat")])
    assert [(r["endpoint"], r["isl"], r["stream"], r["ignore_eos"]) for r in rows(path)] == [
        ("/v1/embeddings", 3, None, None),
        ("/v1/images/generations", 2, False, None),
    ]


@pytest.mark.parametrize("value", ["5", 1.5, True, [1], {"a": 1}, None, -(10**400), 10**400])
async def test_any_value_in_an_extra_field_leaves_a_row_that_reports(path, value):
    async with recording(path) as recorder:
        extra = dict.fromkeys(["min_tokens", "ignore_eos", "reasoning_effort"], value)
        await recorder.asked("a", [chat(extra=extra)])
    summary = summary_of(str(path))
    assert (summary.total_requests, summary.notes) == (1, [])


async def test_what_is_written_does_not_depend_on_the_order_of_tokens_or_on_who_sent_them(tmp_path):
    written = []
    for i, prompts in enumerate(
        [[" swordfish opens", " the vault door"], [" the opens door", " vault swordfish"]]
    ):
        path = tmp_path / f"{i}.jsonl"
        for prompt in prompts:
            async with recording(path) as recorder:
                await recorder.asked("a", [chat(prompt)])
        written.append((tmp_path / f"{i}.jsonl.tokens.json").read_bytes())
        summarise(str(path))
    assert written[0] == written[1]
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("0.jsonl.*")}
    assert modes == {"0.jsonl.tokens.json": 0o600, "0.jsonl.summary.json": 0o600}
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_later_change_to_the_turn_is_not_recorded(path):
    turn = chat()
    async with recording(path) as recorder:
        await recorder.asked("a", [turn])
        turn.instructions = "added by the run"
    assert rows(path)[0]["isl"] == 2


async def test_a_file_that_was_cut_off_is_appended_to_on_a_new_line(path):
    async with recording(path) as recorder:
        await recorder.asked("a", [chat()])
    path.write_bytes(path.read_bytes() + b'{"ts":17')
    async with recording(path) as recorder:
        await recorder.asked("b", [chat()])
    summary = summary_of(str(path))
    assert summary.total_requests == 2
    assert summary.notes == ["Line 2 is cut off in mid-row and was left out."]
    assert vocab(path).total_tokens == 4


@pytest.mark.parametrize("clear", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
async def test_a_file_cleared_under_a_running_server_starts_afresh(path, clear):
    async with recording(path) as recorder:
        await recorder.asked("saved", [chat("old")])
    async with recording(path) as recorder:
        await ask_and_flush(recorder, "unsaved", chat("old"))
        clear(path)
        await recorder.asked("new", [chat("new")])
    assert [row["request_id"] for row in rows(path)] == ["new"]
    assert [token.text for token in vocab(path).top_tokens] == ["new"]


async def test_recorders_that_share_a_file_add_up(path, monkeypatch):
    monkeypatch.setattr(module, "SAVE_SECONDS", 0.001)
    monkeypatch.setattr(module, "SAVE_SHARE", 1)

    async def worker(name):
        async with recording(path) as recorder:
            for i in range(100):
                await ask_and_flush(recorder, f"{name}{i}", chat(f"{name} {i}"))

    await asyncio.gather(*map(worker, "abc"))
    assert len({row["request_id"] for row in rows(path)}) == 300
    sent = Counter(id for name in "abc" for i in range(100) for id in BUILTIN.encode(f"{name} {i}"))
    assert vocab(path).frequencies == sent


async def test_counts_are_saved_while_the_server_idles(path, monkeypatch):
    monkeypatch.setattr(module, "SAVE_SECONDS", 0.01)
    async with recording(path) as recorder, asyncio.timeout(10):
        await ask_and_flush(recorder, "a", chat())
        while not vocab(path):
            await asyncio.sleep(0.01)
        assert vocab(path).total_tokens == 2


async def test_a_stalled_file_holds_requests_back_but_not_the_loop(path, caplog):
    async with recording(path) as recorder:
        with path.open() as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            asks = [asyncio.create_task(recorder.asked(str(i), [chat()])) for i in range(module.BACKLOG + 9)]
            await asyncio.sleep(0.05)
            assert sum(ask.done() for ask in asks) == module.BACKLOG
            asks.pop().cancel()
    assert len(rows(path)) == module.BACKLOG + 8
    assert f"{module.BACKLOG + 8} has no row" in caplog.text


async def test_rows_that_cannot_be_written_go_to_the_log_and_recording_goes_on(path, caplog):
    async with recording(path) as recorder:
        path.unlink()
        path.mkdir()
        await ask_and_flush(recorder, "chatcmpl-lost", chat())
        path.rmdir()
        await recorder.asked("kept", [chat()])
    assert '"request_id":"chatcmpl-lost"' in caplog.text
    assert [row["request_id"] for row in rows(path)] == ["kept"]
    assert vocab(path).total_tokens == 2


def test_a_loop_that_ends_without_close_loses_nothing(path):
    async def serve():
        recorder = Recorder(str(path), "builtin")
        await recorder.start()
        for i in range(20):
            await asyncio.sleep(0)
            await recorder.asked(str(i), [chat()])

    asyncio.run(serve())
    assert len(rows(path)) == 20
    assert vocab(path).total_tokens == 40
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("recorder")]


@pytest.fixture
def word_tokenizer(tmp_path):
    """It knows two words and has no token for an unknown one, so it fails on those."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"one": 0, "two": 1}, unk_token="absent"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return str(tmp_path / "tokenizer.json")


async def test_a_prompt_that_cannot_be_tokenized_still_has_a_row(path, word_tokenizer, caplog):
    async with recording(path, word_tokenizer) as recorder:
        await recorder.asked("a", [chat("one two two")])
        await recorder.asked("b", [chat("three")])
    assert [row["isl"] for row in rows(path)] == [3, None]
    assert "Could not tokenize b" in caplog.text
    assert summary_of(str(path)).notes == [f"{CHAT}: 1 of the rows have no ISL."]
    assert [(token.text, token.count) for token in vocab(path).top_tokens] == [("two", 2), ("one", 1)]


async def test_ids_outside_the_vocabulary(path, word_tokenizer):
    async with recording(path, word_tokenizer) as recorder:
        await recorder.asked("a", [Turn(protocol="completions", prompt=[1, 99, -1, 2**70])])
    found = vocab(path, "/v1/completions")
    assert (found.vocab_size, found.vocab_size_source) == (100, "observed")
    assert [token.text for token in found.top_tokens] == ["two", "<id=99>"]
    assert "of 2 tokens, but the rows have 4" in summary_of(str(path)).notes[0]


async def test_start_names_what_is_unusable(path, tmp_path, word_tokenizer):
    async with recording(path) as recorder:
        await recorder.asked("a", [chat()])
    for file, tokenizer, cause in [
        (path, word_tokenizer, "was recorded with the tokenizer 'builtin'"),
        (path, str(tmp_path / "absent.json"), "Cannot load the tokenizer"),
        (tmp_path, "builtin", "not a regular file"),
        (tmp_path / "absent" / "requests.jsonl", "builtin", "No such file or directory"),
    ]:
        with pytest.raises((OSError, ValueError), match=cause):
            await Recorder(str(file), tokenizer).start()
