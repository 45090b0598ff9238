"""A small real model on llama.cpp."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support import ROOT, Server, eventually, free_port

LAUNCHER = ROOT.parent / "shared" / "tools" / "real-model"
MARKS = [pytest.mark.slow, pytest.mark.timeout(900)]  # the first run installs the model
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}},
    "required": ["city"],
    "additionalProperties": False,
}


@contextmanager
def llama_server(*flags):
    if not (LAUNCHER.exists() and shutil.which("micromamba")):
        pytest.skip("no real model")
    port = free_port()
    # One thread: llama.cpp's threads spin, and are very slow on a busy machine.
    command = [LAUNCHER, str(port), "-t", "1", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = Server(f"http://127.0.0.1:{port}")

        def ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return server.http.get("/health").is_success

        try:
            eventually(ready, 800)
            yield server
        finally:
            process.kill()


def install_model():
    """Returns the variable that finds it from another home. The launcher installs it when it first starts."""
    with llama_server():
        return {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")}
