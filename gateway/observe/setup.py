"""The observers that the settings ask for."""

from gateway.config.settings import Settings
from gateway.core.observer import Observer
from gateway.observe import telemetry
from gateway.observe.logs import AccessLog
from gateway.observe.timeline import TimelineSpans
from gateway.runtime.registry import ModelRegistry


def make_observers(
    settings: Settings, models: ModelRegistry, own: list[Observer], service_name: str
) -> list[Observer]:
    """One that is off imports nothing."""
    observers = [*filter(None, [telemetry.tracing(service_name)]), *own, TimelineSpans()]
    if not settings.no_metrics:
        from gateway.observe.metrics import Metrics

        observers.append(Metrics(models, settings.metrics_dir))
    if not settings.no_access_log:
        observers.append(AccessLog())
    if path := settings.record_requests:
        from gateway.observe.recorder.recorder import Recorder

        observers.append(Recorder(path, settings.tokenizer_name, settings.tokenizer_revision))
    return observers
