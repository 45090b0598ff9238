"""`gateway serve`."""

import argparse
import asyncio
import os
from functools import partial
from typing import Any

from gateway.accounts import open_accounts
from gateway.cli.messages import announce, refuse, set_log_level
from gateway.cli.reloading import hangups_held
from gateway.cli.target import LoadedTarget, load
from gateway.cli.worker import exit_despite_threads, run_worker
from gateway.config.settings import Settings, SettingsError, all_settings, refuse_unknown
from gateway.config.simulator import SimulatorOptions
from gateway.config.sources import Sources
from gateway.http.keyless import is_loopback
from gateway.observe import logs
from gateway.server.serve import listen
from gateway.server.tls import tls_context
from gateway.store.database import StoreUnavailable

# As AIPerf's mock server has them.
_SHORT_FLAGS = {"port": "-p", "workers": "-w", "ttft": "-t", "fast": "-f", "verbose": "-v"}
_REFUSED_FLAGS = {
    "--tokenizer-trust-remote-code": "a tokenizer is read from its tokenizer.json, and no code that comes "
    "with it is ever run. Remove the flag. For a model without that file, save one and give its path",
}


def main(argv: list[str]) -> int:
    try:
        with hangups_held():
            return _serve(*read_arguments(argv, "gateway serve"))
    except SettingsError as error:
        return refuse(error)


def read_arguments(argv: list[str], program: str) -> tuple[str | None, dict[str, Any]]:
    """The target, and the flags that were given."""
    known, unknown = _parser(program).parse_known_args(argv)
    _refuse_arguments(unknown)
    flags = vars(known)
    return flags.pop("target"), flags


def refuse_conflicts(loaded: LoadedTarget) -> None:
    settings = loaded.settings
    if settings.workers > 1 and settings.store == "memory":
        raise SettingsError("workers cannot share the memory store: use SQLite or PostgreSQL")
    tls_context(settings)


def _refuse_arguments(unknown: list[str]) -> None:
    names = [word.partition("=")[0] for word in unknown if word.startswith("-")]
    for name in _REFUSED_FLAGS.keys() & names:
        raise SettingsError(f"{name} is not supported: {_REFUSED_FLAGS[name]}")
    refuse_unknown(names, [setting.flag for setting in all_settings().values()], "flag")
    if unknown:
        raise SettingsError("name only one target; to give a setting several values, repeat its flag")


def _serve(target: str | None, flags: dict[str, Any]) -> int:
    try:
        loaded = load(target, flags)
    except SettingsError:
        logs.configure(Sources(flags=flags).resolve().log_format)
        raise
    settings = loaded.settings
    logs.configure(settings.log_format)
    set_log_level(settings)
    refuse_conflicts(loaded)
    with listen(settings.host, settings.port) as listener:
        guarded = settings.keys() or settings.jwt_jwks or settings.no_auth or loaded.gateways[0].tenant_of
        if not (guarded or is_loopback(listener.getsockname()[0]) or asyncio.run(_may_have_keys(settings))):
            raise SettingsError(
                f"anyone could use {settings.host}: set --api-key, or say --no-auth."
                " Or first run `gateway keys create`"
            )
        ready, status = partial(announce, loaded, listener), 0
        if settings.workers == 1 and not settings.reload:
            run_worker(loaded, listener, ready, insist=os._exit)
        else:
            from gateway.cli.workers import supervise

            status = supervise(target, flags, settings, listener, ready)
    if settings.record_requests and status == 0:
        from gateway.observe.recorder.command import summarise

        summarise(settings.record_requests)
    exit_despite_threads(status)
    return status


async def _may_have_keys(settings: Settings) -> bool:
    try:
        async with open_accounts(settings.store) as accounts:
            return bool(await accounts.keys())
    except StoreUnavailable:  # until it has been reached, the server lets nobody in
        return True
    except ValueError as error:
        raise SettingsError(str(error)) from None


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program,
        usage="%(prog)s [target] [options]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    simulator = parser.add_argument_group("simulator")
    parser.add_argument(
        "target",
        nargs="?",
        default=None,
        help="agent.py, package.module:app or gateway.toml; else the simulator",
    )
    for setting in all_settings().values():
        group = simulator if setting.name in SimulatorOptions.__struct_fields__ else parser
        described = setting.description.replace("%", "%%")
        flags = filter(None, (setting.flag, _SHORT_FLAGS.get(setting.name)))
        if setting.kind == "switch":
            action: Any = argparse.BooleanOptionalAction if setting.default else "store_true"
            group.add_argument(*flags, action=action, help=described)
        elif setting.kind == "list":
            group.add_argument(setting.flag, action="append", metavar="X", help=f"{described} (repeatable)")
        else:
            default = "" if setting.default is None else f" (default: {setting.default})"
            group.add_argument(*flags, metavar="|".join(setting.choices or "X"), help=described + default)
    parser.add_argument(
        "--access-logs",
        dest="no_access_log",
        action="store_false",
        help="write a line for each request (default)",
    )
    return parser
