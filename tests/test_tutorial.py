"""Follows docs/tutorial.md as a reader would, from after its installation."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.isolation import isolated
from tests.support import ROOT


@pytest.mark.skipif(not all(map(shutil.which, ("nginx", "curl"))), reason="needs nginx and curl")
@isolated()
def test_its_commands_print_what_it_shows(tmp_path):
    _, *blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
    script, shown = "", ""
    for language, block in blocks:
        if language == "text":
            shown += block
        elif language == "sh":
            script += block
        else:  # a file, which its first line names
            script += f"cat > {block.split()[1]} <<'END'\n{block}END\n"
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env={"PATH": path}, stdout=subprocess.PIPE, text=True
    )
    assert done.stdout == shown
