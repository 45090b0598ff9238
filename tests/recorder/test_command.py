"""`gateway report`: its three forms, and the files that it is given."""

import json
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from gateway.observe.recorder.command import main, summarise
from tests.isolation import isolated

CHAT = "/v1/chat/completions"
MARKUP = '"><script>document.title="run"</script><img src=x>'
CONTROLS = "\x1b[2J\x07\x9b\u202e\nfake"


def line(isl, **columns):
    return json.dumps({"ts": 1.5, "endpoint": CHAT, "isl": isl, **columns}, ensure_ascii=False) + "\n"


def write_counts(path, frequencies, texts, endpoint=CHAT):
    counts = {"frequencies": frequencies, "texts": texts}
    sidecar = {"tokenizer": "t", "vocab_size": 8000, "endpoints": {endpoint: counts}}
    path.with_suffix(".jsonl.tokens.json").write_text(json.dumps(sidecar))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "requests.jsonl"
    path.write_text(
        line(10, requested_osl=32, stream=True, min_tokens=4, ignore_eos=True, reasoning_effort="low")
        + line(10, requested_osl=32)
        + line(110, model="modèle")
    )
    write_counts(path, {0: 100, 250: 29, 7999: 1}, {0: " the", 250: "\n", 7999: "é"})
    return path


@pytest.fixture
def report(capsys):
    def run(*argv, status=0):
        assert main([str(arg) for arg in argv]) == status
        return capsys.readouterr()

    return run


def test_the_printed_report(path, report):
    printed = report(path).out
    assert printed.startswith("Request distribution (3 requests)\n")
    assert printed[printed.index(f"  {CHAT}") :].splitlines() == [
        f"  {CHAT}  n=3",
        "    ISL            mean    43.3   min    10   max   110   p50    10   p99   108",
        "    Requested OSL  mean    32.0   min    32   max    32   p50    32   p99    32",
        "                   2 of 3 requests set an output cap",
        "",
        "    ISL histogram (10 bins, n=3, 2 unique)",
        "       10-  20    2 ████████████████████",
        *(f"      {low:3}- {low + 10:3}    0 ░░░░░░░░░░░░░░░░░░░░" for low in range(20, 100, 10)),
        "      100- 110    1 ██████████░░░░░░░░░░",
        "",
        "    Requested OSL histogram (1 bins, n=2, 1 unique)",
        "      32- 32    2 ████████████████████",
        "",
        "    Vocab  used 3/8000 (0.0%)  top-10 cover 100%  entropy 0.8/13.0 bits",
        '      top decoded tokens: " the" 100, <id=250> 29, "é" 1',
        "",
        "    vocab shape  (80 buckets over id 0..7999, log-y)",
        "      bucket tokens mean     1.6   p50     0   p90     0   p95     0   p99    44",
        "    █ ▆" + " " * 76 + "▂",
        "    0                   2K                  4K                  6K                8K",
        "",
        "    min_tokens  mean     4.0   p50     4   n=1",
        "    ignore_eos=true: 1",
        "    reasoning_effort: low 1",
    ]


def test_shutdown_writes_and_prints_what_the_command_does(path, report, capsys):
    summarise(str(path))
    assert capsys.readouterr().out == report(path).out
    written = path.with_suffix(".jsonl.summary.json").read_text()
    assert written == report(path, "--json").out
    summary = json.loads(written)
    assert list(summary) == ["total_requests", "per_endpoint"]
    endpoint = summary["per_endpoint"][CHAT]
    assert (endpoint["count"], endpoint["streamed_count"], endpoint["ignore_eos_count"]) == (3, 1, 1)
    assert endpoint["vocab_distribution"]["frequencies"] == {"0": 100, "250": 29, "7999": 1}


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n \n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"32", b"32.0"),  # as pandas writes it back
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(path, report, saved):
    clean = report(path).out
    path.write_bytes(saved(path.read_bytes()))
    assert report(path).out == clean


def test_a_file_cut_off_at_any_byte_reports_and_says_so(path, report):
    whole = path.read_bytes()
    for end in range(whole.rindex(b"{") + 1, len(whole) - 1):
        path.write_bytes(whole[:end])
        summary = json.loads(report(path, "--json").out)
        assert summary["total_requests"] == 2
        assert summary["notes"][0] == "Line 3 is cut off in mid-row and was left out."
    assert "Line 3 is cut off" in report(path).out
    assert "Line 3 is cut off" in report(path, "--html").out


def test_lines_that_are_not_records_are_named(path, report):
    path.write_text(path.read_text() + line("many") + "junk\n" * 9)
    notes = json.loads(report(path, "--json").out)["notes"]
    assert "Line 4 is not a record" in notes[0] and "$.isl" in notes[0]
    assert notes[-1] == "In all, 10 lines were left out."


def test_an_empty_file_has_no_requests(path, report):
    path.write_text("")
    assert json.loads(report(path, "--json").out) == {"total_requests": 0, "per_endpoint": {}}


@pytest.mark.parametrize(
    "content", [b"ts,isl\n1,2\n", line(1).encode("utf-16"), b'{"a":' * 10**5 + b"}" * 10**5]
)
def test_another_kind_of_file_is_refused(path, report, content):
    path.write_bytes(content)
    assert "holds no request records" in report(path, status=1).err


def test_a_missing_file_is_named(tmp_path, report):
    assert "absent.jsonl" in report(tmp_path / "absent.jsonl", status=1).err


def test_the_page_never_replaces_the_records(path, report):
    before = path.read_bytes()
    assert "would overwrite" in report(path, "--html", path, status=1).err
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "counts", ["{", '{"tokenizer":"t","vocab_size":5,"endpoints":{"e":{"frequencies":{"1":0}}}}']
)
def test_damaged_counts_cost_only_the_vocabulary(path, report, counts):
    path.with_suffix(".jsonl.tokens.json").write_text(counts)
    printed = report(path).out
    assert "tokens.json is damaged" in printed and "ISL histogram" in printed


def test_without_counts_the_vocabulary_comes_from_a_summary_that_matches(path, report, capsys):
    """AIPerf's mock leaves only these two files."""
    summarise(str(path))
    printed = capsys.readouterr().out
    path.with_suffix(".jsonl.tokens.json").unlink()
    assert report(path).out == printed
    path.write_text(line(5))
    printed = report(path).out
    assert "No vocabulary figures" in printed and "Vocab  used" not in printed


@pytest.fixture
def unruly(path):
    words = MARKUP + CONTROLS
    path.write_text(line(3, endpoint=words, reasoning_effort=words))
    write_counts(path, {1: 2, 2: 1}, {1: MARKUP, 2: CONTROLS}, words)
    return path


def test_clients_words_stay_text_in_a_terminal(unruly, report):
    printed = report(unruly).out
    assert all(line.isprintable() and not line.startswith("fake") for line in printed.split("\n"))
    assert r"\u001b[2J\u0007\u009b\u202e\nfake" in printed
    assert "<id=2> 1" in printed


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_clients_words_stay_text_in_a_page_that_fetches_nothing(unruly, report):
    page = Page(report(unruly, "--html").out)
    assert not page.tags & {"script", "img", "link"}
    assert page.links == ["#e0"]
    assert f'"{MARKUP}"' in page.texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@isolated()
def test_a_browser_shows_clients_words_as_text(unruly, report, tmp_path):
    report(unruly, "--html", tmp_path / "page.html")
    browser = [
        *("chromium", "--headless", "--no-sandbox"),
        *(f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "page.html").as_uri()),
    ]
    page = Page(subprocess.run(browser, capture_output=True, text=True, check=True).stdout)
    assert "Request distribution: requests.jsonl" in page.texts
    assert f'"{MARKUP}"' in page.texts
    assert not page.tags & {"script", "img"}


def test_each_form_says_how_many_set_a_cap_and_sets_an_outlier_apart(path, report):
    rows = [line(100 + n, requested_osl=50 if n < 5 else None) for n in range(99)]
    path.write_text("".join(rows) + line(900_000))
    printed, page = report(path).out, report(path, "--html").out
    assert "5 of 100 requests set an output cap" in printed
    assert "198- 900000    1 ██░░░░░░░░░░░░░░░░░░ outliers" in printed
    assert "5 of 100 requests by tokens" in page
    assert "Not drawn: 1 request of up to 900,000 tokens." in page
    assert json.loads(report(path, "--json").out)["per_endpoint"][CHAT]["requested_osl_count"] == 5
