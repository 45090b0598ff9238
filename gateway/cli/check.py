"""`gateway check`: loads a target as `gateway serve` would, and reaches all that it depends on."""

import asyncio
from typing import Any

from gateway.app import Gateway
from gateway.backends.upstream.backend import Upstream
from gateway.cli.messages import refuse
from gateway.cli.reloading import start_models
from gateway.cli.serve import read_arguments, refuse_conflicts
from gateway.cli.target import LoadedTarget, load
from gateway.config.settings import SettingsError
from gateway.core.errors import GatewayError
from gateway.http.access import token_verifier
from gateway.observe.logs import escape_controls
from gateway.store.reach import format_of
from gateway.store.schema import MIGRATIONS

OK, WARNING, FAILED = "ok", "warning", "FAILED"
UNREACHABLE = 1
PATIENCE_SECONDS = 30

Finding = tuple[str, str]  # one of the three results, and what it is about


def main(argv: list[str]) -> int:
    try:
        target = load(*read_arguments(argv, "gateway check"))
        refuse_conflicts(target)
        findings = asyncio.run(_check(target))
    except SettingsError as error:
        return refuse(error)
    for result, subject in findings:
        print(f"{result:<8} {escape_controls(subject, one_line=True)}")
    return UNREACHABLE if any(result == FAILED for result, _ in findings) else 0


async def _check(target: LoadedTarget) -> list[Finding]:
    checks: list[Any] = []
    try:
        for app in target.gateways:
            await start_models(app)
        for app in target.gateways:
            checks += [_check_store(app), _check_signing_keys(app)]
            checks += [
                _check_model(app, name) for name, each in app.models.entries.items() if not each.alias_of
            ]
        return [finding for findings in await asyncio.gather(*checks) for finding in findings]
    except (ValueError, OSError) as error:
        raise SettingsError(str(error)) from None
    finally:
        for app in target.gateways:
            for backend in app.models.backends():
                await backend.close()


async def _check_store(app: Gateway) -> list[Finding]:
    try:
        found = await format_of(app.settings.store)
    except ValueError as error:
        return [(FAILED, f"store: {error}")]
    if 0 < found < len(MIGRATIONS):
        return [(WARNING, f"store: the first start changes its format from {found} to {len(MIGRATIONS)}")]
    return [(OK, f"store: format {found}" if found else "store: new")]


async def _check_signing_keys(app: Gateway) -> list[Finding]:
    if not (tokens := token_verifier(app.settings)):
        return []
    try:
        await tokens.keys.read()
    except ValueError as error:
        return [(FAILED, str(error))]
    return [(OK, f"jwt_jwks: {', '.join(key.key_id or key.algorithm_name for key in tokens.keys.current)}")]


async def _check_model(app: Gateway, name: str) -> list[Finding]:
    backend = app.models.entries[name].backend
    if not isinstance(backend, Upstream):
        return [(OK, f"{backend.abilities.kind} {name}")]
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            listings = await backend.check_servers()
    except TimeoutError:
        return [(FAILED, f"upstream {name}: a server gave no answer in {PATIENCE_SECONDS} seconds")]
    return [_judged(server.label, server.target.model, listing) for server, listing in listings]


def _judged(label: str, model: str | None, listing: list[str] | GatewayError) -> Finding:
    if isinstance(listing, GatewayError):
        return FAILED, f"upstream {label}: {listing.message}"
    if model and model not in listing:  # some servers take any name, or have aliases that they do not list
        return (
            WARNING,
            f"upstream {label}: it does not list '{model}', but: {', '.join(listing[:5]) or 'none'}",
        )
    return OK, f"upstream {label}"
