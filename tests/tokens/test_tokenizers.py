import subprocess
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, Truncation, decoders, models, normalizers, pre_tokenizers

from gateway.tokens import BUILTIN, load_tokenizer

quick = settings(max_examples=200, derandomize=True, deadline=None)
texts = st.text() | st.text(' aAbZ09.{"\n\té😀')


@quick
@given(texts)
def test_builtin_is_lossless_and_its_methods_agree(text):
    ids = BUILTIN.encode(text)
    assert BUILTIN.decode(ids) == text
    assert [BUILTIN.decode([id]) for id in ids] == BUILTIN.split(text)
    assert BUILTIN.count(text) == len(ids)


@quick
@given(st.integers(0, BUILTIN.vocab_size - 1))
def test_every_builtin_id_decodes_to_valid_text(id):
    assert BUILTIN.decode([id]).encode()


def test_a_long_text_has_the_same_builtin_tokens():
    text = "".join(Random(1).choices(["ab", "A", " ", "  ", "7", ".", "é"], k=80_000)) + "x" * 20_000
    assert [BUILTIN.decode([id]) for id in BUILTIN.encode(text)] == BUILTIN.split(text)
    assert BUILTIN.count(text) == len(BUILTIN.split(text))


def test_builtin_leaves_out_unknown_ids():
    assert BUILTIN.decode([-1, *BUILTIN.encode("hi"), BUILTIN.vocab_size, 2**70]) == "hi"


def test_builtin_ids_decode_in_another_process_that_has_no_tokenizers_library():
    code = f"""
import sys
sys.modules["tokenizers"] = None
from gateway.tokens import load_tokenizer
print(load_tokenizer("builtin").decode({BUILTIN.encode("Rarely seen words, 42")}))
try:
    load_tokenizer("some/model")
except ValueError as error:
    print(error)
"""
    decoded, error = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert decoded == "Rarely seen words, 42"
    assert "needs the 'tokenizers' extra" in error


def test_builtin_takes_about_four_characters_a_token_in_english():
    text = (
        "When the train came to a stop, she took her bag from the rack and stepped out into the cold morning."
    )
    assert 3.3 < len(text) / BUILTIN.count(text) < 4.7


@pytest.fixture
def folder(tmp_path):
    vocab = {token: id for id, token in enumerate(["[UNK]", "hello", "wor", "##ld", ","])}
    tokenizer = Tokenizer(models.WordPiece(vocab))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.truncation = Truncation(max_length=2)
    (tmp_path / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize("name", ["", "tokenizer.json"])
def test_a_saved_tokenizer_counts_past_its_window_and_cuts_the_original_text(folder, name):
    tokenizer = load_tokenizer(str(folder / name))
    assert tokenizer is load_tokenizer(str(folder / name))
    assert tokenizer.vocab_size == 5
    assert tokenizer.encode("Hello,  World") == [1, 4, 2, 3]
    assert tokenizer.count("hello " * 100) == 100
    assert tokenizer.split("Hello,  World\n") == ["Hello", ",", "  Wor", "ld\n"]
    assert tokenizer.decode([1, 99, -1, 2, 3]) == "hello world"
    assert tokenizer.split("") == []


@pytest.mark.parametrize("content", [None, "not json", "{}"])
def test_a_bad_file_is_one_line_that_names_it(tmp_path, content):
    file = tmp_path / "t.json"
    if content:
        file.write_text(content)
    with pytest.raises(ValueError, match=r"\ACannot load the tokenizer '.*t\.json'.*its folder\.\Z"):
        load_tokenizer(str(file))
