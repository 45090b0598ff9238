"""The verdict table and its enforcers: no request field is accepted and then quietly dropped."""

from gateway.fields.judgement import judge
from gateway.fields.resolver import ResolvedRequest
from gateway.fields.table import known_names

__all__ = ["ResolvedRequest", "judge", "known_names"]
