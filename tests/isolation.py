"""Runs a test of another's client in a network namespace that has only loopback, since some call out."""

import functools
import inspect
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.support import ROOT

_INSIDE = "GATEWAY_TESTS_ARE_ISOLATED"


def npm_install(folder):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    lock, installed = folder / "package-lock.json", folder / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(["npm", "ci", "--silent", "--ignore-scripts"], cwd=folder, check=True)


def isolated(*npm_folders):
    """The test is slow, and runs again by itself in the namespace, with a clean environment and home."""

    def decorate(test):
        if _INSIDE in os.environ:
            return test

        @functools.wraps(test)
        def outside(request, **_):
            if not all(map(shutil.which, ("unshare", "ip"))):
                pytest.skip("needs unshare and ip")
            for folder in npm_folders:
                npm_install(folder)
            unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
            with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
            again = [sys.executable, "-m", "pytest", "-n0", "-q", "-m", "", request.node.nodeid]
            with tempfile.TemporaryDirectory() as home:
                environment = {"HOME": home, "PATH": os.environ["PATH"], _INSIDE: "1"}
                done = subprocess.run(
                    [*unshare, *with_loopback, *again],
                    cwd=ROOT,
                    env=environment,
                    capture_output=True,
                    text=True,
                )
            assert done.returncode == 0, done.stdout + done.stderr
            if " passed" not in done.stdout.splitlines()[-1]:
                pytest.skip(done.stdout.splitlines()[-2])

        # Its fixtures are made inside. Only the names that it is parametrised by are kept.
        marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
        names = ["request", *(name.strip() for mark in marks for name in mark.args[0].split(","))]
        outside.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        return pytest.mark.slow(outside)

    return decorate
