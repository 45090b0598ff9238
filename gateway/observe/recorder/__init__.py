"""Request records, and the report of their distributions."""
