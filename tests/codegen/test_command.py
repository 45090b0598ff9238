import shutil

import pytest

from codegen.__main__ import main
from codegen.build import EMITTED, MODELS, ROOT


def test_missing_node_is_one_line(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match=r"^codegen: install Node\.js 20 or later, with npm$"):
        main(["--check"])


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (ROOT / "schemas/package-lock.json").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / "schemas/node_modules").exists(), reason="run `python -m codegen` once")
def test_a_schema_change_is_stale_until_regenerated_and_touches_nothing_else(tmp_path, capsys):
    shutil.copytree(ROOT / "schemas", tmp_path / "schemas", ignore=shutil.ignore_patterns("node_modules"))
    (tmp_path / "schemas/node_modules").symlink_to(ROOT / "schemas/node_modules")
    shutil.copytree(ROOT / MODELS, tmp_path / MODELS)
    source = tmp_path / "schemas/embeddings.tsp"
    source.write_text(source.read_text().replace("user?: string;", "user?: string; tempo?: string;"))
    shutil.copy(tmp_path / MODELS / "images.py", tmp_path / MODELS / "gone.py")
    module = tmp_path / MODELS / "embeddings.py"

    assert main(["--check"], tmp_path) == 1
    stale = [line.removeprefix("stale: ") for line in capsys.readouterr().out.splitlines()[:-1]]
    expected = [
        EMITTED / "embeddings.json",
        *(MODELS / name for name in ("embeddings.py", "openapi.json", "gone.py")),
    ]
    assert stale == list(map(str, expected))
    assert "tempo" not in module.read_text()

    assert main([], tmp_path) == 0
    assert "tempo: str | None = None" in module.read_text()
    assert not (tmp_path / MODELS / "gone.py").exists()
