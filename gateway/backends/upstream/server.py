"""One model server: where it is, how it is addressed, and what must not be said about it."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from gateway.backends.upstream.options import Target
from gateway.backends.upstream.profiles import HOMES, load_profile
from gateway.config.settings import SettingsError
from gateway.core.errors import GatewayError
from gateway.version import __version__

ANTHROPIC_VERSION = "2023-06-01"

_ENDPOINT = re.compile(r"/(chat/completions|completions|responses|messages|embeddings|models)$")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Server:
    """`label` stands for it in logs and metrics."""

    def __init__(self, label: str, url: str, target: Target) -> None:
        self.label = label
        self.target = target
        self.profile = load_profile(target.profile, target.protocol)
        self.base, self.query = _split(url)
        self.headers: dict[str, str] = {}
        self._key_variable = target.api_key_env or dict(HOMES.values()).get(self.base)
        self._secrets = re.compile("")
        if target.api_key_env is not None and not _VARIABLE.fullmatch(target.api_key_env):
            raise SettingsError("api_key_env: give the name of an environment variable, not the key itself")
        if target.proxy is not None and not re.match(r"https?://\S+$", target.proxy):
            raise SettingsError("proxy: it must look like http://HOST:PORT")
        for name, value in target.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and is_header_value(value)):
                raise SettingsError(f"headers: {name!r} is not a valid header")

    def read_key(self) -> None:
        headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": f"gateway/{__version__}",
        }
        speaks_messages = self.profile.protocol == "messages"
        if speaks_messages:
            headers["anthropic-version"] = ANTHROPIC_VERSION
        key = os.environ.get(self._key_variable or "", "").strip()
        if self._key_variable:
            if not (key and is_header_value(key)):
                raise SettingsError(f"set {self._key_variable} to the key of the upstream {self.label}")
            name = (self.profile.key_header or ("x-api-key" if speaks_messages else "authorization")).lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        self.headers = headers | {name.lower(): value for name, value in self.target.headers.items()}

        parts = urlsplit(self.base)
        values = [*self.target.headers.values(), *(pair.partition("=")[2] for pair in self.query.split("&"))]
        # A short value, or a host of one word, would match ordinary words.
        secrets = [key, *(value for value in values if len(value) >= 8)]
        secrets += [host for host in (parts.netloc, parts.hostname or "") if "." in host or ":" in host]
        self._secrets = re.compile("|".join([r"https?://\S+", *map(re.escape, filter(None, secrets))]), re.I)

    def scrubbed(self, error: GatewayError) -> GatewayError:
        """An upstream's error, without keys and addresses."""
        error.message = self._secrets.sub("[hidden]", error.message)
        error.code = error.code and self._secrets.sub("[hidden]", error.code)
        error.param = error.param and self._secrets.sub("[hidden]", error.param)
        error.args = (error.message,)
        return error


def is_header_value(value: str) -> bool:
    return value.isascii() and value.isprintable()


def urls_of(target: Target) -> list[str]:
    if target.url:
        return [target.url] if isinstance(target.url, str) else target.url
    base = target.profile.get("base") if isinstance(target.profile, Mapping) else target.profile
    if home := HOMES.get(str(base).lower()):
        return [home[0]]
    raise SettingsError('url is missing: give the server\'s, as in url = "http://127.0.0.1:8080/v1"')


def _split(url: str) -> tuple[str, str]:
    """The base URL and its query. No message here quotes the URL, which may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in parts.netloc:
        raise SettingsError("url: it must look like http://HOST:PORT/v1")
    if parts.username is not None:
        raise SettingsError("url: it cannot hold a user or password; name the key's variable in api_key_env")
    path = parts.path.rstrip("/") or "/v1"
    if endpoint := _ENDPOINT.search(path):
        raise SettingsError(f"url: give the base URL, without {endpoint[0]}")
    return f"{parts.scheme}://{parts.netloc}{path}", parts.query
