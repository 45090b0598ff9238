"""A model server's rarer routes, whose requests and answers are passed on without translation."""
