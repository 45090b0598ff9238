"""Observers: the request log, metrics, traces and the recorder."""
