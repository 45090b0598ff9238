"""`gateway probe`."""

import argparse
import asyncio
import json
import logging
import sys
from pathlib import Path
from typing import Any, get_args

from gateway.backends.upstream.probe_client import ProbeClient
from gateway.backends.upstream.probes import Finding, Probes
from gateway.backends.upstream.profiles import PROFILES, UpstreamProtocol
from gateway.config.settings import SettingsError
from gateway.core.errors import GatewayError

DEFAULT_OUTPUT = Path("profile.toml")


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    log = logging.getLogger("gateway")
    level = log.level
    log.setLevel(logging.ERROR)  # a refusal is a finding here
    try:
        asyncio.run(_probe(arguments))
    except (SettingsError, GatewayError, OSError) as error:
        print(f"gateway: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 1
    finally:
        log.setLevel(level)
    return 0


async def _probe(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output or DEFAULT_OUTPUT
    if arguments.output is None and output.exists():
        raise SettingsError(f"{output} exists: name the file to write with --output")
    if output.suffix.lower() != ".toml" or not output.parent.is_dir():
        raise SettingsError("--output: name a .toml file in a folder that exists")
    client = ProbeClient(arguments.url, arguments.profile, arguments.protocol, arguments.key_env)
    client.model = arguments.model or await _only_model(client)
    print(f"Probing {client.model!r} over {client.protocol.title()}\n", flush=True)
    findings = []
    probes = Probes(client)
    async for finding in probes.run():
        findings.append(finding)
        remark = "".join(c if c.isprintable() else " " for c in finding.remark[:100])
        print(f"{finding.name:<24}{finding.result:<10}{remark}".rstrip(), flush=True)
    output.write_text(_profile(client, findings), encoding="utf-8")
    print(f"\nWhere it is unclear, the profile '{client.base}' stands.")
    print(f"Wrote {output}. Use it with: gateway serve --upstream URL --profile {output}")


async def _only_model(client: ProbeClient) -> str:
    names = await client.model_names()
    if len(names) != 1:
        raise SettingsError(f"choose a model with --model; the server lists {names[:20]}")
    return names[0]


def _profile(client: ProbeClient, findings: list[Finding]) -> str:
    table: dict[str, Any] = {"base": client.base, "protocol": client.protocol}
    for key in ("honours", "extra_fields"):
        table[key] = [f.name for f in findings if f.key == key and f.result == "honoured"]
    inherited = PROFILES[client.base].extra_fields
    table["lacks"] = [
        finding.name
        for finding in findings
        if finding.result in ("ignored", "refused")
        and (finding.key == "honours" or finding.name in inherited)
    ]
    lines = [f"{key} = {_toml(value)}" for key, value in (table | client.quirks).items()]
    return "\n".join([f"# Written by `gateway probe` for the model {json.dumps(client.model)}.", *lines, ""])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def _parser() -> argparse.ArgumentParser:
    description = "Send a model server about 80 small requests, and write a profile of what it honours."
    parser = argparse.ArgumentParser(prog="gateway probe", description=description)
    parser.add_argument("url", help="the server's base URL, as in http://127.0.0.1:8080/v1")
    parser.add_argument("--model", help="needed if the server lists several")
    parser.add_argument("--protocol", choices=get_args(UpstreamProtocol), help="default: the profile's")
    parser.add_argument("--profile", choices=PROFILES, default="generic", help="the profile to start from")
    parser.add_argument("--key-env", metavar="NAME", help="the environment variable that holds its key")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"default: {DEFAULT_OUTPUT}")
    return parser
