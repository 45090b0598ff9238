"""A model with known latency and no weights, for load tests and for users' own tests."""

from gateway.backends.simulator.backend import Simulator
from gateway.backends.simulator.options import SimulatorOptions
from gateway.backends.simulator.script import Delay, Script, Step

__all__ = ["Delay", "Script", "Simulator", "SimulatorOptions", "Step"]
