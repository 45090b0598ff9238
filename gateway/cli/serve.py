"""`gateway serve`."""

import argparse
import socket
import sys
from typing import Any

from gateway.cli.target import load
from gateway.cli.workers import supervise
from gateway.http.access import is_loopback
from gateway.serving import listen, run_worker
from gateway.settings import SettingsError, all_settings


def main(argv: list[str]) -> int:
    flags = vars(_parser().parse_args(argv))
    target = flags.pop("target")
    try:
        return _serve(target, flags)
    except SettingsError as error:
        print(f"gateway: {error}", file=sys.stderr)
        return 2


def _serve(target: str | None, flags: dict[str, Any]) -> int:
    app = load(target, flags)
    settings = app.settings
    if settings.workers > 1 and settings.store == "memory":
        raise SettingsError("workers cannot share the memory store: use SQLite or PostgreSQL")
    with listen(settings.address, settings.port) as listener:
        guarded = settings.keys() or settings.no_auth or settings.foundry or app.tenant_of
        if not (guarded or is_loopback(listener.getsockname()[0])):
            raise SettingsError(f"anyone could use {settings.address}: set --api-key, or say --no-auth")
        print(f"gateway is listening on {_url(listener)}", file=sys.stderr, flush=True)
        if settings.workers == 1:
            status = run_worker(app, listener)
        else:
            status = supervise(settings.workers, target, flags, listener)
    if settings.record_requests and status == 0:
        from gateway.recorder.command import summarise

        summarise(settings.record_requests)
    return status


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gateway serve", argument_default=argparse.SUPPRESS)
    parser.add_argument(
        "target",
        nargs="?",
        default=None,
        help="agent.py, package.module:app or gateway.toml; else the simulator",
    )
    for setting in all_settings().values():
        described = setting.description.replace("%", "%%")
        if setting.kind == "switch":
            parser.add_argument(setting.flag, action="store_true", help=described)
        elif setting.kind == "list":
            parser.add_argument(setting.flag, action="append", metavar="X", help=f"{described} (repeatable)")
        else:
            default = "" if setting.default is None else f" (default: {setting.default})"
            parser.add_argument(
                setting.flag, metavar="|".join(setting.choices or "X"), help=described + default
            )
    return parser
