"""One model server: where it is, how it is addressed, and what must not be said about it."""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from gateway.backends.upstream.keys import is_header_value, key_source
from gateway.backends.upstream.options import Target
from gateway.backends.upstream.profiles import HOMES, load_profile
from gateway.config.settings import SettingsError
from gateway.core.errors import GatewayError
from gateway.core.prices import ListPrice
from gateway.version import __version__

ANTHROPIC_VERSION = "2023-06-01"
KEYS_HIDDEN = 8  # an error may quote a key that was replaced while its request was under way

_THIS_HOST = ("127.0.0.1", "::1", "0.0.0.0", "::")
_ENDPOINT = re.compile(r"/(chat/completions|completions|responses|messages|embeddings|models)$")
_SCHEME = re.compile(r"^(bearer|basic|token|api-key) +", re.I)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")


class Server:
    """`label` stands for it in headers, logs and metrics. `fields` are added to each turn's request."""

    def __init__(self, label: str, url: str, target: Target, fields: dict[str, Any]) -> None:
        self.label = label
        self.target = target
        profile = load_profile(target.profile, target.protocol)
        self.profile = replace(profile, body=profile.body | fields)
        self.base, self.query = _split(url, profile.base_path)
        self.root = self.base.removesuffix("/v1")
        self.price = target.price or ListPrice(self.base, _base_profile(target))
        self.key = key_source(label, target, dict(HOMES.values()).get(self.base))
        if target.proxy is not None and not re.match(r"https?://\S+$", target.proxy):
            raise SettingsError("proxy: it must look like http://HOST:PORT")
        for name, value in target.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and is_header_value(value)):
                raise SettingsError(f"headers: {name!r} is not a valid header")
        self._keys: deque[str] = deque(maxlen=KEYS_HIDDEN)
        self._use_key("")

    @property
    def address(self) -> str:
        """Its host and port, in one spelling. One server may have its models under several paths."""
        parts = urlsplit(self.base)
        host = (parts.hostname or "").rstrip(".")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return f"{'localhost' if host in _THIS_HOST else host}:{port}"

    async def headers(self) -> dict[str, str]:
        if self.key and (key := await self.key.current()) != self._keys[-1]:
            self._use_key(key)
        return self._headers

    def scrubbed(self, error: GatewayError) -> GatewayError:
        """An upstream's error, without keys and addresses."""
        error.message = self._secrets.sub("[hidden]", error.message)
        error.code = error.code and self._secrets.sub("[hidden]", error.code)
        error.param = error.param and self._secrets.sub("[hidden]", error.param)
        error.args = (error.message,)
        return error

    def is_revealed_by(self, text: str) -> bool:
        return self._secrets.search(text) is not None

    def _use_key(self, key: str) -> None:
        headers = {
            "accept-encoding": "identity",
            "user-agent": f"gateway/{__version__}",
        }
        speaks_messages = self.profile.protocol == "messages"
        if speaks_messages:
            headers["anthropic-version"] = ANTHROPIC_VERSION
        if key:
            name = (self.profile.key_header or ("x-api-key" if speaks_messages else "authorization")).lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        self._headers = headers | {name.lower(): value for name, value in self.target.headers.items()}

        self._keys.append(key)
        parts = urlsplit(self.base)
        values = [*self.target.headers.values(), *(pair.partition("=")[2] for pair in self.query.split("&"))]
        values += [_SCHEME.sub("", value) for value in values]  # a server quotes a token without its scheme
        # A short value, or a host of one word, would match ordinary words.
        secrets = [*filter(None, self._keys), *(value for value in values if len(value) >= 8)]
        secrets += [host for host in (parts.netloc, parts.hostname or "") if "." in host or ":" in host]
        secrets.sort(key=len, reverse=True)  # one may begin with another
        self._secrets = re.compile("|".join([r"https?://\S+", *map(re.escape, secrets)]), re.I)


def urls_of(target: Target) -> list[str]:
    if target.url:
        return [target.url] if isinstance(target.url, str) else target.url
    if home := HOMES.get(_base_profile(target) or ""):
        return [home[0]]
    raise SettingsError('url is missing: give the server\'s, as in url = "http://127.0.0.1:8080/v1"')


def _base_profile(target: Target) -> str | None:
    base = target.profile.get("base") if isinstance(target.profile, Mapping) else target.profile
    return base.lower() if isinstance(base, str) else None


def _split(url: str, usual_path: str) -> tuple[str, str]:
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
    path = parts.path.rstrip("/") or usual_path
    if endpoint := _ENDPOINT.search(path):
        raise SettingsError(f"url: give the base URL, without {endpoint[0]}")
    return f"{parts.scheme}://{parts.netloc}{path}", parts.query
