"""Carries out the Dockerfile's steps without a container engine.

A folder stands for the image's root, and a new virtual environment for its base image.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.accounts.support import chat
from tests.support import ROOT, Server, eventually, free_port


class Image:
    def __init__(self, root):
        self.root = root
        self.folder = root
        self.settings = {}
        subprocess.run([sys.executable, "-m", "venv", root / "base"], check=True)
        self.env = {**os.environ, "PATH": f"{root}/base/bin:{os.defpath}"}
        self.env.pop("VIRTUAL_ENV", None)

    def placed(self, text):
        return re.sub(r"(?<![\w.])/(?=src|opt|etc|var)", f"{self.root}/", text)

    def step(self, instruction, argument):
        argument = self.placed(argument)
        if instruction == "RUN":
            argument = argument.replace(" --compile-bytecode", "")  # most of the time, and only for speed
            if os.geteuid():  # only root can give a folder away
                argument = re.sub(r" -[og] \d+", "", argument)
            subprocess.run(argument, shell=True, check=True, cwd=self.folder, env=self.env)
        elif instruction == "WORKDIR":
            self.folder = self.root / argument
            self.folder.mkdir(parents=True, exist_ok=True)
        elif instruction == "ENV":
            name, _, value = argument.partition("=")
            self.env[name] = value.replace("$PATH", self.env["PATH"])
        elif instruction == "COPY":
            self._copy(*argument.split())
        elif instruction == "FROM":  # a later stage has only what it copies
            shutil.rmtree(self.root / "src", ignore_errors=True)
            self.folder = self.root
        else:
            self.settings[instruction] = argument

    def _copy(self, *words):
        *sources, target = words
        if sources[0].startswith("--from="):
            assert sources[1:] == [target] and os.path.exists(target)
            return
        for source in sources:
            assert f"!{source}" in (ROOT / "examples/deploy/Dockerfile.dockerignore").read_text().split()
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
                ROOT / source, self.folder / target
            )


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_image_serves_from_postgres_and_stops_on_sigterm(tmp_path, postgres):
    image = Image(tmp_path)
    for line in (ROOT / "examples/deploy/Dockerfile").read_text().splitlines():
        if line and not line.startswith("#"):
            image.step(*line.split(maxsplit=1))
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", image.settings["USER"])

    port, entrypoint = free_port(), json.loads(image.settings["ENTRYPOINT"])
    env = {name: value for name, value in image.env.items() if name.startswith(("GATEWAY_", "PATH"))}
    inside = {"cwd": image.folder, "env": env | {"PORT": str(port), "GATEWAY_STORE": postgres.new_database()}}
    secret = subprocess.check_output([*entrypoint, "keys", "create", "--tenant", "a"], text=True, **inside)
    process = subprocess.Popen([*entrypoint, *json.loads(image.settings["CMD"]), "--drain-delay=0"], **inside)
    try:
        server = Server(f"http://127.0.0.1:{port}", secret.strip())

        def is_up():
            with suppress(httpx.TransportError):
                return server.http.get("/ui/").status_code == 200

        eventually(is_up, 60)
        subprocess.run(json.loads(image.settings["HEALTHCHECK"].removeprefix("CMD")), check=True, **inside)
        assert chat(server, "simulated").status_code == 200
        process.terminate()
        assert process.wait(30) == 0
    finally:
        process.kill()
