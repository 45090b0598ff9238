"""The code on the pages about Google ADK and Agent Framework runs."""

import pytest

from tests import test_docs
from tests.support import ROOT


@pytest.mark.parametrize(("name", "module"), test_docs.CAPPED_PAGES.items())
def test_python_blocks(name, module, request, gateway_clients, tmp_path, monkeypatch):
    pytest.importorskip(module)
    test_docs.test_python_blocks(ROOT / "docs" / name, request, gateway_clients, tmp_path, monkeypatch)
