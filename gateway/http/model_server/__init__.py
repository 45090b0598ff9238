"""A model server's rarer routes, simulated or relayed."""
