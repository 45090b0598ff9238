"""`gateway keys`, `gateway tenants` and `gateway usage`."""
