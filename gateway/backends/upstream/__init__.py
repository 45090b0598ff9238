"""Model servers as a backend."""

from gateway.backends.upstream.backend import Upstream, make_upstream

__all__ = ["Upstream", "make_upstream"]
