"""What these commands share: the store, the way to print, and the reading of times and limits."""

import argparse
import asyncio
import logging
import os
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from gateway.accounts import open_accounts
from gateway.config.settings import SettingsError
from gateway.config.sources import Sources
from gateway.config.tables import read_toml, within
from gateway.core.errors import GatewayError
from gateway.observe.logs import escape_controls

MISTAKE, STORE_AWAY = 2, 1
CONFIG_FILE = "gateway.toml"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_common(parser: argparse.ArgumentParser, action: Callable[..., Any], creates: bool = False) -> None:
    """`action(accounts, args)` is awaited. Only a command that `creates` may make a new SQLite file."""
    parser.add_argument(
        "--store",
        metavar="URL",
        help="as for serve, or a gateway.toml that names it (default: GATEWAY_STORE, or sqlite:///gateway.db)",
    )
    formats = parser.add_mutually_exclusive_group()
    for format in ("json", "csv"):
        formats.add_argument(
            f"--{format}", dest="format", action="store_const", const=format, help=f"print {format.upper()}"
        )
    parser.set_defaults(action=action, creates=creates, format="table")


def add_limits(parser: argparse.ArgumentParser) -> None:
    for flag, kind, metavar, meaning in (
        ("--rpm", int, "N", "requests a minute"),
        ("--tpm", int, "N", "tokens a minute"),
        ("--budget", float, "USD", "dollars in each calendar month"),
    ):
        parser.add_argument(
            flag, type=_or_none(kind), metavar=metavar, default=argparse.SUPPRESS, help=f"{meaning}, or none"
        )


def limits_in(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in ("rpm", "tpm", "budget")}


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def time_ahead(text: str) -> datetime:
    return _time(text, 1)


def time_ago(text: str) -> datetime:
    return _time(text, -1)


def run(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    args = parser.parse_args(argv)
    logging.basicConfig(format="gateway: %(message)s")  # the driver tells why a store is away

    async def act() -> None:
        async with open_accounts(args.store) as accounts:
            await args.action(accounts, args)

    try:
        args.store = _store(args.store, args.creates)
        asyncio.run(act())
    except (ValueError, GatewayError) as error:
        print(f"gateway: {escape_controls(str(error))}", file=sys.stderr)
        return MISTAKE if isinstance(error, ValueError) else STORE_AWAY
    return 0


def _store(given: str | None, creates: bool) -> str:
    if given and given.lower().endswith(".toml"):
        store = _store_in(given)
    else:
        store = Sources(flags={"store": given} if given else {}).resolve().store
    # A key in the wrong store protects nothing, and nothing else would show that.
    is_default = not (given or os.environ.get("GATEWAY_STORE"))
    if is_default and Path(CONFIG_FILE).exists() and _store_in(CONFIG_FILE) != store:
        raise SettingsError(
            f"{CONFIG_FILE} names another store: pass --store {CONFIG_FILE}, or --store {store}"
        )
    if store == "memory":
        raise SettingsError("only its own server can reach the memory store: use SQLite or PostgreSQL")
    path = store.removeprefix("sqlite:///")
    if path != store and not Path(path).exists():
        if not creates:
            raise SettingsError(f"there is no store {path}: name the server's with --store")
        print(
            f"gateway: making the new store {path}. If your server has another, use --store.", file=sys.stderr
        )
    return store


def _store_in(file: str) -> str:
    with within(file):
        document = read_toml(Path(file))
    return Sources(file={name: value for name, value in document.items() if name == "store"}).resolve().store


def _or_none(kind: Callable[[str], float]) -> Callable[[str], float | None]:
    def number(text: str) -> float | None:
        return None if text.lower() == "none" else kind(text)

    return number


def _time(text: str, direction: int) -> datetime:
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip().lower()):
            return datetime.now(UTC) + direction * timedelta(seconds=float(span[1]) * _SECONDS[span[2]])
        at = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        message = "give a span such as 90m, 12h or 30d, or a date such as 2030-01-31"
        raise argparse.ArgumentTypeError(message) from None
    return at if at.tzinfo else at.replace(tzinfo=UTC)
