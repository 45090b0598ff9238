"""Runs tests of others' clients in a network namespace that has only loopback, since some call out."""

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


def isolated(*npm_folders, prepare=dict):
    """The test is slow, and runs again by itself in the namespace, with a clean environment and home.

    The tests of a class run there in one process, and count as one test outside. `prepare` is called first,
    while there is still a network, and returns the environment variables that the test needs.
    """

    def run(node):
        if not all(map(shutil.which, ("unshare", "ip"))):
            pytest.skip("needs unshare and ip")
        for folder in npm_folders:
            _npm_install(folder)
        _run_in_namespace(node.nodeid, prepare())

    def decorate(test):
        if _INSIDE in os.environ:
            return test
        outside = _class_that_calls(run, test) if inspect.isclass(test) else _function_that_calls(run, test)
        return pytest.mark.slow(pytest.mark.timeout(900)(outside))  # the usual limit applies inside

    return decorate


def _class_that_calls(run, tests):
    def test_all(self, request):
        run(request.node.parent)

    return type(tests.__name__, (), {"test_all": test_all})


def _function_that_calls(run, test):
    @functools.wraps(test)
    def outside(request, **_):
        run(request.node)

    # Its fixtures are made inside. Only the names that it is parametrised by are kept.
    marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    names = ["request", *(name.strip() for mark in marks for name in mark.args[0].split(","))]
    outside.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return outside


def _npm_install(folder):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    lock, installed = folder / "package-lock.json", folder / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(["npm", "ci", "--silent", "--ignore-scripts"], cwd=folder, check=True)


def _run_in_namespace(node_id, variables):
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    again = [sys.executable, "-m", "pytest", "-n0", "-q", "-m", "", node_id]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"], _INSIDE: "1", **variables}
        done = subprocess.run(
            [*unshare, *with_loopback, *again], cwd=ROOT, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    if " passed" not in done.stdout.splitlines()[-1]:
        pytest.skip(done.stdout.splitlines()[-2])
