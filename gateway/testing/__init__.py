"""For users' tests: an app on a real socket, and the official SDKs' clients on it."""

from gateway.testing.sdk import Clients, SimulatorClients, clients, simulated
from gateway.testing.server import running

__all__ = ["Clients", "SimulatorClients", "clients", "running", "simulated"]
