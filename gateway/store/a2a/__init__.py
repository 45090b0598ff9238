"""A2A's tasks."""
