"""The verdict table and its enforcers: no request field is accepted and then quietly dropped."""

from gateway.fields.enforcement import enforce
from gateway.fields.judgement import judge
from gateway.fields.resolver import ResolvedRequest
from gateway.fields.table import known_names

__all__ = ["ResolvedRequest", "enforce", "judge", "known_names"]
