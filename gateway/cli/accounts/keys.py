"""`gateway keys`."""

import argparse
import sys
import time

from msgspec.structs import asdict

from gateway.accounts import Accounts, ApiKey
from gateway.cli.accounts import command
from gateway.cli.accounts.output import Row, print_row, print_rows

COLUMNS = ("id", "tenant", "name", "status", "models", "rpm", "tpm", "budget", "spent", "created", "expires")

_FIRST_KEY = (
    "This is the store's first key. Every request now needs a key or a token, even with tenant_of or"
    " --no-auth. To undo that, revoke it and run `gateway keys delete ID`."
)
_LAST_KEY = "The store has no key left. Its servers now let callers in by their own settings alone."


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="gateway keys", description="Manage the API keys in a store.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    create = actions.add_parser("create", help="make a key, and show it this once")
    create.add_argument("--tenant", required=True, metavar="NAME", help="whose it is")
    create.add_argument("--name", metavar="TEXT", help="a note on what it is for")
    create.add_argument(
        "--models", type=command.names, metavar="A,B", help="the only ones it may use; * stands for any text"
    )
    create.add_argument("--expires", type=command.time_ahead, metavar="WHEN", help="such as 30d, or a date")
    command.add_limits(create)
    command.add_common(create, _create, creates=True)

    command.add_common(actions.add_parser("list", help="show every key, without its secret"), _list)

    limit = actions.add_parser("limit", help="change a key's limits")
    limit.add_argument("id", metavar="ID")
    command.add_limits(limit)
    command.add_common(limit, _limit)

    revoke = actions.add_parser("revoke", help="refuse a key from now on")
    revoke.add_argument("id", metavar="ID")
    command.add_common(revoke, _revoke)

    delete = actions.add_parser("delete", help="take a revoked or expired key off the list")
    delete.add_argument("id", metavar="ID")
    command.add_common(delete, _delete)
    return command.run(parser, argv)


async def _create(accounts: Accounts, args: argparse.Namespace) -> None:
    is_first = not await accounts.keys()
    key, secret = await accounts.create_key(
        args.tenant, name=args.name, models=args.models, expires=args.expires, **command.limits_in(args)
    )
    if args.format == "table":
        # Only the secret goes to the output, so that a shell can capture it.
        store = args.store if args.store.startswith("sqlite:") else "the PostgreSQL store"
        print(f"Made {key.id} for {key.tenant} in {store}. Its secret is not shown again.", file=sys.stderr)
        print(secret)
    else:
        print_row({"key": secret, **_row(key, {})}, args.format)
    if is_first:
        print(_FIRST_KEY, file=sys.stderr)


async def _list(accounts: Accounts, args: argparse.Namespace) -> None:
    spending = await accounts.spending()
    print_rows(COLUMNS, [_row(key, spending) for key in await accounts.keys()], args.format)


async def _limit(accounts: Accounts, args: argparse.Namespace) -> None:
    key = await accounts.limit_key(args.id, **command.limits_in(args))
    print_row(_row(key, await accounts.spending()), args.format)


async def _revoke(accounts: Accounts, args: argparse.Namespace) -> None:
    key = await accounts.revoke_key(args.id)
    print_row(_row(key, await accounts.spending()), args.format)


async def _delete(accounts: Accounts, args: argparse.Namespace) -> None:
    key = await accounts.delete_key(args.id)
    print_row(_row(key, await accounts.spending()), args.format)
    if not await accounts.keys():
        print(_LAST_KEY, file=sys.stderr)


def _row(key: ApiKey, spending: dict[str, float]) -> Row:
    return {
        "id": key.id,
        "tenant": key.tenant,
        "name": key.name,
        "status": key.status,
        "models": key.models,
        **asdict(key.limits),
        "spent": spending.get(key.scope, 0.0),
        "created": _timestamp(key.created_at),
        "expires": _timestamp(key.expires_at) if key.expires_at else None,
    }


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
