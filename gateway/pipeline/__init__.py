"""Wrappers: backends that add behaviour to another backend."""
