"""Settings, and the reading of the tables that users write."""
