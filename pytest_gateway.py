"""The fixtures of `gateway.testing`.

pytest loads this in every project of the environment. So it stands outside the package, and imports that
only for a test that asks for a fixture.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gateway.testing import Clients, SimulatorClients


@pytest.fixture
def gateway_clients() -> Iterator[Callable[..., "Clients"]]:
    """gateway_clients(app) serves an app for this test, with a memory store, and returns SDK clients."""
    from gateway.testing import clients

    with ExitStack() as stack:

        def connect(app: Any, **settings: Any) -> "Clients":
            return stack.enter_context(clients(app, **settings))

        yield connect


@pytest.fixture
def gateway_simulator() -> Iterator["SimulatorClients"]:
    """SDK clients on a simulator that answers at once under any model name. Script it with .say()."""
    from gateway.testing import simulated

    with simulated() as simulator:
        yield simulator
