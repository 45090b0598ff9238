"""`gateway usage`."""

import argparse

from gateway.accounts import Accounts
from gateway.cli.accounts import command
from gateway.cli.accounts.output import print_rows
from gateway.store.accounts.usage import GROUPS, SUMS


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="gateway usage", description="Show who has used what.")
    parser.add_argument("--since", type=command.time_ago, metavar="WHEN", help="such as 7d, or a date in UTC")
    parser.add_argument("--until", type=command.time_ago, metavar="WHEN", help="the same, for the end")
    parser.add_argument(
        "--by",
        type=command.names,
        default="tenant,model",
        metavar="A,B",
        help=f"the columns to group by, of {', '.join(GROUPS)} (default: tenant,model)",
    )
    command.add_common(parser, _report)
    return command.run(parser, argv)


async def _report(accounts: Accounts, args: argparse.Namespace) -> None:
    by = list(dict.fromkeys(name.lower() for name in args.by))
    print_rows([*by, *SUMS], await accounts.usage(by, args.since, args.until), args.format)
