"""The code blocks of the docs."""

import re

DEFAULT_URL = "http://127.0.0.1:8088"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
