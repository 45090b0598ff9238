"""`python -m codegen [--check]` and `python -m codegen drift SPEC`."""

import argparse
import json
import sys
from pathlib import Path

from codegen.build import MODELS, ROOT, build, orphaned_files
from codegen.dialect import Schema
from codegen.drift import find_gaps


def main(arguments: list[str] | None = None, root: Path = ROOT) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m codegen", description="Generate gateway.models from schemas/."
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if any output is stale")
    commands = parser.add_subparsers(dest="command")
    compare = commands.add_parser("drift", help="list what a vendor's OpenAPI file has and our schemas lack")
    compare.add_argument("spec", type=Path, help="an OpenAPI file, JSON or YAML")
    options = parser.parse_args(arguments)
    if options.command:
        return drift(root, options.spec)
    return generate(root, check=options.check)


def generate(root: Path, *, check: bool) -> int:
    files = build(root)
    gone = orphaned_files(root, files)
    changed = [path for path, text in files.items() if _read(root / path) != text]
    if check:
        for path in changed + gone:
            print(f"stale: {path}")
        if changed or gone:
            print("Run `python -m codegen` and commit the result.")
        return int(bool(changed or gone))
    for path in changed:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(files[path].encode())
        print(f"wrote {path}")
    for path in gone:
        (root / path).unlink()
        print(f"removed {path}")
    return 0


def drift(root: Path, spec: Path) -> int:
    ours = json.loads((root / MODELS / "openapi.json").read_bytes())
    try:
        gaps = find_gaps(ours, _load_spec(spec))
    except KeyError as error:
        raise SystemExit(f"codegen: {spec} refers to {error}, which it does not define") from None
    for gap in sorted(gaps, key=lambda gap: ("request", "answer", "event").index(gap.side)):
        print(gap)
    in_requests = sum(gap.side == "request" and gap.kind != "route" for gap in gaps)
    print(
        f"{in_requests} missing in requests to the routes that we serve, {len(gaps) - in_requests} elsewhere"
    )
    return int(in_requests > 0)


def _read(path: Path) -> str | None:
    return path.read_text("utf-8") if path.exists() else None


def _load_spec(path: Path) -> Schema:
    try:
        content = path.read_bytes()
        spec = _parse_yaml(content) if path.suffix.lower() in (".yaml", ".yml") else json.loads(content)
    except (OSError, ValueError) as error:
        raise SystemExit(f"codegen: cannot read {path}: {error}") from None
    if not isinstance(spec, dict) or not spec.get("paths"):
        raise SystemExit(f"codegen: {path} is not an OpenAPI document: it has no paths")
    return spec


def _parse_yaml(content: bytes) -> object:
    import msgspec.yaml

    try:
        # Through JSON, so that a status written as a bare 200 becomes a string like any other key.
        return msgspec.json.decode(msgspec.json.encode(msgspec.yaml.decode(content)))
    except ImportError:
        raise SystemExit("codegen: install PyYAML with `pip install --group codegen`") from None


if __name__ == "__main__":
    sys.exit(main())
