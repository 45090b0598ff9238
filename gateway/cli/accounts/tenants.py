"""`gateway tenants`."""

import argparse

from msgspec.structs import asdict

from gateway.accounts import Accounts, Tenant
from gateway.cli.accounts import command
from gateway.cli.accounts.output import Row, print_row, print_rows

COLUMNS = ("tenant", "rpm", "tpm", "budget", "spent")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="gateway tenants", description="Manage the limits of tenants.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    limit = actions.add_parser("limit", help="change the limits that all of a tenant's keys share")
    limit.add_argument("name", metavar="NAME")
    command.add_limits(limit)
    command.add_common(limit, _limit, creates=True)
    command.add_common(actions.add_parser("list", help="show the limits, and this month's spending"), _list)
    return command.run(parser, argv)


async def _limit(accounts: Accounts, args: argparse.Namespace) -> None:
    tenant = await accounts.limit_tenant(args.name, **command.limits_in(args))
    print_row(_row(tenant, await accounts.spending()), args.format)


async def _list(accounts: Accounts, args: argparse.Namespace) -> None:
    spending = await accounts.spending()
    print_rows(COLUMNS, [_row(tenant, spending) for tenant in await accounts.tenants()], args.format)


def _row(tenant: Tenant, spending: dict[str, float]) -> Row:
    return {"tenant": tenant.name, **asdict(tenant.limits), "spent": spending.get(tenant.scope, 0.0)}
