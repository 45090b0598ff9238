"""Every generated file and its content."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from string import Template

from codegen.dialect import Schema, rewrite_refs
from codegen.normalise import normalise
from codegen.structs import HEADER, render
from codegen.typespec import compile_schemas

ROOT = Path(__file__).parent.parent
EMITTED = Path("schemas/openapi")
MODELS = Path("gateway/models")


def build(root: Path) -> dict[Path, str]:
    """The generated files by path under `root`. Writes none of them."""
    if find_spec("datamodel_code_generator") is None:
        raise SystemExit("codegen: install the generator with `pip install --group codegen`")
    documents = compile_schemas(root / "schemas")
    files = {EMITTED / f"{name}.json": json.dumps(each, indent=1) + "\n" for name, each in documents.items()}
    with ThreadPoolExecutor() as pool:
        sources = pool.map(render, map(normalise, documents.values()))
        files |= {MODELS / f"{name}.py": source for name, source in zip(documents, sources, strict=True)}
    files[MODELS / "__init__.py"] = _catalog(list(documents))
    files[MODELS / "openapi.json"] = json.dumps(merge(documents), separators=(",", ":")) + "\n"
    return files


def orphaned_files(root: Path, files: dict[Path, str]) -> list[Path]:
    """Files that were generated for a protocol that is gone."""
    modules = [path for path in (root / MODELS).glob("*.py") if path.read_text("utf-8").startswith(HEADER)]
    found = {path.relative_to(root) for path in [*modules, *(root / EMITTED).glob("*.json")]}
    return sorted(found - files.keys())


def merge(documents: dict[str, Schema]) -> Schema:
    """One document for all protocols, with each name prefixed by its protocol."""
    paths: Schema = {}
    schemas: Schema = {}
    for protocol, original in documents.items():
        document = rewrite_refs(original, f"{protocol}.{{}}".format)
        schemas |= {f"{protocol}.{name}": each for name, each in document["components"]["schemas"].items()}
        for path, operations in document["paths"].items():
            paths[path] = {
                method: each
                | {"operationId": f"{protocol}.{each['operationId']}", "tags": [document["info"]["title"]]}
                for method, each in operations.items()
            }
    info = {"title": "gateway", "version": "1"}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _catalog(names: list[str]) -> str:
    template = Template((Path(__file__).parent / "templates/catalog.py.txt").read_text("utf-8"))
    return template.substitute(header=HEADER, names=repr(names), imports=", ".join(names))
