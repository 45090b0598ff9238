import pytest


@pytest.fixture
def store(tmp_path):
    """For what does not depend on the kind of store."""
    return f"sqlite:///{tmp_path}/store.db"
