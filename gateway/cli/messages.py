"""What `gateway serve` tells the person who ran it."""

import json
import logging
import shlex
import socket
import sys

from gateway.app import Gateway
from gateway.cli.target import LoadedTarget
from gateway.config.settings import Settings, SettingsError
from gateway.observe.logs import JsonFormatter
from gateway.runtime.registry import ANY

log = logging.getLogger("gateway")

CANNOT_START = 2

_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def set_log_level(settings: Settings) -> None:
    """Without the setting, a level that the agent's file has chosen stays."""
    if level := "debug" if settings.verbose else settings.log_level:
        log.setLevel(level.upper())
        logging.getLogger().setLevel(max(log.level, logging.INFO))  # libraries' debug lines hold prompts


def refuse(error: SettingsError) -> int:
    if _log_is_json():
        log.error("%s", error, exc_info=error.__cause__)
    else:
        if error.__cause__:
            sys.excepthook(type(error.__cause__), error.__cause__, error.__cause__.__traceback__)
        print(f"gateway: {error}", file=sys.stderr)
    return CANNOT_START


def announce(target: LoadedTarget, listener: socket.socket) -> None:
    app = target.gateways[0]
    host, port = listener.getsockname()[:2]
    scheme = "https" if app.settings.tls_cert else "http"
    url = _url(scheme, host, port)
    reachable = _url(scheme, _OWN_ADDRESS.get(host, host), port) + target.prefix
    kinds = {name: str(entry.backend.abilities.kind) for name, entry in app.models.entries.items()}
    if app.settings.upstream:  # only a process that serves has added it
        kinds.setdefault(ANY, "upstream")
    models = [f"{'any name' if name == ANY else name} ({kind})" for name, kind in kinds.items()]
    inspector = "off" if app.settings.no_inspector else f"{reachable}/ui/"
    # Only a process that serves has read them.
    has_stored_keys = bool(app.loop and app.runtime.accounting.directory.by_id)
    public = {name: kind for name, kind in kinds.items() if name not in app.models.private_names}
    curl = _curl(app, public, reachable, has_stored_keys)
    if _log_is_json():
        fields = {"url": url, "models": kinds, "inspector": inspector, "curl": curl}
        log.info("gateway is listening on %s", url, extra={"fields": fields})
    else:
        sys.stderr.write(
            f"gateway is listening on {url}\n"
            f"  models     {', '.join(models) or 'none'}\n"
            f"  inspector  {inspector}\n"
            f"  try        {curl}\n"
        )


def _curl(app: Gateway, kinds: dict[str, str], url: str, has_stored_keys: bool) -> str:
    settings, command = app.settings, "curl"
    if settings.keys() or has_stored_keys:
        command += ' -H "authorization: Bearer $GATEWAY_API_KEY"'
    elif settings.jwt_jwks or app.tenant_of:
        command += ' -H "authorization: Bearer $TOKEN"'
    if settings.user_header:
        command += f" -H {shlex.quote(f'{settings.user_header}: me')}"
    names = [name for name in kinds if name != ANY]
    if kinds.get(ANY, "upstream") != "upstream":
        names.append(settings.default_model)
    if not names:  # only the upstream knows which names it takes
        return f"{command} {shlex.quote(f'{url}/v1/models')}"
    body = shlex.quote(json.dumps({"model": names[0], "input": "Hello"}))
    return f"{command} {shlex.quote(f'{url}/v1/responses')} -H 'content-type: application/json' -d {body}"


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _log_is_json() -> bool:
    return any(isinstance(handler.formatter, JsonFormatter) for handler in logging.root.handlers)
