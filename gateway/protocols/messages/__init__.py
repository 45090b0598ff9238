"""Anthropic Messages, as a server and as an upstream's client."""
