"""For users' tests: an app on a real socket."""

from gateway.testing.server import running

__all__ = ["running"]
