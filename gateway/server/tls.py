"""The server's certificate, which can be replaced while it runs."""

import ssl

from gateway.config.settings import Settings, SettingsError


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2", "http/1.1"] if settings.server == "hypercorn" else ["http/1.1"])
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        files = " and ".join(filter(None, [settings.tls_cert, settings.tls_key]))
        cause = (
            "a PEM certificate and its unencrypted key are needed" if isinstance(error, ssl.SSLError) else ""
        )
        raise SettingsError(f"cannot use {files} for TLS: {cause or error.strerror}") from None
    return context


class Certificate:
    """`context` gives each new connection the one that is `current`."""

    def __init__(self, settings: Settings) -> None:
        self.context = self.current = tls_context(settings)
        if self.context:
            self.context.sni_callback = self._choose  # also called for a client that names no host

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert self.current
        connection.context = self.current
