"""A model with known latency and no weights, for load tests and for users' own tests."""

from gateway.backends.simulator.backend import Simulator
from gateway.backends.simulator.script import Delay, Script, Step
from gateway.config.simulator import SimulatorOptions

__all__ = ["Delay", "Script", "Simulator", "SimulatorOptions", "Step"]
