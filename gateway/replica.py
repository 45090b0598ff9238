"""A started gateway: its parts, built from its settings, and its background work."""

import asyncio
import sys
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp

from gateway import telemetry
from gateway.core.observer import Observer
from gateway.http.access import Access
from gateway.http.host import Host
from gateway.http.routes import dispatch
from gateway.logs import AccessLog
from gateway.metrics import Metrics
from gateway.runtime.leases import Leases
from gateway.runtime.models import ANY
from gateway.runtime.recovery import Recovery
from gateway.runtime.runtime import Runtime
from gateway.runtime.seal import Sealer
from gateway.runtime.services import Limits, Services
from gateway.runtime.stored import Stored
from gateway.runtime.upkeep import tidy_forever
from gateway.store import Store
from gateway.store.database import StoreUnavailable
from gateway.version import __version__

if TYPE_CHECKING:
    from gateway.app import Gateway

FOUNDRY_USER_HEADER = "x-agent-user-id"


class Replica:
    def __init__(self, app: "Gateway") -> None:
        self._settings = settings = app.settings
        if settings.upstream and ANY not in app.models.served:
            options: dict[str, Any] = {
                "protocol": settings.upstream_protocol,
                "api_key_env": settings.upstream_key_env,
            }
            app.upstream(
                ANY, settings.upstream, profile=settings.profile, **{k: v for k, v in options.items() if v}
            )
        store = Store(settings.store, settings.lease)
        observers = _observers(app)
        self._services = services = Services(
            models=app.models,
            store=store,
            sealer=Sealer(store.database),
            leases=Leases(store.runs),
            limits=Limits(
                items=settings.max_items,
                input_bytes=settings.max_body_bytes,
                output_chars=settings.max_output_chars,
                run_seconds=settings.max_run_seconds,
                runs=settings.max_runs,
            ),
            observers=observers,
            ignore_fields=frozenset(settings.ignore_fields),
            steering=settings.steering,
        )
        origins = [origin.lower().rstrip("/") for origin in settings.cors_origin]
        self.host = Host(
            services=services,
            runtime=Runtime(services),
            stored=Stored(services),
            access=Access(
                keys=settings.keys(),
                api_keys=settings.api_key,
                metrics_keys=settings.metrics_key,
                tenant_of=app.tenant_of,
                user_header=settings.user_header or (FOUNDRY_USER_HEADER if settings.foundry else None),
                user_required=bool(settings.user_header),
                no_auth=settings.no_auth or settings.foundry,
                origins=origins,
                rate=settings.rate_limit,
            ),
            invocations=app.invocations,
            max_body_bytes=settings.max_body_bytes,
            body_seconds=settings.body_timeout,
            keep_alive_seconds=settings.keep_alive,
            foundry=settings.foundry,
            server_header="gateway/{} (python/{}.{})".format(__version__, *sys.version_info).encode(),
            flushes=any(type(observer).flush is not Observer.flush for observer in observers),
        )
        self.routes: ASGIApp = _with_cors(dispatch, origins) if origins else dispatch
        self.loop: asyncio.AbstractEventLoop | None = None  # set once it has started
        self._starting: asyncio.Task[None] | None = None
        self._unstarted = list(observers)
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        # Again on each new loop: a test client may use one for each request.
        if self.loop is not asyncio.get_running_loop():
            if self._starting is None or self._starting.done():
                # What it starts outlives a request that starts it, and must not see that one's variables.
                self._starting = asyncio.create_task(self._start(), context=Context())
            await asyncio.shield(self._starting)

    async def drain(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._services.draining.is_set():
            self._drained_by = loop.time() + self._settings.drain
        await self.host.runtime.drain(self._drained_by - loop.time())
        while self.host.busy and loop.time() < self._drained_by:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self.drain()
        for task in self._tasks:
            task.cancel()
        services = self._services
        services.leases.close()
        for backend in services.models.backends():
            await backend.close()
        for observer in services.observers:
            if observer not in self._unstarted:
                await observer.close()
        await services.store.database.close()

    async def _start(self) -> None:
        store, days = self._services.store, self._settings.retention_days
        if not self._services.draining.is_set():
            self._services.draining = asyncio.Event()  # the old one is bound to the loop that waited for it
        with suppress(StoreUnavailable):  # it was logged, and each use tries again
            await store.database.open()
        for backend in self._services.models.backends():
            await backend.start()
        while self._unstarted:
            await self._unstarted[0].start()
            del self._unstarted[0]
        self._tasks = [
            asyncio.create_task(self._recover_forever()),
            asyncio.create_task(tidy_forever(store.janitor, days * 86400 if days else None)),
        ]
        self.loop = asyncio.get_running_loop()

    async def _recover_forever(self) -> None:
        # Loaded here, once the server listens, so that neither the import nor the first request pays.
        from gateway.http import responses

        responses.warm_up()
        await Recovery(self.host.runtime, responses.encoder_for).sweep_forever()


def _observers(app: "Gateway") -> list[Observer]:
    observers = [*filter(None, [telemetry.tracing()]), *app.observers]
    if not app.settings.no_metrics:
        observers.append(Metrics(app.models, app.settings.metrics_dir))
    if not app.settings.no_access_log:
        observers.append(AccessLog())
    if path := app.settings.record_requests:
        from gateway.recorder.recorder import Recorder

        observers.append(Recorder(path, "builtin" if app.settings.no_tokenizer else app.settings.tokenizer))
    return observers


def _with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"])
