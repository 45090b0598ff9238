"""SIGHUP: the target's models, keys and certificate are read again, in the process that serves them."""

import asyncio
import logging
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict, replace

from gateway.app import Gateway
from gateway.cli.messages import set_log_level
from gateway.cli.target import LoadedTarget, load
from gateway.config.settings import Settings, SettingsError
from gateway.config.simulator import SimulatorOptions
from gateway.core.backend import Backend
from gateway.http.access import has_tenants
from gateway.server.tls import Certificate, tls_context

log = logging.getLogger("gateway")

RETIRE_SECONDS = 1

# The others were used to build something that lives as long as the process.
RELOADED = frozenset(
    {"api_key", "tenant", "metrics_key", "api_key_file", "tenant_file", "metrics_key_file"}
    | {"upstream", "profile", "upstream_protocol", "upstream_key_env", *SimulatorOptions.__struct_fields__}
    | {"ignore_fields", "max_items", "max_body_values", "max_output_chars", "max_run_seconds"}
    | {"body_timeout", "steering", "no_inspector", "log_level"}
)


@contextmanager
def hangups_held() -> Iterator[None]:
    """Until a `Reloader` runs, the signal waits instead of ending the process. Workers inherit this."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        take_hangup()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


def take_hangup() -> bool:
    """Whether one was being held."""
    return signal.SIGHUP in signal.sigpending() and bool(signal.sigwait([signal.SIGHUP]))


class Reloader:
    def __init__(self, target: LoadedTarget, certificate: Certificate) -> None:
        self._target = target
        self._certificate = certificate

    async def reload_on_hangups(self) -> None:
        asked, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, asked.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        while await asked.wait():
            asked.clear()
            try:
                await self._reload()
            except Exception as error:
                cause = error.__cause__ if isinstance(error, (ValueError, OSError)) else error
                log.error("Not reloaded, so nothing has changed: %s", error, exc_info=cause)
            else:
                log.info("Reloaded")

    async def _reload(self) -> None:
        """All that can fail comes before the first change."""
        target, app = self._target, self._target.gateways[0]
        tls = tls_context(app.settings)
        if target.config_file:
            new = load(target.config_file, target.flags).gateways[0]
            settings = {app: _reloaded(app, new.settings)}
            await start_models(new)
            retired = app.models.backends() - new.models.backends()
            app.models.take_over(new.models)
            app.runtime.tasks.start_service(_close_when_unused(app, retired, set(app.runtime.runs)))
        else:  # Python code is not run again
            settings = {each: _reloaded(each, each.settings_with({})) for each in target.gateways}
        for each, reloaded in settings.items():
            each.settings = each.runtime.settings = reloaded
            each.access.set_keys(reloaded)
            if has_tenants(reloaded, each.tenant_of):
                each.runtime.share_among_tenants()
        self._certificate.current = tls
        set_log_level(app.settings)


async def start_models(app: Gateway) -> None:
    """Of a gateway that is not started itself. Raises ValueError for a mistake."""
    app.add_default_upstream()
    app.models.check_hooks()
    for backend in app.models.backends():
        await backend.start()
        backend.enforced(lambda inner: inner, lambda name: app.models.find(name).backend)  # checks fallbacks


def _reloaded(app: Gateway, new: Settings) -> Settings:
    old = app.settings
    if old.keys() and not (new.keys() or old.jwt_jwks or app.runtime.accounting.directory.by_id):
        raise SettingsError("no API key would be left; to serve without one, restart")
    changed = {name: value for name, value in asdict(new).items() if value != getattr(old, name)}
    if waiting := sorted(changed.keys() - RELOADED):
        log.warning("These settings change only with a restart: %s", ", ".join(waiting))
    return replace(old, **{name: value for name, value in changed.items() if name in RELOADED})


async def _close_when_unused(app: Gateway, backends: Collection[Backend], runs: set[Any]) -> None:
    """`runs` were under way at the reload. A request that had only found its model then soon joins them."""
    try:
        await asyncio.sleep(RETIRE_SECONDS)
        runs |= app.runtime.runs
        while runs or any(busy for backend in backends for *_, busy in backend.health()):
            await asyncio.sleep(RETIRE_SECONDS)
            runs &= app.runtime.runs
    finally:
        for backend in backends:
            await backend.close()
