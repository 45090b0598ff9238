"""API keys, limits and the usage ledger, as the store keeps them."""
