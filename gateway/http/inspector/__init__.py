"""The inspector: its page, and the routes that the page reads."""
