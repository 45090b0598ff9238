"""A2A 1.0: messages as turns, and stored turns as tasks."""
