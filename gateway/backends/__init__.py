"""What answers a turn: Python agents, model servers and the simulator."""
