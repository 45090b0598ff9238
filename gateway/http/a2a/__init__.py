"""Agents as A2A servers."""
