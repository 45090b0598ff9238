"""Stored runs' timelines, for the inspector."""
