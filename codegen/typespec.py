"""Compiles the TypeSpec in `schemas/` to OpenAPI."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from codegen.dialect import Schema


def compile_schemas(directory: Path) -> dict[str, Schema]:
    """One OpenAPI document per protocol, by name."""
    node, npm = shutil.which("node"), shutil.which("npm")
    if not node or not npm:
        raise SystemExit("codegen: install Node.js 20 or later, with npm")
    if not _installed(directory):
        _run([npm, "ci", "--no-audit", "--no-fund", "--ignore-scripts"], directory)
    compiler = "node_modules/@typespec/compiler/cmd/tsp.js"
    with tempfile.TemporaryDirectory() as output:
        _run([node, compiler, "compile", ".", "--warn-as-error", "--output-dir", output], directory)
        return {path.stem: json.loads(path.read_bytes()) for path in sorted(Path(output).glob("*.json"))}


def _installed(directory: Path) -> bool:
    for name, version in json.loads((directory / "package.json").read_bytes())["devDependencies"].items():
        manifest = directory / "node_modules" / name / "package.json"
        if not manifest.exists() or json.loads(manifest.read_bytes())["version"] != version:
            return False
    return True


def _run(command: list[str], directory: Path) -> None:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
