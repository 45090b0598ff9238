"""The inspector's files."""

from functools import cache
from importlib.resources import files

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange

_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
    "txt": b"text/plain; charset=utf-8",
}
_PAGE_HEADERS = (
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
)


async def redirect(exchange: Exchange) -> None:
    # Relative, like each of the page's own URLs, so that it holds under any prefix and behind any proxy.
    exchange.answer_headers.append((b"location", b"ui/"))
    await exchange.send(b"", 307, (b"content-type", b"text/plain"))


async def static(exchange: Exchange) -> None:
    name = exchange.path["file"] or "index.html"
    if name not in _files():
        raise GatewayError("The inspector has no such file.", status=404)
    exchange.answer_headers += _PAGE_HEADERS
    await exchange.send(_files()[name], content_type=(b"content-type", _TYPES[name.rpartition(".")[2]]))


@cache
def _files() -> dict[str, bytes]:
    folder = files("gateway").joinpath("ui")
    return {
        prefix + file.name: file.read_bytes()
        for prefix, each in (("", folder), ("vendor/", folder.joinpath("vendor")))
        for file in each.iterdir()
        if file.name.rpartition(".")[2] in _TYPES
    }
