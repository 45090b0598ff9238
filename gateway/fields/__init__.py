"""The verdict table and its enforcers: no request field is accepted and then quietly dropped."""

from gateway.fields.enforcement import enforce
from gateway.fields.judgement import judge
from gateway.fields.ruling import Ruling
from gateway.fields.table import known_names

__all__ = ["Ruling", "enforce", "judge", "known_names"]
