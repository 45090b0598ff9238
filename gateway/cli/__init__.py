"""The `gateway` command."""

import argparse
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from gateway.cli.garbage import collect_seldom
from gateway.version import __version__

# Each is a function of its own arguments, loaded only when it is run.
COMMANDS = {
    "serve": ("gateway.cli.serve:main", "serve agents, model servers or the simulator"),
    "check": ("gateway.cli.check:main", "load a target, and reach its store and upstreams"),
    "keys": ("gateway.cli.accounts.keys:main", "create, list, revoke and delete API keys"),
    "tenants": ("gateway.cli.accounts.tenants:main", "set the limits of tenants"),
    "usage": ("gateway.cli.accounts.usage:main", "show requests, tokens and costs"),
    "chat": ("gateway.cli.chat:main", "talk to a running server"),
    "probe": ("gateway.cli.probe:main", "find out which fields a model server honours"),
    "fields": ("gateway.fields.command:main", "print what happens to each request field"),
    "report": ("gateway.observe.recorder.command:main", "summarise recorded requests"),
}


def main(argv: Sequence[str] | None = None) -> int:
    collect_seldom()
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="gateway")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        return int(resolve_name(COMMANDS[command][0])(arguments[1:]))
    except KeyboardInterrupt:
        return 130
