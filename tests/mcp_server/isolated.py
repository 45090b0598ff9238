"""Runs a module where there is only loopback, since other projects' clients may call out."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

needs_namespace = pytest.mark.skipif(
    not all(map(shutil.which, ("unshare", "ip"))), reason="needs unshare and ip"
)


def run_isolated(module, *args, home):
    """Its standard output."""
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    done = subprocess.run(
        [*unshare, *with_loopback, sys.executable, "-m", module, *map(str, args)],
        cwd=ROOT,
        env={"HOME": str(home), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
